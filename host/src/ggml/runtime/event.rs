//! Events: points in a stream's work that others can wait for.

use super::{Device, Owned, call};
use crate::{Error, Result};
use ggml_plugin_abi::sys::ggml_backend_event;
use std::fmt;
use std::rc::Rc;

/// A point in a stream's work, set by [`Stream::record`](crate::Stream::record).
#[derive(Clone)]
pub struct Event(Rc<Inner>);

struct Inner {
    raw: Owned<ggml_backend_event>,
    device: Device,
}

impl Event {
    pub(super) fn new(device: &Device) -> Result<Self> {
        let api = device.core().api();
        // SAFETY: a live device; the new event is ours.
        let raw = unsafe {
            let raw = call("making an event", || (api.ggml_backend_event_new)(device.as_raw()))?;
            Owned::new(raw, api.ggml_backend_event_free)
        };
        let raw = raw.ok_or_else(|| Error::unsupported(device.name(), "events"))?;
        Ok(Self(Rc::new(Inner { raw, device: device.clone() })))
    }

    /// The event, for ggml's C functions.
    pub fn as_raw(&self) -> *mut ggml_backend_event {
        self.0.raw.get()
    }

    /// Hands the event to C code, which frees it with `ggml_backend_event_free` once no handle uses it.
    pub fn into_raw(self) -> *mut ggml_backend_event {
        self.0.raw.release()
    }

    /// The device that made it.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Blocks until the work before the recorded point is done.
    pub fn synchronize(&self) -> Result<()> {
        let synchronize = self.device().core().api().ggml_backend_event_synchronize;
        // SAFETY: a live event.
        call("waiting for an event", || unsafe { synchronize(self.as_raw()) })
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Event").field(self.device()).finish()
    }
}
