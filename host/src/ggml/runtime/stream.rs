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
/// A stream keeps everything that its queued work uses alive until the next [`synchronize`](Self::synchronize).
#[derive(Clone)]
pub struct Stream(Rc<Inner>);

pub(super) struct Inner {
    raw: Owned<ggml_backend>,
    device: Device,
    /// The graphs, tensors, events and host data that queued work uses. Synchronizing releases them.
    in_use: RefCell<Vec<Box<dyn Any>>>,
    /// Whether a queued graph uses row or expert indices. They were validated when the graph was queued, so they must
    /// not change until it has run.
    reads_indices: Cell<bool>,
}

impl Stream {
    pub(super) fn open(device: &Device) -> Result<Self> {
        let api = device.core().api();
        // SAFETY: devices are never freed, and ggml accepts NULL parameters. Nothing else owns the new stream, and
        // `ggml_backend_free` is its destructor.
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

    /// The raw `ggml_backend`, for calling ggml's C functions.
    pub fn as_raw(&self) -> *mut ggml_backend {
        self.0.raw.get()
    }

    /// Transfers ownership to the caller, who must call `ggml_backend_free`, but only once no handle uses the stream.
    pub fn into_raw(self) -> *mut ggml_backend {
        self.0.raw.release()
    }

    /// The device that this stream runs on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    pub(in crate::ggml) fn api(&self) -> &'static Api {
        self.device().core().api()
    }

    /// Sets the number of compute threads, from 1 to 512. Returns `false` if the backend has no such setting.
    pub fn set_threads(&self, threads: usize) -> Result<bool> {
        type Set = unsafe extern "C-unwind" fn(*mut ggml_backend, c_int);
        let allowed = 1..=GGML_MAX_N_THREADS;
        require!("set_threads", allowed.contains(&threads), "{threads} is not from 1 to {GGML_MAX_N_THREADS}");
        // SAFETY: `Set` is the signature of `ggml_backend_set_n_threads`, and the function comes from this stream's own
        // backend.
        unsafe {
            let Some(set) = self.device().backend().extension::<_, Set>(&procs::SET_N_THREADS)? else {
                return Ok(false);
            };
            call("setting the thread count", || set(self.as_raw(), threads as c_int)).map(|()| true)
        }
    }

    /// Records `event` after the work queued so far. The event must belong to this stream's device.
    pub fn record(&self, event: &Event) -> Result<()> {
        self.take_event("record", event)?;
        // SAFETY: `take_event` checked that the event belongs to this device and that the stream implements
        // `event_record`. It also keeps the event alive until the stream is synchronized.
        call("recording an event", || unsafe { (self.api().ggml_backend_event_record)(event.as_raw(), self.as_raw()) })
    }

    /// Makes the work queued from now on wait for `event`, which must belong to this stream's device.
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.take_event("wait", event)?;
        // SAFETY: `take_event` checked that the event belongs to this device and that the stream implements
        // `event_wait`. It also keeps the event alive until the stream is synchronized.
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

    /// Checks that this stream can record and wait for `event`, and keeps the event alive until the next synchronize.
    fn take_event(&self, operation: &'static str, event: &Event) -> Result<()> {
        let (own, other) = (self.device(), event.device());
        require!(operation, own == other, "the event belongs to {}, not to {}", other.name(), own.name());
        // SAFETY: `self` keeps the stream alive, and the cast selects the vtable layout of the loaded core.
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
        // SAFETY: `self.raw` keeps the stream alive.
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
            // Synchronizing failed, so the device may still be using these objects. Leak them rather than free them.
            std::mem::forget(self.in_use.take());
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Stream").field(self.device()).finish()
    }
}
