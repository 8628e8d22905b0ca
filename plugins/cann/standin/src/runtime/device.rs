//! Initialization, device selection, contexts and peer access.

use super::Stream;
use crate::error::{Error, Result, Rule, code};
use crate::gate::{Out, give};
use crate::settings::Chip;
use crate::state::{Handle, State};
use std::collections::BTreeSet;
use std::ffi::{CString, c_char};

#[derive(Default)]
pub struct Device {
    references: usize,
    /// The handle of the device's default stream, which doubles as the handle of its default context.
    pub context: Handle,
    pub used: usize,
    pub peers: BTreeSet<usize>,
}

impl State {
    pub fn current_device(&mut self) -> Result<usize> {
        let missing = || Rule::CurrentDevice.broken("this thread has no current device").with_code(code::CONTEXT_NULL);
        self.thread().device.ok_or_else(missing)
    }

    pub fn require_current(&mut self, owner: usize, what: &str) -> Result {
        let current = self.current_device()?;
        require!(owner == current, CurrentDevice, "{what} belongs to device {owner}, but device {current} is current");
        Ok(())
    }

    pub fn device_index(&self, id: impl Into<i64>) -> Result<usize> {
        let (id, count) = (id.into(), self.settings.devices());
        require!((0..count as i64).contains(&id), Argument(code::INVALID_DEVICE), "no device {id} among {count}");
        Ok(id as usize)
    }

    fn reset_device(&mut self, device: usize) -> Result {
        let references = self.devices[device].references;
        require!(references > 0, Order(code::CONTEXT_NULL), "device {device} is not set");
        if references == 1 {
            let busy = self.streams.0.values().any(|stream| stream.device == device && !stream.is_idle());
            require!(!busy, FreeBeforeSynchronize, "device {device} has queued work");
            self.streams.0.retain(|_, stream| stream.device != device);
            self.devices[device].peers.clear();
            self.forget_current_device(device);
        }
        self.devices[device].references -= 1;
        Ok(())
    }
}

export! { "rt":
    fn aclInit(_config: *const c_char) = attempt(|state| {
        if let Some(complaint) = &state.settings.complaint {
            return Err(Error::blameless(code::INVALID_PARAM, complaint));
        }
        match std::mem::replace(&mut state.initialized, true) {
            true => Err(Error::blameless(code::REPEAT_INITIALIZE, "already initialized")),
            false => Ok(()),
        }
    });

    fn aclFinalize() = always(|state| {
        require!(state.initialized, Order(code::REPEAT_FINALIZE), "not initialized");
        require!(state.devices.iter().all(|device| device.references == 0), Order, "a device has not been reset");
        state.initialized = false;
        Ok(())
    });

    fn aclGetRecentErrMsg() -> *const c_char = uncounted(|state| {
        let thread = state.thread();
        thread.lent_error = thread.error.take().and_then(|text| CString::new(text).ok()).unwrap_or_default();
        if thread.lent_error.is_empty() { std::ptr::null() } else { thread.lent_error.as_ptr() }
    });

    fn aclrtGetSocName() -> usize = construct(|state| {
        let name = if state.settings.chip == Chip::Ascend310P { c"Ascend310P3" } else { c"Ascend910B3" };
        Ok(name.as_ptr() as usize)
    });

    fn aclrtGetVersion(major: Out<i32>, minor: Out<i32>, patch: Out<i32>) = attempt(|_| {
        [(major, 1), (minor, 0), (patch, 0)].into_iter().try_for_each(|(out, number)| give(out, || Ok(number)))
    });

    fn aclrtGetDeviceCount(count: Out<u32>) = attempt(|state| give(count, || match state.settings.devices() {
        0 => Err(Error::blameless(code::NO_DEVICE, "there is no device")),
        count => Ok(count as u32),
    }));

    fn aclrtSetDevice(id: i32) = attempt(|state| {
        let device = state.device_index(id)?;
        if state.thread().device.replace(device) == Some(device) {
            state.counts.redundant_set_device += 1;
        }
        if state.devices[device].references == 0 {
            state.devices[device].context = state.streams.add(Stream::new(device, true));
        }
        state.devices[device].references += 1;
        Ok(())
    });

    fn aclrtResetDevice(id: i32) = always(|state| state.reset_device(state.device_index(id)?));

    fn aclrtGetDevice(id: Out<i32>) = attempt(|state| give(id, || Ok(state.thread().device.unwrap_or(0) as i32)));

    fn aclrtGetCurrentContext(context: Out<Handle>) = attempt(|state| give(context, || {
        let device = state.current_device().map_err(|error| Error { rule: None, ..error })?;
        Ok(state.devices[device].context)
    }));

    fn aclrtSetCurrentContext(context: Handle) = attempt(|state| {
        let device = state.devices.iter().position(|device| device.references > 0 && device.context == context);
        require!(device.is_some(), Handle(code::CONTEXT_NULL), "{context:#x} is not a live context");
        state.thread().device = device;
        Ok(())
    });

    fn aclrtGetMemInfo(attribute: i32, free: Out<usize>, total: Out<usize>) = attempt(|state| {
        let device = state.current_device()?;
        require!(matches!(attribute, 0 | 1 | 4 | 5), Argument, "unknown memory attribute {attribute}");
        give(free, || Ok(state.settings.memory.saturating_sub(state.devices[device].used)))?;
        give(total, || Ok(state.settings.memory))
    });

    fn aclrtDeviceCanAccessPeer(answer: Out<i32>, device: i32, peer: i32) = attempt(|state| give(answer, || {
        require!(state.device_index(device)? != state.device_index(peer)?, Argument, "a device is not its own peer");
        Ok(state.settings.peer.into())
    }));

    fn aclrtDeviceEnablePeerAccess(peer: i32, flags: u32) = attempt(|state| {
        let (device, peer) = (state.current_device()?, state.device_index(peer)?);
        require!(device != peer, Argument, "a device is not its own peer");
        require!(flags == 0, Argument, "the flags must be 0");
        if !state.settings.peer {
            return Err(Error::blameless(code::NOT_SUPPORTED, "the devices cannot access each other"));
        }
        state.devices[device].peers.insert(peer);
        Ok(())
    });
}
