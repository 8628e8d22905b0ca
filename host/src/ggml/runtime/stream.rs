//! Streams: queues of work on a device.

use super::{Device, Event, Owned, busy, call};
use crate::error::require;
use crate::{Error, Result};
use ggml_plugin_abi::sys::{GGML_MAX_N_THREADS, ggml_backend, ggml_backend_a, ggml_backend_b};
use ggml_plugin_abi::{Api, Layout, procs};
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::fmt;
use std::rc::Rc;

/// A queue of work on a device. ggml calls it `ggml_backend`.
///
/// It keeps everything that queued work uses alive until the next [`synchronize`](Self::synchronize).
#[derive(Clone)]
pub struct Stream(Rc<Inner>);

pub(super) struct Inner {
    raw: Owned<ggml_backend>,
    device: Device,
    in_use: RefCell<Vec<Box<dyn Any>>>,
    /// A queued graph takes indices, which were checked when it was queued.
    reads_indices: Cell<bool>,
}

impl Stream {
    pub(super) fn open(device: &Device) -> Result<Self> {
        let api = device.core().api();
        // SAFETY: a live device; the new stream is ours.
        let raw = unsafe {
            let raw = call("opening a stream", || (api.ggml_backend_dev_init)(device.as_raw(), std::ptr::null()))?;
            Owned::new(raw, api.ggml_backend_free)
        };
        let raw = raw.ok_or_else(|| device.failure("it could not open a stream"))?;
        let (device, in_use, reads_indices) = (device.clone(), RefCell::default(), Cell::new(false));
        let stream = Rc::new(Inner { raw, device, in_use, reads_indices });
        busy::register(&stream);
        Ok(Self(stream))
    }

    /// The stream, for ggml's C functions.
    pub fn as_raw(&self) -> *mut ggml_backend {
        self.0.raw.get()
    }

    /// Hands the stream to C code, which frees it with `ggml_backend_free` once no handle uses it.
    pub fn into_raw(self) -> *mut ggml_backend {
        self.0.raw.release()
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    pub(in crate::ggml) fn api(&self) -> &'static Api {
        self.device().core().api()
    }

    /// Sets how many threads compute, from 1 to 512. `false` when the backend has no such setting.
    pub fn set_threads(&self, threads: usize) -> Result<bool> {
        type Set = unsafe extern "C-unwind" fn(*mut ggml_backend, c_int);
        let allowed = 1..=GGML_MAX_N_THREADS;
        require!("set_threads", allowed.contains(&threads), "{threads} is not from 1 to {GGML_MAX_N_THREADS}");
        // SAFETY: the extension's signature, and a stream of the same backend.
        unsafe {
            let Some(set) = self.device().backend().extension::<_, Set>(&procs::SET_N_THREADS)? else {
                return Ok(false);
            };
            call("setting the thread count", || set(self.as_raw(), threads as c_int)).map(|()| true)
        }
    }

    /// Marks the point after the work queued so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        self.take_event("record", event)?;
        // SAFETY: an event of this device, whose stream has the slot.
        call("recording an event", || unsafe { (self.api().ggml_backend_event_record)(event.as_raw(), self.as_raw()) })
    }

    /// Makes the work queued from now on wait for an event.
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.take_event("wait", event)?;
        // SAFETY: an event of this device, whose stream has the slot.
        call("waiting for an event", || unsafe { (self.api().ggml_backend_event_wait)(self.as_raw(), event.as_raw()) })
    }

    /// Blocks until all queued work is done.
    pub fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }

    /// Records that a queued graph has yet to read row or expert indices, so that writes to tensors wait for it.
    pub(in crate::ggml) fn mark_reading_indices(&self) {
        self.0.reads_indices.set(true);
    }

    /// Keeps a value alive until the next [`synchronize`](Self::synchronize).
    pub(in crate::ggml) fn keep(&self, value: impl Any) {
        self.0.in_use.borrow_mut().push(Box::new(value));
    }

    fn take_event(&self, operation: &'static str, event: &Event) -> Result<()> {
        let (own, other) = (self.device(), event.device());
        require!(operation, own == other, "the event belongs to {}, not to {}", other.name(), own.name());
        // SAFETY: a live stream, read in the core's layout.
        let (record, wait) = unsafe {
            if own.core().layout() == Layout::A {
                let slots = &(*self.as_raw().cast::<ggml_backend_a>()).iface;
                (slots.event_record, slots.event_wait)
            } else {
                let slots = &(*self.as_raw().cast::<ggml_backend_b>()).iface;
                (slots.event_record, slots.event_wait)
            }
        };
        if record.is_none() || wait.is_none() {
            return Err(Error::backend(own.name(), "it makes events, but its streams cannot record and wait for them"));
        }
        self.keep(event.clone());
        Ok(())
    }
}

impl Inner {
    pub(super) fn is_busy(&self) -> bool {
        !self.in_use.borrow().is_empty()
    }

    pub(super) fn reads_indices(&self) -> bool {
        self.reads_indices.get()
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        let synchronize = self.device.core().api().ggml_backend_synchronize;
        // SAFETY: a live stream.
        call("synchronizing", || unsafe { synchronize(self.raw.get()) })?;
        self.reads_indices.set(false);
        drop(self.in_use.take());
        Ok(())
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if !self.in_use.get_mut().is_empty()
            && let Err(error) = self.synchronize()
        {
            log::warn!("{error}");
            // The device may still be using them.
            std::mem::forget(self.in_use.take());
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Stream").field(self.device()).finish()
    }
}
