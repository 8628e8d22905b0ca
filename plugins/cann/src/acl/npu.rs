//! An NPU, and the tracking of each thread's current device, on which ACL calls implicitly act.

use super::sys::{self, Handle};
use super::{Acl, Operator, log_failed_release};
use crate::lock;
use ggml_plugin_sdk::{Error, Memory, Result};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

thread_local! {
    /// This thread's current device. It is tracked here because `aclrtGetDevice` does not reliably tell whether the
    /// thread has set a device.
    static CURRENT: Cell<Option<i32>> = const { Cell::new(None) };
}

/// One NPU. It is opened with `aclrtSetDevice` on first use, and stays open until the process exits.
pub struct Npu {
    pub(super) acl: &'static Acl,
    pub(super) id: i32,
    /// The device's default context, once it is open. `aclrtSetDevice` is reference-counted, so it is called only once,
    /// and threads switch to this context with `aclrtSetCurrentContext`.
    context: Mutex<Option<Handle>>,
    /// For each peer device queried so far, whether this device has access to the peer's memory.
    peers: Mutex<BTreeMap<i32, bool>>,
    /// The first failure of queued work. ACL reports a fault to only one synchronize call, which may be in a drop that
    /// cannot return an error, so the fault is kept for [`check_health`](Self::check_health).
    fault: OnceLock<String>,
}

impl Npu {
    pub(super) fn new(acl: &'static Acl, id: i32) -> Self {
        Self { acl, id, context: Mutex::default(), peers: Mutex::default(), fault: OnceLock::new() }
    }

    /// The device's index among those that `ASCEND_RT_VISIBLE_DEVICES` leaves visible.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// Whether the toolkit's libraries export the operator.
    pub fn toolkit_has(&self, operator: Operator) -> bool {
        self.acl.has(operator)
    }

    /// Makes this the calling thread's current device, and returns the runtime.
    pub(super) fn enter(&self) -> Result<&'static Acl> {
        if CURRENT.get() != Some(self.id) {
            CURRENT.set(None);
            let mut context = lock(&self.context);
            match *context {
                // SAFETY: the context is live, because the plugin never resets a device that it opened successfully.
                Some(context) => unsafe { call!(self.acl, aclrtSetCurrentContext(context)) }?,
                None => *context = Some(self.open()?),
            }
            CURRENT.set(Some(self.id));
        }
        Ok(self.acl)
    }

    fn open(&self) -> Result<Handle> {
        let mut context = Handle::default();
        // SAFETY: `Acl::start` took the id from the device count, and `context` is a local for the call to write to.
        // The reset on failure drops only the reference that `aclrtSetDevice` just took.
        unsafe {
            call!(self.acl, aclrtSetDevice(self.id))?;
            call!(self.acl, aclrtGetCurrentContext(&mut context))
                .inspect_err(|_| log_failed_release(call!(self.acl, aclrtResetDevice(self.id))))?;
        }
        Ok(context)
    }

    /// Runs an ACL call that may block, allocate or free, with this device current and no capture in progress. A device
    /// fault that the call reports is kept for [`check_health`](Self::check_health).
    pub(super) fn blocking<T>(&self, call: impl FnOnce(&'static Acl) -> Result<T>) -> Result<T> {
        let acl = self.enter()?;
        acl.outside_capture(|| call(acl)).inspect_err(|error| {
            if let Error::DeviceLost(cause) = error {
                self.fault.get_or_init(|| cause.clone());
            }
        })
    }

    /// Runs a call that releases one of this device's objects, and logs any failure. Making the device current is safe
    /// to repeat, so that step is retried once to avoid a leak.
    pub(super) fn release(&self, call: impl FnOnce(&'static Acl) -> Result<()>) {
        log_failed_release(self.enter().or_else(|_| self.enter()).and_then(|_| self.blocking(call)));
    }

    pub fn memory(&self) -> Result<Memory> {
        let Memory { mut free, mut total } = Memory::default();
        // SAFETY: both output pointers refer to locals.
        self.blocking(|acl| unsafe { call!(acl, aclrtGetMemInfo(sys::HBM_MEM, &mut free, &mut total)) })?;
        Ok(Memory { free, total })
    }

    /// Waits for the work on all of the device's streams.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the call takes no arguments, and `blocking` has made this device current.
        self.blocking(|acl| unsafe { call!(acl, aclrtSynchronizeDevice()) })
    }

    /// Waits for all queued work, for callers that cannot return an error, such as a drop that is about to free memory.
    /// A failure is logged and kept, and fails every later graph.
    pub fn drain(&self) {
        if let Err(error) = self.synchronize() {
            log::error!("CANN{}: {error}", self.id);
            self.fault.get_or_init(|| error.to_string());
            // Work that was queued after the faulting kernel may still be running.
            log_failed_release(self.synchronize());
        }
    }

    /// Calls [`drain`](Self::drain) on every device that has been opened.
    pub(super) fn drain_all(acl: &Acl) {
        acl.npus.get().into_iter().flatten().filter(|npu| lock(&npu.context).is_some()).for_each(Self::drain);
    }

    /// Fails if queued work on this device has ever failed, because device memory may then hold garbage.
    pub fn check_health(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(Error::DeviceLost(fault.clone())))
    }

    /// Enables peer access between the two devices, and returns whether they can copy to each other directly. Peer
    /// access is one-way in ACL, so it is enabled from each side.
    pub fn connect(&self, peer: &Self) -> Result<bool> {
        Ok(self.enable_access_to(peer)? && peer.enable_access_to(self)?)
    }

    fn enable_access_to(&self, peer: &Self) -> Result<bool> {
        let mut peers = lock(&self.peers);
        if let Some(&known) = peers.get(&peer.id) {
            return Ok(known);
        }
        let mut answer = 0;
        // SAFETY: `Acl::start` took both ids from the device count, and `answer` is a local for the call to write to.
        self.blocking(|acl| unsafe {
            call!(acl, aclrtDeviceCanAccessPeer(&mut answer, self.id, peer.id))?;
            if answer == 0 { Ok(()) } else { call!(acl, aclrtDeviceEnablePeerAccess(peer.id, 0)) }
        })?;
        peers.insert(peer.id, answer != 0);
        Ok(answer != 0)
    }
}
