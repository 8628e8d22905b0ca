//! Events: points in a stream's queue that the host or another stream can wait for.

use super::{Device, Owned, call};
use crate::{Error, Result};
use ggml_plugin_abi::sys::ggml_backend_event;
use std::fmt;
use std::rc::Rc;

/// A point in a stream's queue (`ggml_backend_event`), set by [`Stream::record`](crate::Stream::record).
#[derive(Clone)]
pub struct Event(Rc<Inner>);

struct Inner {
    raw: Owned<ggml_backend_event>,
    device: Device,
}

impl Event {
    pub(super) fn new(device: &Device) -> Result<Self> {
        let api = device.core().api();
        // SAFETY: devices are never freed. Nothing else owns the new event, and `ggml_backend_event_free` is its
        // destructor.
        let raw = unsafe {
            let raw = call("making an event", || (api.ggml_backend_event_new)(device.as_raw()))?;
            Owned::new(raw, api.ggml_backend_event_free)
        };
        let raw = raw.ok_or_else(|| Error::unsupported(device.name(), "events"))?;
        Ok(Self(Rc::new(Inner { raw, device: device.clone() })))
    }

    /// The raw event, for calling ggml's C functions.
    pub fn as_raw(&self) -> *mut ggml_backend_event {
        self.0.raw.get()
    }

    /// Transfers ownership to the caller, who must call `ggml_backend_event_free`, but only once no handle uses the
    /// event.
    pub fn into_raw(self) -> *mut ggml_backend_event {
        self.0.raw.release()
    }

    /// The device that created this event.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Blocks until the work queued before the event was recorded has finished.
    pub fn synchronize(&self) -> Result<()> {
        let synchronize = self.device().core().api().ggml_backend_event_synchronize;
        // SAFETY: `self` keeps the event alive.
        call("waiting for an event", || unsafe { synchronize(self.as_raw()) })
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Event").field(self.device()).finish()
    }
}
