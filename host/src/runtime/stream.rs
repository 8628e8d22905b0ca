//! Streams: queues of work on a device.

use super::{Device, Event, Owned, busy, call};
use crate::error::require;
use crate::graph::Access;
use crate::{Error, Graph, Result, Tensor};
use ggml_plugin_abi::sys::{GGML_MAX_N_THREADS, ggml_backend, ggml_backend_a, ggml_backend_b, ggml_cgraph};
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

/// Bytes that a stream is still reading from a tensor.
#[must_use = "the bytes arrive through `wait`"]
pub struct PendingRead {
    stream: Stream,
    bytes: Rc<[Cell<u8>]>,
}

impl PendingRead {
    /// Synchronizes the stream and gives the bytes.
    pub fn wait(self) -> Result<Vec<u8>> {
        self.stream.synchronize()?;
        Ok(self.bytes.iter().map(Cell::get).collect())
    }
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

    fn api(&self) -> &'static Api {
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

    /// Computes a graph and waits for it. Every tensor must have memory that the device can use.
    pub fn compute(&self, graph: &Graph) -> Result<()> {
        self.compute_async(graph).and(self.synchronize())
    }

    /// Queues a graph. A bad row or expert index is an error.
    ///
    /// A graph that takes indices first waits for this thread's streams, and the next write to any tensor waits for it.
    /// Where it computes indices other than by sorting, it also stops there to check them.
    pub fn compute_async(&self, graph: &Graph) -> Result<()> {
        graph.check_stock_repack()?;
        self.compute_as_claimed(graph)
    }

    /// Queues a graph that the device claims to support, even if it is known to fail. `check` tests that claim.
    pub(crate) fn compute_as_claimed(&self, graph: &Graph) -> Result<()> {
        graph.check_runs_on(self.device())?;
        if !graph.takes_indices() {
            busy::wait_for_index_readers()?;
            // SAFETY: just checked, and it has no indices.
            return unsafe { self.compute_unchecked(graph) };
        }
        for stage in graph.stages()? {
            self.synchronize()?;
            busy::wait_for_all()?;
            stage.check_indices()?;
            let raw = stage.as_raw();
            self.keep(stage);
            self.0.reads_indices.set(true);
            // SAFETY: the device can run the stage, its indices were just checked, and it is kept.
            unsafe { self.queue(raw) }?;
        }
        Ok(())
    }

    /// Queues a graph without looking at it.
    ///
    /// # Safety
    /// The device supports its nodes and their buffers, and each index is valid when its node runs.
    pub(crate) unsafe fn compute_unchecked(&self, graph: &Graph) -> Result<()> {
        self.keep(graph.clone());
        // SAFETY: the caller's contract, and the graph is kept.
        unsafe { self.queue(graph.as_raw()) }
    }

    /// # Safety
    /// As for [`compute_unchecked`](Self::compute_unchecked), and the graph lives until the stream is synchronized.
    unsafe fn queue(&self, graph: *mut ggml_cgraph) -> Result<()> {
        let compute = self.api().ggml_backend_graph_compute_async;
        // SAFETY: the caller's contract.
        self.device().outcome(call("computing a graph", || unsafe { compute(self.as_raw(), graph) })?)
    }

    /// Queues a write of `bytes` at a byte offset in a tensor of the device's default buffer type.
    pub fn write_async(&self, tensor: &Tensor, offset: usize, bytes: Vec<u8>) -> Result<()> {
        self.check_owns("write_async", tensor)?;
        let (size, bytes) = (bytes.len(), Rc::new(bytes));
        tensor.check_access(Access::Write, offset, size)?;
        if size == 0 {
            return Ok(());
        }
        self.keep((tensor.clone(), bytes.clone()));
        let write = self.api().ggml_backend_tensor_set_async;
        // SAFETY: the range was checked, and both sides are kept.
        call("writing a tensor", || unsafe {
            write(self.as_raw(), tensor.as_raw(), bytes.as_ptr().cast(), offset, size)
        })
    }

    /// Queues a read of `size` bytes at a byte offset in a tensor of the device's default buffer type.
    pub fn read_async(&self, tensor: &Tensor, offset: usize, size: usize) -> Result<PendingRead> {
        self.check_owns("read_async", tensor)?;
        tensor.check_access(Access::Read, offset, size)?;
        let bytes: Rc<[Cell<u8>]> = std::iter::repeat_n(Cell::new(0), size).collect();
        if size > 0 {
            self.keep((tensor.clone(), bytes.clone()));
            let (read, target) = (self.api().ggml_backend_tensor_get_async, Rc::as_ptr(&bytes).cast_mut().cast());
            // SAFETY: the range was checked, both sides are kept, and the cells are read only after synchronizing.
            call("reading a tensor", || unsafe { read(self.as_raw(), tensor.as_raw(), target, offset, size) })?;
        }
        Ok(PendingRead { stream: self.clone(), bytes })
    }

    /// Queues a copy that starts after this stream's work, and that later work on `target_stream` waits for.
    pub fn copy_async(&self, source: &Tensor, target_stream: &Self, target: &Tensor) -> Result<()> {
        self.check_owns("copy_async", source)?;
        target_stream.check_owns("copy_async", target)?;
        source.check_copy_to(target)?;
        if source.bytes() == 0 {
            return Ok(());
        }
        for stream in [self, target_stream] {
            stream.keep((source.clone(), target.clone()));
        }
        let copy = self.api().ggml_backend_tensor_copy_async;
        // SAFETY: the layouts were checked, and both tensors are kept.
        call("copying a tensor", || unsafe {
            copy(self.as_raw(), target_stream.as_raw(), source.as_raw(), target.as_raw())
        })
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

    fn keep(&self, value: impl Any) {
        self.0.in_use.borrow_mut().push(Box::new(value));
    }

    /// Backends abort when asked to transfer memory that is not their own.
    fn check_owns(&self, operation: &'static str, tensor: &Tensor) -> Result<()> {
        let (own, actual) = (self.device().buffer_type()?, tensor.buffer_type()?);
        require!(operation, own == actual, "{tensor} lies in {}, not in {}", actual.name(), own.name());
        Ok(())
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
