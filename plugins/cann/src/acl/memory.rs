//! Device memory and pinned host memory.

use super::{Npu, sys};
use ggml_plugin_sdk::{Error, HostMemory, Result};
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};

/// The room that a piece of a larger block needs: kernels work in units of 32 bytes and may touch one more.
/// The result is a multiple of 64, where the next piece must start.
pub fn padded(len: usize) -> Result<usize> {
    let room = len.checked_add(32).and_then(|len| len.checked_next_multiple_of(64));
    room.ok_or_else(|| Error::OutOfMemory(format!("{len} bytes")))
}

/// A place in a device's memory. The host cannot read it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address(pub usize);

impl Address {
    pub(super) fn as_ptr(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

impl std::ops::Add<usize> for Address {
    type Output = Self;

    fn add(self, bytes: usize) -> Self {
        Self(self.0 + bytes)
    }
}

/// One allocation. Neither its transfers nor its drop wait for queued work: that is the owner's job.
pub struct DeviceMemory {
    npu: &'static Npu,
    start: Address,
    len: usize,
}

impl DeviceMemory {
    /// `len` bytes, and the spare ones behind them.
    pub fn new(npu: &'static Npu, len: usize) -> Result<Self> {
        let (mut start, room) = (null_mut(), padded(len)?);
        // SAFETY: it writes one pointer.
        npu.blocking(|acl| unsafe { call!(acl, aclrtMalloc(&mut start, room, sys::MALLOC_HUGE_FIRST)) })?;
        Ok(Self { npu, start: Address(start.expose_provenance()), len })
    }

    pub fn start(&self) -> Address {
        self.start
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The address of `len` bytes at `offset`, if they lie inside.
    pub fn at(&self, offset: usize, len: usize) -> Result<Address> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(self.start + offset),
            _ => Err(Error::Failed(format!("{len} bytes at {offset} are outside a buffer of {}", self.len))),
        }
    }

    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        let target = self.at(offset, data.len())?.as_ptr();
        // SAFETY: both sides have that many bytes.
        unsafe { self.transfer(target, data.as_ptr().cast(), data.len(), sys::HOST_TO_DEVICE) }
    }

    pub fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        let source = self.at(offset, data.len())?.as_ptr();
        // SAFETY: both sides have that many bytes.
        unsafe { self.transfer(data.as_mut_ptr().cast(), source, data.len(), sys::DEVICE_TO_HOST) }
    }

    /// Copies from memory of this device, or of one that it is [connected](Npu::connect) to.
    pub fn copy_from(&self, offset: usize, source: &Self, range: Range<usize>) -> Result<()> {
        let (to, from) = (self.at(offset, range.len())?, source.at(range.start, range.len())?);
        // SAFETY: both sides have that many bytes.
        unsafe { self.transfer(to.as_ptr(), from.as_ptr(), range.len(), sys::DEVICE_TO_DEVICE) }
    }

    pub fn fill(&self, range: Range<usize>, value: u8) -> Result<()> {
        let (target, len) = (self.at(range.start, range.len())?.as_ptr(), range.len());
        // SAFETY: the range lies inside.
        self.npu.blocking(|acl| unsafe { call!(acl, aclrtMemset(target, len, value.into(), len)) })
    }

    /// # Safety
    /// Both pointers are valid for `len` bytes, on the sides that `kind` names.
    unsafe fn transfer(&self, target: *mut c_void, source: *const c_void, len: usize, kind: i32) -> Result<()> {
        // SAFETY: the caller's contract.
        self.npu.blocking(|acl| unsafe { call!(acl, aclrtMemcpy(target, len, source, len, kind)) })
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it.
        self.npu.release(|acl| unsafe { call!(acl, aclrtFree(self.start.as_ptr())) });
    }
}

/// Page-locked system memory, which a stream can transfer without blocking.
pub struct PinnedMemory {
    npu: &'static Npu,
    memory: NonNull<[u8]>,
}

// SAFETY: it is plain memory that only this value owns.
unsafe impl Send for PinnedMemory {}
// SAFETY: as above, and a shared reference gives only the pointer.
unsafe impl Sync for PinnedMemory {}

impl PinnedMemory {
    pub fn new(npu: &'static Npu, len: usize) -> Result<Self> {
        let mut start = null_mut();
        // SAFETY: it writes one pointer.
        npu.blocking(|acl| unsafe { call!(acl, aclrtMallocHost(&mut start, len)) })?;
        let start = NonNull::new(start.cast()).ok_or_else(|| npu.acl.no_result("aclrtMallocHost"))?;
        Ok(Self { npu, memory: NonNull::slice_from_raw_parts(start, len) })
    }
}

// SAFETY: the allocation stays in place until the drop, and no reference to it is made here.
unsafe impl HostMemory for PinnedMemory {
    fn memory(&self) -> NonNull<[u8]> {
        self.memory
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // Any device may have a transfer queued.
        Npu::drain_all(self.npu.acl);
        // SAFETY: `new` allocated it.
        self.npu.release(|acl| unsafe { call!(acl, aclrtFreeHost(self.memory.as_ptr().cast())) });
    }
}
