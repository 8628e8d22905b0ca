//! A [`Buffer`] over system memory that a backend has allocated.

use super::device::HOST_ALIGNMENT;
use crate::{Buffer, Error, HostMemory, Region, Result};

pub struct HostBuffer<M> {
    memory: M,
    size: usize,
}

impl<M: HostMemory> HostBuffer<M> {
    pub fn new(memory: M, size: usize) -> Result<Self> {
        let block = memory.memory();
        if block.len() < size || !block.addr().get().is_multiple_of(HOST_ALIGNMENT) {
            return Err(Error::Failed(format!("{block:p} is not {size} bytes aligned to {HOST_ALIGNMENT}")));
        }
        Ok(Self { memory, size })
    }

    pub fn start(&self) -> *mut u8 {
        self.memory.memory().as_ptr().cast()
    }
}

impl<M: HostMemory> Buffer for HostBuffer<M> {
    fn write(&self, region: Region<'_>, data: &[u8]) -> Result<()> {
        // SAFETY: `BufferState::region` checked that the region lies inside the buffer, and `data` has the region's
        // length. `copy_from` allows overlap, since `data` may be another tensor in this buffer.
        unsafe { self.start().add(region.range().start).copy_from(data.as_ptr(), region.len) };
        Ok(())
    }

    fn read(&self, region: Region<'_>, data: &mut [u8]) -> Result<()> {
        // SAFETY: `BufferState::region` checked that the region lies inside the buffer, and `data` has the region's
        // length. `copy_to` allows overlap, since `data` may be another tensor in this buffer.
        unsafe { self.start().add(region.range().start).copy_to(data.as_mut_ptr(), region.len) };
        Ok(())
    }

    fn fill(&self, region: Region<'_>, value: u8) -> Result<()> {
        // SAFETY: `BufferState::region` checked that the region lies inside the buffer, which `HostMemory` keeps
        // writable.
        unsafe { self.start().add(region.range().start).write_bytes(value, region.len) };
        Ok(())
    }

    fn clear(&self, value: u8) -> Result<()> {
        // SAFETY: `new` checked that the memory has at least `size` bytes, and `HostMemory` keeps it writable.
        unsafe { self.start().write_bytes(value, self.size) };
        Ok(())
    }
}
