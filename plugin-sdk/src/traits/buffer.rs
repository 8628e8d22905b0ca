//! Buffers, and what is optional for one.

use crate::{Result, Tensor};
use std::ops::Range;
use std::ptr::NonNull;

/// A block of a device's memory. Any thread may call it, and each call is done when it returns.
///
/// ggml takes no status from these, so an error fails the device's later graphs, and a failed read gives `0xFF` bytes.
pub trait Buffer: Sized + Send + Sync + 'static {
    /// Stores `data`, which is as long as the region.
    fn write(&self, region: Region<'_>, data: &[u8]) -> Result<()>;

    /// Fills `data`, which is as long as the region.
    fn read(&self, region: Region<'_>, data: &mut [u8]) -> Result<()>;

    /// Sets every byte of the region.
    fn fill(&self, region: Region<'_>, value: u8) -> Result<()> {
        self.write(region, &vec![value; region.len])
    }

    /// Sets every byte of the buffer.
    fn clear(&self, value: u8) -> Result<()>;
}

/// Some bytes of a tensor, never none, checked to lie inside its buffer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Region<'a> {
    /// The tensor, which may be a view of another.
    pub tensor: Tensor<'a>,
    /// Where the tensor starts in the buffer.
    pub tensor_start: usize,
    /// Where the bytes start in the tensor.
    pub offset: usize,
    /// How many there are.
    pub len: usize,
}

impl Region<'_> {
    /// The bytes' place in a buffer that stores tensors as ggml does.
    pub fn range(&self) -> Range<usize> {
        let start = self.tensor_start + self.offset;
        start..start + self.len
    }
}

/// For [`BufferSlots::init_tensor`](crate::BufferSlots::init_tensor).
pub trait InitTensor: Buffer {
    /// A tensor or a view was placed at `start`.
    fn init_tensor(&self, tensor: Tensor<'_>, start: usize) -> Result<()>;

    /// The tensors placed so far are gone, and the buffer will get new ones.
    fn reset(&self) -> Result<()> {
        Ok(())
    }
}

/// For [`BufferSlots::copy_tensor`](crate::BufferSlots::copy_tensor).
pub trait CopyTensor: Buffer {
    /// Copies a tensor of the same geometry from any buffer to `target` in this one.
    /// `Ok(false)` leaves it to the core, which goes through system memory.
    fn copy_tensor(&self, source: Tensor<'_>, target: Region<'_>) -> Result<bool>;
}

/// System memory that a backend allocated, such as pinned pages. The SDK does the reading and writing.
///
/// # Safety
/// The pointer is the same each time, and valid for reads and writes from any thread until the value is dropped.
/// Nothing holds a Rust reference to the memory.
pub unsafe trait HostMemory: Send + Sync + 'static {
    /// The memory.
    fn memory(&self) -> NonNull<[u8]>;
}
