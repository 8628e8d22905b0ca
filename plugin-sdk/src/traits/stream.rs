//! The [`Stream`] trait and its optional extensions.

use crate::{Graph, GraphEditor, PendingRead, Region, Result, Tensor};
use ggml_plugin_abi::sys::ggml_threadpool_params;

/// A queue of work on a device, which ggml calls a backend (`ggml_backend`). Only one thread uses a stream at a time.
pub trait Stream: Sized + Send + 'static {
    /// Computes the graph's nodes in order. Only a stream that declares [`Synchronize`] may return before they have
    /// finished.
    fn compute(&mut self, graph: &mut Graph<'_>) -> Result<()>;
}

/// A stream that queues its work. Enable it with [`Slots::synchronize`](crate::Slots::synchronize).
pub trait Synchronize: Stream {
    /// Blocks until all queued work is done. ggml's slot returns no status, so an error makes every later graph fail.
    fn synchronize(&mut self) -> Result<()>;
}

/// A stream that queues reads and writes of its own device's buffers. Enable it with
/// [`Slots::async_transfers`](crate::Slots::async_transfers).
pub trait AsyncTransfers: Synchronize {
    /// Queues a write. The application keeps `data` alive until it has waited, so unsafe code may keep its address.
    fn write_async(&mut self, region: Region<'_>, data: &[u8]) -> Result<()>;

    /// Queues a read. Complete `target` before `synchronize`, or a wait for a later event, returns.
    fn read_async(&mut self, region: Region<'_>, target: PendingRead) -> Result<()>;
}

/// A stream that queues copies between tensors. Enable it with [`Slots::async_copies`](crate::Slots::async_copies).
pub trait AsyncCopy: Synchronize {
    /// Queues a copy between two tensors of the same type, shape and strides. The copy must run after the work already
    /// queued on both streams, and before any later work on this stream.
    ///
    /// `source_stream` belongs to this backend, and is `None` if it is this same stream. Return `Ok(false)` to have the
    /// core copy synchronously instead.
    fn copy_async(&mut self, source_stream: Option<&mut Self>, source: Tensor<'_>, target: Tensor<'_>) -> Result<bool>;
}

/// A stream that prepares a graph once and runs it many times. Enable it with [`Slots::plans`](crate::Slots::plans).
pub trait Plans: Stream {
    /// The result of preparing a graph.
    type Plan: Send + 'static;

    /// Prepares a graph.
    fn plan(&mut self, graph: &Graph<'_>) -> Result<Self::Plan>;

    /// Updates a plan for a graph with the same topology. The default prepares the graph again.
    fn update_plan(&mut self, plan: &mut Self::Plan, graph: &Graph<'_>) -> Result<()> {
        *plan = self.plan(graph)?;
        Ok(())
    }

    /// Computes the graph that the plan was created from, or last updated for.
    fn run_plan(&mut self, plan: &mut Self::Plan, graph: &mut Graph<'_>) -> Result<()>;
}

/// A stream that reorders its nodes. Enable it with [`Slots::optimize`](crate::Slots::optimize).
pub trait Optimize: Stream {
    /// Reorders this stream's split of a graph, before its tensors are allocated.
    fn optimize(&mut self, editor: &mut GraphEditor<'_>) -> Result<()>;
}

/// A stream that computes on several CPU threads. Enable it with [`Slots::threads`](crate::Slots::threads).
///
/// Each method is called only when its setting changes.
pub trait Threaded: Stream {
    /// Sets how many threads a graph may use, including the calling thread. `count` is at least 1.
    fn set_thread_count(&mut self, count: usize) -> Result<()>;

    /// Receives the settings of the application's thread pool, or `None` when the application detaches the pool.
    fn set_thread_pool(&mut self, settings: Option<&ThreadPoolSettings>) -> Result<()> {
        let _ = settings;
        Ok(())
    }
}

/// The thread count to use if the application sets none: ggml's default of four, or fewer if the CPU affinity or a
/// cgroup's CPU quota allows fewer.
pub fn default_thread_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(4)
}

/// The settings that the application passed to `ggml_threadpool_new`. The SDK starts no threads: the stream owns those.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ThreadPoolSettings {
    /// The most threads that a graph may use.
    pub max_threads: usize,
    /// The CPUs to run on. If empty, the operating system chooses.
    pub cpus: Vec<usize>,
    /// If true, each thread is pinned to one of `cpus`, in turn. Otherwise each thread may run on any of them.
    pub strict: bool,
    /// The threads' priority, from -1 (low) through 0 (normal) to 3 (real time).
    pub priority: i32,
    /// How long idle threads spin before they sleep, from 0 to 100.
    pub poll: u32,
}

impl ThreadPoolSettings {
    /// ggml's default settings for this many threads.
    pub fn for_threads(max_threads: usize) -> Self {
        Self { max_threads, cpus: Vec::new(), strict: false, priority: 0, poll: 50 }
    }

    pub(crate) fn from_raw(params: &ggml_threadpool_params) -> Self {
        Self {
            max_threads: params.n_threads.max(1) as usize,
            cpus: (0..params.cpumask.len()).filter(|&cpu| params.cpumask[cpu]).collect(),
            strict: params.strict_cpu,
            priority: params.prio,
            poll: params.poll,
        }
    }

    pub(crate) fn to_raw(&self) -> ggml_threadpool_params {
        ggml_threadpool_params {
            cpumask: std::array::from_fn(|cpu| self.cpus.contains(&cpu)),
            n_threads: self.max_threads as i32,
            prio: self.priority,
            poll: self.poll,
            strict_cpu: self.strict,
            paused: false,
        }
    }
}
