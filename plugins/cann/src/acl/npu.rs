//! One device, and each thread's current one.

use super::sys::{self, Handle};
use super::{Acl, log_failed_release};
use crate::lock;
use ggml_plugin_sdk::{Error, Memory, Result};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

thread_local! {
    /// Tracked here, since `aclrtGetDevice` does not tell whether this thread has a context.
    static CURRENT: Cell<Option<i32>> = const { Cell::new(None) };
}

/// A device. It is opened at its first use, and stays open.
pub struct Npu {
    pub(super) acl: &'static Acl,
    pub(super) id: i32,
    /// Its default context. `aclrtSetDevice` counts references, so it is called once and threads share the result.
    context: Mutex<Option<Handle>>,
    /// Whether this device can reach each peer that was asked about.
    peers: Mutex<BTreeMap<i32, bool>>,
    /// The first failure of queued work. A wait reports it only once, and perhaps to a caller that cannot pass it on.
    fault: OnceLock<String>,
}

impl Npu {
    pub(super) fn new(acl: &'static Acl, id: i32) -> Self {
        Self { acl, id, context: Mutex::default(), peers: Mutex::default(), fault: OnceLock::new() }
    }

    /// Its index among the visible devices.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// Makes it this thread's current device, and gives the runtime to call.
    pub(super) fn enter(&self) -> Result<&'static Acl> {
        if CURRENT.get() != Some(self.id) {
            CURRENT.set(None);
            let mut context = lock(&self.context);
            match *context {
                // SAFETY: the device is never reset, so its context is live.
                Some(context) => unsafe { call!(self.acl, aclrtSetCurrentContext(context)) }?,
                None => *context = Some(self.open()?),
            }
            CURRENT.set(Some(self.id));
        }
        Ok(self.acl)
    }

    fn open(&self) -> Result<Handle> {
        let mut context = Handle::default();
        // SAFETY: the id is in range, and the reset undoes only our own reference.
        unsafe {
            call!(self.acl, aclrtSetDevice(self.id))?;
            call!(self.acl, aclrtGetCurrentContext(&mut context))
                .inspect_err(|_| log_failed_release(call!(self.acl, aclrtResetDevice(self.id))))?;
        }
        Ok(context)
    }

    /// Runs one call that may block, allocate or free.
    pub(super) fn blocking<T>(&self, call: impl FnOnce(&'static Acl) -> Result<T>) -> Result<T> {
        let acl = self.enter()?;
        acl.outside_capture(|| call(acl)).inspect_err(|error| {
            if let Error::DeviceLost(cause) = error {
                self.fault.get_or_init(|| cause.clone());
            }
        })
    }

    /// Releases something of this device's. Switching to the device does no harm twice, so that gets a second try.
    pub(super) fn release(&self, call: impl FnOnce(&'static Acl) -> Result<()>) {
        log_failed_release(self.enter().or_else(|_| self.enter()).and_then(|_| self.blocking(call)));
    }

    pub fn memory(&self) -> Result<Memory> {
        let Memory { mut free, mut total } = Memory::default();
        // SAFETY: it writes two numbers.
        self.blocking(|acl| unsafe { call!(acl, aclrtGetMemInfo(sys::HBM_MEM, &mut free, &mut total)) })?;
        Ok(Memory { free, total })
    }

    /// Waits for all of its streams.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: it takes no argument.
        self.blocking(|acl| unsafe { call!(acl, aclrtSynchronizeDevice()) })
    }

    /// Waits before something that queued work may use is released. A failure is kept for the next graph.
    pub fn drain(&self) {
        if let Err(error) = self.synchronize() {
            log::error!("CANN{}: {error}", self.id);
            self.fault.get_or_init(|| error.to_string());
            // The work behind the fault may still be running.
            log_failed_release(self.synchronize());
        }
    }

    /// [`drain`](Self::drain) for every device that was ever used.
    pub(super) fn drain_all(acl: &Acl) {
        acl.npus.get().into_iter().flatten().filter(|npu| lock(&npu.context).is_some()).for_each(Self::drain);
    }

    /// Fails once queued work has failed, since the memory can then hold anything.
    pub fn check_health(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(Error::DeviceLost(fault.clone())))
    }

    /// Whether the two can copy to each other directly. Access is one-way, so it is switched on from each side.
    pub fn connect(&self, peer: &Self) -> Result<bool> {
        Ok(self.reach(peer)? && peer.reach(self)?)
    }

    fn reach(&self, peer: &Self) -> Result<bool> {
        let mut peers = lock(&self.peers);
        if let Some(&known) = peers.get(&peer.id) {
            return Ok(known);
        }
        let mut answer = 0;
        // SAFETY: both ids are in range, and it writes one number.
        self.blocking(|acl| unsafe {
            call!(acl, aclrtDeviceCanAccessPeer(&mut answer, self.id, peer.id))?;
            if answer == 0 { Ok(()) } else { call!(acl, aclrtDeviceEnablePeerAccess(peer.id, 0)) }
        })?;
        peers.insert(peer.id, answer != 0);
        Ok(answer != 0)
    }
}
