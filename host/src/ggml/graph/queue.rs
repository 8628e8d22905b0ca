//! Queueing graphs and tensor transfers on a stream.

use super::transfer::Access;
use super::{Graph, Tensor};
use crate::Result;
use crate::error::require;
use crate::ggml::runtime::{Stream, busy, call};
use ggml_plugin_abi::sys::ggml_cgraph;
use std::cell::Cell;
use std::rc::Rc;

/// The result of [`Stream::read_async`], which the stream may still be filling.
#[must_use = "the bytes arrive through `wait`"]
pub struct PendingRead {
    stream: Stream,
    bytes: Rc<[Cell<u8>]>,
}

impl PendingRead {
    /// Synchronizes the stream and returns the bytes.
    pub fn wait(self) -> Result<Vec<u8>> {
        self.stream.synchronize()?;
        Ok(self.bytes.iter().map(Cell::get).collect())
    }
}

impl Stream {
    /// Computes a graph and waits for it. Every tensor must be allocated in a buffer type that the device supports.
    pub fn compute(&self, graph: &Graph) -> Result<()> {
        self.compute_async(graph).and(self.synchronize())
    }

    /// Queues a graph. An invalid row or expert index is an error.
    ///
    /// Validating indices costs some asynchrony. A graph that uses indices first waits for all of this thread's
    /// streams, and the next write to any tensor waits for that graph. If the graph computes indices other than by
    /// sorting, this call also blocks until they are ready and checks them.
    pub fn compute_async(&self, graph: &Graph) -> Result<()> {
        graph.check_stock_repack()?;
        self.compute_as_claimed(graph)
    }

    /// Like [`compute_async`](Self::compute_async), but also runs matmuls that upstream's CPU backend claims to support
    /// and is known to get wrong. `ggml-host check` uses this to test those claims.
    pub(crate) fn compute_as_claimed(&self, graph: &Graph) -> Result<()> {
        graph.check_runs_on(self.device())?;
        if !graph.takes_indices() {
            busy::wait_for_index_readers()?;
            // SAFETY: `check_runs_on` verified that every tensor is allocated and that the device supports the nodes
            // and their buffers. The graph uses no indices.
            return unsafe { self.compute_unchecked(graph) };
        }
        for stage in graph.stages()? {
            self.synchronize()?;
            busy::wait_for_all()?;
            stage.check_indices()?;
            let raw = stage.as_raw();
            self.keep(stage);
            self.mark_reading_indices();
            // SAFETY: `check_runs_on` accepted the whole graph, and this stage's indices were just validated. Writes
            // now wait for the stream, which keeps the stage alive until it is synchronized.
            unsafe { self.queue(raw) }?;
        }
        Ok(())
    }

    /// Queues a graph without validating it.
    ///
    /// # Safety
    /// Every tensor must be allocated, and the device must support the graph's nodes and their buffers. Each row or
    /// expert index must be valid when its node runs.
    pub(crate) unsafe fn compute_unchecked(&self, graph: &Graph) -> Result<()> {
        self.keep(graph.clone());
        // SAFETY: the caller guarantees that the device can run the graph and that its indices are valid. `keep` holds
        // the graph until the stream is synchronized.
        unsafe { self.queue(graph.as_raw()) }
    }

    /// Submits a raw graph to the backend.
    ///
    /// # Safety
    /// Every tensor must be allocated, and the device must support the graph's nodes and their buffers. Each row or
    /// expert index must be valid when its node runs. The graph must stay alive until the stream is synchronized.
    unsafe fn queue(&self, graph: *mut ggml_cgraph) -> Result<()> {
        let compute = self.api().ggml_backend_graph_compute_async;
        // SAFETY: `self` keeps the stream alive. The caller guarantees that this device can run the graph, and that the
        // graph outlives the queued work.
        self.device().outcome(call("computing a graph", || unsafe { compute(self.as_raw(), graph) })?)
    }

    /// Queues a write of `bytes` at a byte offset in `tensor`, which must be in the device's default buffer type.
    pub fn write_async(&self, tensor: &Tensor, offset: usize, bytes: Vec<u8>) -> Result<()> {
        self.check_owns("write_async", tensor)?;
        let (size, bytes) = (bytes.len(), Rc::new(bytes));
        tensor.check_access(Access::Write, offset, size)?;
        if size == 0 {
            return Ok(());
        }
        self.keep((tensor.clone(), bytes.clone()));
        let write = self.api().ggml_backend_tensor_set_async;
        // SAFETY: the tensor is in this device's memory and the range is inside it. The stream keeps the tensor and
        // `bytes` alive until it is synchronized.
        call("writing a tensor", || unsafe {
            write(self.as_raw(), tensor.as_raw(), bytes.as_ptr().cast(), offset, size)
        })
    }

    /// Queues a read of `size` bytes at a byte offset in `tensor`, which must be in the device's default buffer type.
    pub fn read_async(&self, tensor: &Tensor, offset: usize, size: usize) -> Result<PendingRead> {
        self.check_owns("read_async", tensor)?;
        tensor.check_access(Access::Read, offset, size)?;
        let bytes: Rc<[Cell<u8>]> = std::iter::repeat_n(Cell::new(0), size).collect();
        if size > 0 {
            self.keep((tensor.clone(), bytes.clone()));
            let (read, target) = (self.api().ggml_backend_tensor_get_async, Rc::as_ptr(&bytes).cast_mut().cast());
            // SAFETY: the tensor is in this device's memory and the range is inside it. The stream keeps the tensor and
            // the `size` target bytes alive. They are `Cell`s, so the backend may write them, and `PendingRead` reads
            // them only after synchronizing.
            call("reading a tensor", || unsafe { read(self.as_raw(), tensor.as_raw(), target, offset, size) })?;
        }
        Ok(PendingRead { stream: self.clone(), bytes })
    }

    /// Queues a copy from `source` to `target`. The copy starts after the work already queued on this stream, and later
    /// work on `target_stream` waits for it.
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
        // SAFETY: each tensor is in its stream's device memory, and both have the same type, shape and strides. Both
        // streams keep both tensors alive until they are synchronized.
        call("copying a tensor", || unsafe {
            copy(self.as_raw(), target_stream.as_raw(), source.as_raw(), target.as_raw())
        })
    }

    /// Requires `tensor` to be in the device's default buffer type. Backends abort on an async transfer of other
    /// memory.
    fn check_owns(&self, operation: &'static str, tensor: &Tensor) -> Result<()> {
        let (own, actual) = (self.device().buffer_type()?, tensor.buffer_type()?);
        require!(operation, own == actual, "{tensor} lies in {}, not in {}", actual.name(), own.name());
        Ok(())
    }
}
