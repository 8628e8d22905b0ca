//! Queueing graphs and tensor transfers on a stream.

use super::transfer::Access;
use super::{Graph, Tensor};
use crate::Result;
use crate::error::require;
use crate::ggml::runtime::{Stream, busy, call};
use ggml_plugin_abi::sys::ggml_cgraph;
use std::cell::Cell;
use std::rc::Rc;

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
            self.mark_reading_indices();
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

    /// Backends abort when asked to transfer memory that is not their own.
    fn check_owns(&self, operation: &'static str, tensor: &Tensor) -> Result<()> {
        let (own, actual) = (self.device().buffer_type()?, tensor.buffer_type()?);
        require!(operation, own == actual, "{tensor} lies in {}, not in {}", actual.name(), own.name());
        Ok(())
    }
}
