//! ACL's streams and events. An ACL stream is called a queue here, because the SDK uses "stream" for a
//! `ggml_backend_t`.

use super::sys::{self, Handle};
use super::{Address, Array, Npu};
use ggml_plugin_sdk::Result;
use std::ffi::c_void;
use std::ptr::NonNull;

/// An `aclrtStream`, which runs its work in order. The owner must synchronize it before dropping it.
pub struct Queue {
    pub(super) npu: &'static Npu,
    pub(super) raw: Handle,
}

impl Queue {
    pub fn new(npu: &'static Npu) -> Result<Self> {
        let mut raw = Handle::default();
        // SAFETY: `raw` is a local for the call to write the stream handle to.
        npu.blocking(|acl| unsafe { call!(acl, aclrtCreateStream(&mut raw)) })?;
        Ok(Self { npu, raw })
    }

    pub fn npu(&self) -> &'static Npu {
        self.npu
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: `self.raw` is a live stream, which only `drop` destroys.
        self.npu.blocking(|acl| unsafe { call!(acl, aclrtSynchronizeStream(self.raw)) })
    }

    /// Enqueues a host-to-device copy. The call blocks unless `data` is pinned memory.
    ///
    /// # Safety
    /// `data` must stay valid and unchanged until the queue has run the copy, which may be after the borrow ends.
    pub unsafe fn write(&self, target: Address, data: &[u8]) -> Result<()> {
        // SAFETY: the length is that of `data`, which the caller keeps valid until the copy has run.
        unsafe { self.transfer(target.as_ptr(), data.as_ptr().cast(), data.len(), sys::HOST_TO_DEVICE) }
    }

    /// Enqueues a device-to-host copy. The call blocks unless `data` is pinned memory.
    ///
    /// # Safety
    /// `data` must stay valid for writes, and must not be otherwise accessed, until the queue has run the copy.
    pub unsafe fn read(&self, source: Address, data: NonNull<[u8]>) -> Result<()> {
        // SAFETY: the length is that of `data`, which the caller keeps writable until the copy has run.
        unsafe { self.transfer(data.as_ptr().cast(), source.as_ptr(), data.len(), sys::DEVICE_TO_HOST) }
    }

    /// Waits for the queue's work, then reads a contiguous array.
    pub fn download(&self, source: &Array) -> Result<Vec<u8>> {
        let mut data = vec![0; source.ty.bytes(source.len())];
        // SAFETY: the length is that of `data`.
        unsafe {
            self.transfer_now(data.as_mut_ptr().cast(), source.address.as_ptr(), data.len(), sys::DEVICE_TO_HOST)
        }?;
        Ok(data)
    }

    /// Waits for the queue's work, then writes `data` to the device.
    pub fn upload(&self, target: Address, data: &[u8]) -> Result<()> {
        // SAFETY: the length is that of `data`.
        unsafe { self.transfer_now(target.as_ptr(), data.as_ptr().cast(), data.len(), sys::HOST_TO_DEVICE) }
    }

    /// Waits for the queue's work, then copies `len` bytes in the direction that `kind` gives.
    ///
    /// # Safety
    /// A pointer to host memory must be valid for `len` bytes (for writes, if it is `target`) during the call.
    unsafe fn transfer_now(&self, target: *mut c_void, source: *const c_void, len: usize, kind: i32) -> Result<()> {
        self.synchronize()?;
        // SAFETY: the caller guarantees the host memory, and the copy is complete when the call returns.
        self.npu.blocking(|acl| unsafe { call!(acl, aclrtMemcpy(target, len, source, len, kind)) })
    }

    /// Enqueues a copy between two addresses on this device.
    pub fn copy(&self, target: Address, source: Address, len: usize) -> Result<()> {
        // SAFETY: both addresses are device memory, so there is no host memory to keep valid.
        unsafe { self.transfer(target.as_ptr(), source.as_ptr(), len, sys::DEVICE_TO_DEVICE) }
    }

    /// Enqueues a copy of `len` bytes in the direction that `kind` gives.
    ///
    /// # Safety
    /// A pointer to host memory must stay valid for `len` bytes (for writes, if it is `target`) until the queue has run
    /// the copy.
    unsafe fn transfer(&self, target: *mut c_void, source: *const c_void, len: usize, kind: i32) -> Result<()> {
        // SAFETY: the stream is live, and the caller keeps any host memory valid until the copy has run.
        self.npu.blocking(|acl| unsafe { call!(acl, aclrtMemcpyAsync(target, len, source, len, kind, self.raw)) })
    }

    /// Records `event`, which then completes when all work enqueued so far has finished.
    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: the event and the stream are live, because the values that own them are borrowed for the call.
        self.npu.blocking(|acl| unsafe { call!(acl, aclrtRecordEvent(event.raw, self.raw)) })
    }

    /// Makes work enqueued from now on wait for the most recent record of `event`. The host does not block.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        let acl = self.npu.enter()?;
        // SAFETY: the stream and the event are live, because the values that own them are borrowed for the call.
        unsafe { call!(acl, aclrtStreamWaitEvent(self.raw, event.raw)) }
    }

    /// Makes work enqueued from now on wait for everything already in `earlier`, a queue of the same device.
    pub fn follow(&self, earlier: &Self) -> Result<()> {
        let event = Event::new(self.npu)?;
        earlier.record(&event)?;
        self.wait_for(&event)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: `self.raw` came from `aclrtCreateStream` in `new`, and only this drop destroys it.
        self.npu.release(|acl| unsafe { call!(acl, aclrtDestroyStream(self.raw)) });
    }
}

/// An event from `aclrtCreateEventExWithFlag`. That kind suits ggml's reusable events: it can be recorded repeatedly,
/// and counts as complete until it is first recorded.
pub struct Event {
    npu: &'static Npu,
    raw: Handle,
}

impl Event {
    pub fn new(npu: &'static Npu) -> Result<Self> {
        let mut raw = Handle::default();
        // SAFETY: `raw` is a local for the call to write the event handle to.
        npu.blocking(|acl| unsafe { call!(acl, aclrtCreateEventExWithFlag(&mut raw, sys::EVENT_SYNC)) })?;
        Ok(Self { npu, raw })
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: `self.raw` is a live event, which only `drop` destroys.
        self.npu.blocking(|acl| unsafe { call!(acl, aclrtSynchronizeEvent(self.raw)) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: `self.raw` was created in `new`, and only this drop destroys it. ACL allows destroying an event that
        // is still pending.
        self.npu.release(|acl| unsafe { call!(acl, aclrtDestroyEvent(self.raw)) });
    }
}
