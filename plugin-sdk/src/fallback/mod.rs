//! Handing the nodes that a backend does not compute to another backend.

mod foreign;
mod scratch_graph;
mod variants;

pub use foreign::ForeignDevice;

use crate::{Error, Graph, Node, Result, ThreadPoolSettings};
use ggml_plugin_abi::{procs, sys};
use scratch_graph::ScratchGraph;
use std::ptr::{NonNull, null_mut};

/// A stream of another backend that works on the same memory, as two CPU backends do. Nothing is copied.
pub struct Fallback {
    device: ForeignDevice,
    stream: NonNull<sys::ggml_backend>,
    scratch: Option<ScratchGraph>,
    pool: *mut sys::ggml_threadpool,
}

// SAFETY: ggml lets a stream move between threads, and every use of it takes `&mut self`.
unsafe impl Send for Fallback {}

impl Fallback {
    /// Opens a stream on the device.
    pub fn new(device: &ForeignDevice) -> Result<Self> {
        // SAFETY: the device is live.
        let stream = unsafe { (device.core.api().ggml_backend_dev_init)(device.raw.as_ptr(), std::ptr::null()) };
        let stream = NonNull::new(stream).ok_or_else(|| Error::Failed(format!("{device} cannot open a stream")))?;
        Ok(Self { device: device.clone(), stream, scratch: None, pool: null_mut() })
    }

    /// Computes a graph in runs: those nodes that `is_own` accepts through `compute_own`, and the others here.
    ///
    /// `compute_own` has to finish its work before it returns.
    pub fn run<'g>(
        &mut self,
        graph: &mut Graph<'g>,
        mut is_own: impl FnMut(&Node<'g>) -> bool,
        mut compute_own: impl FnMut(&mut Graph<'g>, &[Node<'g>]) -> Result<()>,
    ) -> Result<()> {
        let nodes: Vec<_> = graph.nodes().collect();
        let owned: Vec<_> = nodes.iter().map(&mut is_own).collect();
        let mut rest = nodes.as_slice();
        for run in owned.chunk_by(|a, b| a == b) {
            let (nodes, later) = rest.split_at(run.len());
            graph.check_abort()?;
            if run[0] { compute_own(graph, nodes) } else { self.compute(graph, nodes) }?;
            rest = later;
        }
        Ok(())
    }

    /// Computes some of the graph's nodes, in order, and waits for them.
    pub fn compute<'g>(&mut self, graph: &mut Graph<'g>, nodes: &[Node<'g>]) -> Result<()> {
        // A C backend aborts on what it cannot do.
        if let Some(node) = nodes.iter().find(|node| !self.device.can_compute(node)) {
            return Err(Error::Failed(format!("neither this backend nor {} can compute {node}", self.device)));
        }
        let core = self.device.core;
        let scratch = match self.scratch.take().filter(|scratch| scratch.capacity() >= nodes.len()) {
            Some(scratch) => scratch,
            None => ScratchGraph::new(core, nodes.len().next_power_of_two())?,
        };
        let run = self.scratch.insert(scratch).fill(nodes);
        // SAFETY: the stream is live, the nodes are those of `graph`, and `&mut` rules out views of their memory.
        let status = unsafe {
            if let Some(set_abort_callback) = self.device.set_abort_callback {
                set_abort_callback(self.stream.as_ptr(), graph.abort.function, graph.abort.data);
            }
            (core.api().ggml_backend_graph_compute)(self.stream.as_ptr(), run)
        };
        match status {
            sys::GGML_STATUS_SUCCESS => Ok(()),
            sys::GGML_STATUS_ABORTED => Err(Error::Aborted),
            sys::GGML_STATUS_ALLOC_FAILED => Err(Error::OutOfMemory(format!("in {}", self.device))),
            _ => Err(Error::Failed(format!("{} failed with status {status}", self.device))),
        }
    }

    /// Passes a thread count on, where the other backend takes one.
    pub fn set_thread_count(&mut self, count: usize) {
        // SAFETY: the entry and the stream are live and belong together.
        unsafe {
            if let Some(set) = procs::SET_N_THREADS.lookup(self.device.reg()) {
                set(self.stream.as_ptr(), count.clamp(1, sys::GGML_MAX_N_THREADS) as i32);
            }
        }
    }

    /// Gives the other backend a pool of its own kind with these settings, where it has pools.
    ///
    /// Without one, a stock CPU plugin built without OpenMP starts new threads for every run.
    pub fn set_thread_pool(&mut self, settings: Option<&ThreadPoolSettings>) {
        let reg = self.device.reg();
        // SAFETY: the three functions and the pools are the same backend's. A pool is freed once no stream has it.
        unsafe {
            let (Some(new), Some(free), Some(set)) = (
                procs::THREADPOOL_NEW.lookup(reg),
                procs::THREADPOOL_FREE.lookup(reg),
                procs::SET_THREADPOOL.lookup(reg),
            ) else {
                return;
            };
            let pool = settings.map_or(null_mut(), |settings| new(&mut settings.to_raw()));
            set(self.stream.as_ptr(), pool);
            let old = std::mem::replace(&mut self.pool, pool);
            if !old.is_null() {
                free(old);
            }
        }
    }
}

impl Drop for Fallback {
    fn drop(&mut self) {
        self.set_thread_pool(None);
        // SAFETY: the stream is ours, and not used again.
        unsafe { (self.device.core.api().ggml_backend_free)(self.stream.as_ptr()) };
    }
}
