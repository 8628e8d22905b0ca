//! Device memory and pinned host memory.

use super::{Npu, sys};
use ggml_plugin_sdk::{Error, HostMemory, Result};
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};

/// The padded size of `len` bytes that are suballocated from a larger block.
///
/// ACL requires the length to be rounded up to 32, followed by 32 spare bytes that kernels may touch. The result is
/// also a multiple of 64, the alignment at which the next suballocation must start.
pub fn padded(len: usize) -> Result<usize> {
    let room = len.checked_add(32).and_then(|len| len.checked_next_multiple_of(64));
    room.ok_or_else(|| Error::OutOfMemory(format!("{len} bytes")))
}

/// A device address, which the host must not dereference.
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

/// An `aclrtMalloc` allocation. Its copies, fills and drop do not wait for queued work, so the owner must synchronize
/// first.
pub struct DeviceMemory {
    npu: &'static Npu,
    start: Address,
    len: usize,
}

impl DeviceMemory {
    /// Allocates `len` usable bytes, followed by the padding that [`padded`] adds.
    pub fn new(npu: &'static Npu, len: usize) -> Result<Self> {
        let (mut start, room) = (null_mut(), padded(len)?);
        // SAFETY: `start` is a local for the call to write the address to.
        npu.blocking(|acl| unsafe { call!(acl, aclrtMalloc(&mut start, room, sys::MALLOC_HUGE_FIRST)) })?;
        Ok(Self { npu, start: Address(start.expose_provenance()), len })
    }

    pub fn start(&self) -> Address {
        self.start
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The device address at `offset`. Fails unless `offset..offset + len` is within the allocation.
    pub fn at(&self, offset: usize, len: usize) -> Result<Address> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(self.start + offset),
            _ => Err(Error::Failed(format!("{len} bytes at {offset} are outside a buffer of {}", self.len))),
        }
    }

    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        let target = self.at(offset, data.len())?.as_ptr();
        // SAFETY: `at` checked that the device range is in bounds, and `data` is host memory of that length.
        unsafe { self.transfer(target, data.as_ptr().cast(), data.len(), sys::HOST_TO_DEVICE) }
    }

    pub fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        let source = self.at(offset, data.len())?.as_ptr();
        // SAFETY: `at` checked that the device range is in bounds, and `data` is writable host memory of that length.
        unsafe { self.transfer(data.as_mut_ptr().cast(), source, data.len(), sys::DEVICE_TO_HOST) }
    }

    /// Copies `range` of `source` to `offset`. The source must be on this device, or on a peer for which
    /// [`Npu::connect`] returned true.
    pub fn copy_from(&self, offset: usize, source: &Self, range: Range<usize>) -> Result<()> {
        let (to, from) = (self.at(offset, range.len())?, source.at(range.start, range.len())?);
        // SAFETY: `at` checked that both device ranges are in bounds.
        unsafe { self.transfer(to.as_ptr(), from.as_ptr(), range.len(), sys::DEVICE_TO_DEVICE) }
    }

    pub fn fill(&self, range: Range<usize>, value: u8) -> Result<()> {
        let (target, len) = (self.at(range.start, range.len())?.as_ptr(), range.len());
        // SAFETY: `at` checked that the `len` bytes at `target` are within this allocation.
        self.npu.blocking(|acl| unsafe { call!(acl, aclrtMemset(target, len, value.into(), len)) })
    }

    /// Copies `len` bytes and blocks until the copy is complete.
    ///
    /// # Safety
    /// `source` must be readable and `target` writable for `len` bytes, each in host or device memory as `kind` says.
    unsafe fn transfer(&self, target: *mut c_void, source: *const c_void, len: usize, kind: i32) -> Result<()> {
        // SAFETY: the caller guarantees both ranges, and `aclrtMemcpy` is done with them when it returns.
        self.npu.blocking(|acl| unsafe { call!(acl, aclrtMemcpy(target, len, source, len, kind)) })
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: `start` came from `aclrtMalloc` in `new`, and only this drop frees it.
        self.npu.release(|acl| unsafe { call!(acl, aclrtFree(self.start.as_ptr())) });
    }
}

/// Pinned (page-locked) host memory. `aclrtMemcpyAsync` is asynchronous only with such memory.
pub struct PinnedMemory {
    npu: &'static Npu,
    memory: NonNull<[u8]>,
}

// SAFETY: this value is the only owner of the allocation, which any thread may use or free.
unsafe impl Send for PinnedMemory {}
// SAFETY: a shared reference exposes only the raw pointer, and never reads or writes through it.
unsafe impl Sync for PinnedMemory {}

impl PinnedMemory {
    pub fn new(npu: &'static Npu, len: usize) -> Result<Self> {
        let mut start = null_mut();
        // SAFETY: `start` is a local for the call to write the address to.
        npu.blocking(|acl| unsafe { call!(acl, aclrtMallocHost(&mut start, len)) })?;
        let start = NonNull::new(start.cast()).ok_or_else(|| npu.acl.no_result("aclrtMallocHost"))?;
        Ok(Self { npu, memory: NonNull::slice_from_raw_parts(start, len) })
    }
}

// SAFETY: the pointer never changes, and is valid on every thread until `drop` frees it. This type never creates a Rust
// reference to the memory.
unsafe impl HostMemory for PinnedMemory {
    fn memory(&self) -> NonNull<[u8]> {
        self.memory
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // All devices can use pinned memory, so any of them may have a queued copy that still needs this buffer.
        Npu::drain_all(self.npu.acl);
        // SAFETY: the pointer came from `aclrtMallocHost` in `new`, and only this drop frees it. Queued copies were
        // waited for above.
        self.npu.release(|acl| unsafe { call!(acl, aclrtFreeHost(self.memory.as_ptr().cast())) });
    }
}
