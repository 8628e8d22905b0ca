//! Streams, and what is optional for one.

use crate::{Graph, GraphEditor, PendingRead, Region, Result, Tensor};
use ggml_plugin_abi::sys::ggml_threadpool_params;

/// A queue of work on a device: what ggml calls a backend. One thread calls it at a time.
pub trait Stream: Sized + Send + 'static {
    /// Computes the graph's nodes in order. Only a stream that declares [`Synchronize`] may return before the end.
    fn compute(&mut self, graph: &mut Graph<'_>) -> Result<()>;
}

/// For [`Slots::synchronize`](crate::Slots::synchronize): a stream that queues work.
pub trait Synchronize: Stream {
    /// Blocks until all queued work is done. ggml takes no status here, so an error fails every later graph.
    fn synchronize(&mut self) -> Result<()>;
}

/// For [`Slots::async_transfers`](crate::Slots::async_transfers). The region lies in one of this device's buffers.
pub trait AsyncTransfers: Synchronize {
    /// Queues a write. The application keeps `data` alive until it has waited, so unsafe code may keep its address.
    fn write_async(&mut self, region: Region<'_>, data: &[u8]) -> Result<()>;

    /// Queues a read. Complete it before `synchronize`, or a wait for a later event, returns.
    fn read_async(&mut self, region: Region<'_>, target: PendingRead) -> Result<()>;
}

/// For [`Slots::async_copies`](crate::Slots::async_copies).
pub trait AsyncCopy: Synchronize {
    /// Queues a copy between tensors of one geometry, after the work of both streams and before this one's next.
    ///
    /// `source_stream` is of this backend, and `None` when it is this very stream. `Ok(false)` leaves it to the core.
    fn copy_async(&mut self, source_stream: Option<&mut Self>, source: Tensor<'_>, target: Tensor<'_>) -> Result<bool>;
}

/// For [`Slots::plans`](crate::Slots::plans): preparing a graph once and running it often.
pub trait Plans: Stream {
    /// What is prepared.
    type Plan: Send + 'static;

    /// Prepares a graph.
    fn plan(&mut self, graph: &Graph<'_>) -> Result<Self::Plan>;

    /// Fits a plan to a graph of the same form.
    fn update_plan(&mut self, plan: &mut Self::Plan, graph: &Graph<'_>) -> Result<()> {
        *plan = self.plan(graph)?;
        Ok(())
    }

    /// Computes the graph that the plan was last fitted to.
    fn run_plan(&mut self, plan: &mut Self::Plan, graph: &mut Graph<'_>) -> Result<()>;
}

/// For [`Slots::optimize`](crate::Slots::optimize).
pub trait Optimize: Stream {
    /// Reorders this stream's split of a graph, before its tensors get memory.
    fn optimize(&mut self, editor: &mut GraphEditor<'_>) -> Result<()>;
}

/// For [`Slots::threads`](crate::Slots::threads). Each is called only when its value changes.
pub trait Threaded: Stream {
    /// How many threads a graph may use, the calling one included. At least 1.
    fn set_thread_count(&mut self, count: usize) -> Result<()>;

    /// The settings of the application's thread pool, or `None` when it took the pool away.
    fn set_thread_pool(&mut self, settings: Option<&ThreadPoolSettings>) -> Result<()> {
        let _ = settings;
        Ok(())
    }
}

/// The threads for a stream whose application has not said how many: ggml's four, or fewer where the processor
/// affinity or a cgroup's CPU quota allows fewer.
pub fn default_thread_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(4)
}

/// What the application asked of `ggml_threadpool_new`. The threads themselves are the stream's to keep.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ThreadPoolSettings {
    /// The most threads that a graph may use.
    pub max_threads: usize,
    /// The processors to run on. Empty leaves that to the system.
    pub cpus: Vec<usize>,
    /// Each thread gets one of `cpus`, in turn. Otherwise each may run on all of them.
    pub strict: bool,
    /// From -1 (low) through 0 (normal) to 3 (real time).
    pub priority: i32,
    /// How long idle threads spin before they sleep, from 0 to 100.
    pub poll: u32,
}

impl ThreadPoolSettings {
    /// ggml's defaults.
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
