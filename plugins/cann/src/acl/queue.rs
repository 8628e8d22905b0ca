//! ACL's streams, called queues here to keep them apart from ggml's, and events.

use super::sys::{self, Handle};
use super::{Address, Npu};
use ggml_plugin_sdk::Result;
use std::ffi::c_void;
use std::ptr::NonNull;

/// An `aclrtStream`. Its owner waits for it before dropping it.
pub struct Queue {
    pub(super) npu: &'static Npu,
    pub(super) raw: Handle,
}

impl Queue {
    pub fn new(npu: &'static Npu) -> Result<Self> {
        let mut raw = Handle::default();
        // SAFETY: it writes one handle.
        npu.blocking(|acl| unsafe { call!(acl, aclrtCreateStream(&mut raw)) })?;
        Ok(Self { npu, raw })
    }

    pub fn npu(&self) -> &'static Npu {
        self.npu
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        self.npu.blocking(|acl| unsafe { call!(acl, aclrtSynchronizeStream(self.raw)) })
    }

    /// Queues a write. It blocks unless `data` is pinned.
    ///
    /// # Safety
    /// `data` stays valid until the queue has run it.
    pub unsafe fn write(&self, target: Address, data: &[u8]) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.transfer(target.as_ptr(), data.as_ptr().cast(), data.len(), sys::HOST_TO_DEVICE) }
    }

    /// Queues a read. It blocks unless `data` is pinned.
    ///
    /// # Safety
    /// `data` stays writable until the queue has run it.
    pub unsafe fn read(&self, source: Address, data: NonNull<[u8]>) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.transfer(data.as_ptr().cast(), source.as_ptr(), data.len(), sys::DEVICE_TO_HOST) }
    }

    /// Queues a copy within the device.
    pub fn copy(&self, target: Address, source: Address, len: usize) -> Result<()> {
        // SAFETY: no host memory takes part.
        unsafe { self.transfer(target.as_ptr(), source.as_ptr(), len, sys::DEVICE_TO_DEVICE) }
    }

    /// # Safety
    /// The host's side is valid for `len` bytes until the queue has run it.
    unsafe fn transfer(&self, target: *mut c_void, source: *const c_void, len: usize, kind: i32) -> Result<()> {
        // SAFETY: the caller's contract.
        self.npu.blocking(|acl| unsafe { call!(acl, aclrtMemcpyAsync(target, len, source, len, kind, self.raw)) })
    }

    /// Moves an event to the end of this queue.
    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both are live.
        self.npu.blocking(|acl| unsafe { call!(acl, aclrtRecordEvent(event.raw, self.raw)) })
    }

    /// Makes later work wait for the event's latest record.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        let acl = self.npu.enter()?;
        // SAFETY: both are live.
        unsafe { call!(acl, aclrtStreamWaitEvent(self.raw, event.raw)) }
    }

    /// Makes later work wait for all that another queue of this device holds now.
    pub fn follow(&self, earlier: &Self) -> Result<()> {
        let event = Event::new(self.npu)?;
        earlier.record(&event)?;
        self.wait_for(&event)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: `new` made it.
        self.npu.release(|acl| unsafe { call!(acl, aclrtDestroyStream(self.raw)) });
    }
}

/// An event of the `Ex` kind: the one that may be recorded again, and counts as reached before the first time.
pub struct Event {
    npu: &'static Npu,
    raw: Handle,
}

impl Event {
    pub fn new(npu: &'static Npu) -> Result<Self> {
        let mut raw = Handle::default();
        // SAFETY: it writes one handle.
        npu.blocking(|acl| unsafe { call!(acl, aclrtCreateEventExWithFlag(&mut raw, sys::EVENT_SYNC)) })?;
        Ok(Self { npu, raw })
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is live.
        self.npu.blocking(|acl| unsafe { call!(acl, aclrtSynchronizeEvent(self.raw)) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: `new` made it, and it may still be pending.
        self.npu.release(|acl| unsafe { call!(acl, aclrtDestroyEvent(self.raw)) });
    }
}
