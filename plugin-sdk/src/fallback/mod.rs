//! Hands the nodes that a backend cannot compute itself to another backend.

mod broadcast;
mod fit;
mod foreign;
mod row_dot;
mod scratch_graph;
mod threads;
mod variants;

pub use foreign::ForeignDevice;
pub use row_dot::RowDot;

use crate::graph::AbortCallback;
use crate::{Error, Graph, Node, Result, ThreadPoolSettings};
use broadcast::Broadcast;
use ggml_plugin_abi::{procs, sys};
use scratch_graph::ScratchGraph;
use std::cell::Cell;
use std::ptr::{NonNull, null_mut};
use threads::OpenMp;

/// A stream of another backend that computes the nodes that your backend declines.
///
/// Both backends must work on the same memory, as two CPU backends do, because nothing is copied.
pub struct Fallback {
    device: ForeignDevice,
    stream: NonNull<sys::ggml_backend>,
    scratch: Option<ScratchGraph>,
    broadcast: Option<Broadcast>,
    /// The thread count that the application asked for, before it is limited to the available CPUs.
    thread_count: usize,
    settings: Option<ThreadPoolSettings>,
    /// The other backend's thread pool, created for the first graph that needs one. NULL until then.
    pool: *mut sys::ggml_threadpool,
    /// The most threads that `pool` serves, or 0 if no pool has been set up for the current settings.
    pool_size: usize,
    /// The ID of the process that owns the pool's threads, for detecting a `fork`.
    process: u32,
}

/// The `poll` setting for a pool that the application did not ask for. Idle threads then spin for a few milliseconds,
/// which bridges the gap between two runs of fallback nodes in one graph. With ggml's default they would spin fifty
/// times as long, even after the last graph.
const BRIEF_POLL: u32 = 1;

// SAFETY: ggml allows a stream to move between threads, and every use of the stream takes `&mut self`.
unsafe impl Send for Fallback {}

impl Fallback {
    /// Opens a stream on the device.
    pub fn new(device: &ForeignDevice) -> Result<Self> {
        Ok(Self {
            device: device.clone(),
            stream: open_stream(device)?,
            scratch: None,
            broadcast: None,
            thread_count: 1,
            settings: None,
            pool: null_mut(),
            pool_size: 0,
            process: std::process::id(),
        })
    }

    /// Computes a graph in runs of consecutive nodes. A run that `is_own` accepts goes to `compute_own`, and any other
    /// run to the fallback backend.
    ///
    /// `compute_own` must finish its work before it returns.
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
        // A C backend aborts the process on a node that it does not support, so check first.
        if let Some(node) = nodes.iter().find(|node| !self.device.can_compute(node)) {
            return Err(Error::Failed(format!("neither this backend nor {} can compute {node}", self.device)));
        }
        let core = self.device.core;
        let scratch = match self.scratch.take().filter(|scratch| scratch.capacity() >= nodes.len()) {
            Some(scratch) => scratch,
            None => ScratchGraph::new(core, nodes.len().next_power_of_two())?,
        };
        let run = self.scratch.insert(scratch).fill(nodes);
        // SAFETY: `can_compute` accepted every node. The nodes belong to `graph`, whose `&mut` borrow rules out any
        // view of their memory.
        unsafe { self.execute(run, graph.abort) }
    }

    /// Calls `work` concurrently on each of the other backend's threads, including the calling one, and waits for them
    /// all.
    ///
    /// If your nodes alternate with the fallback's, compute them this way: with two thread pools, the idle pool would
    /// spin on the CPUs that the busy one needs. Fails unless the other backend supports ggml's custom operations, as a
    /// stock CPU plugin does.
    pub fn broadcast(&mut self, work: &(dyn Fn() + Sync)) -> Result<()> {
        self.broadcast_with(work, work)
    }

    /// Like [`broadcast`](Self::broadcast), but the calling thread runs `own` in place of `work`, so `own` need not be
    /// `Sync`.
    pub fn broadcast_with<R>(&mut self, own: impl FnOnce() -> R, work: &(dyn Fn() + Sync)) -> Result<R> {
        let broadcast = match self.broadcast.take() {
            Some(broadcast) => broadcast,
            None => Broadcast::new(&self.device)?,
        };
        let (own, result) = (Cell::new(Some(own)), Cell::new(None));
        let run_own = || own.take().into_iter().for_each(|own| result.set(Some(own())));
        // SAFETY: `Broadcast::new` checked that the device supports the graph's only node, which touches no tensor
        // data.
        let outcome = broadcast.with(&run_own, work, |graph| unsafe { self.execute(graph, AbortCallback::default()) });
        self.broadcast = Some(broadcast);
        outcome?;
        // The backend may have computed on other threads only. If so, `own` has not run yet.
        run_own();
        Ok(result.into_inner().expect("it has run"))
    }

    /// Computes a graph on the fallback's stream, and waits for it.
    ///
    /// # Safety
    /// `graph` is live, the device can compute all its nodes, and nothing else uses its tensors' memory during the
    /// call.
    unsafe fn execute(&mut self, graph: *mut sys::ggml_cgraph, abort: AbortCallback) -> Result<()> {
        let threads = self.prepare_threads()?;
        let inherited_team = threads > 1 && self.device.open_mp.is_some_and(OpenMp::has_inherited_team);
        let call = Computation { device: &self.device, stream: self.stream, graph, abort };
        // SAFETY: the stream was opened on this device and `&mut self` makes it exclusive. The caller guarantees that
        // the device can compute the graph, and that nothing else uses its memory.
        let run = move || unsafe { call.run() };
        let status = if inherited_team { on_new_thread(run)? } else { run() };
        match status {
            sys::GGML_STATUS_SUCCESS => Ok(()),
            sys::GGML_STATUS_ABORTED => Err(Error::Aborted),
            sys::GGML_STATUS_ALLOC_FAILED => Err(Error::OutOfMemory(format!("in {}", self.device))),
            _ => Err(Error::Failed(format!("{} failed with status {status}", self.device))),
        }
    }

    /// Sets the other backend's thread count, if it has such a setting. The count is limited to the available CPUs.
    pub fn set_thread_count(&mut self, count: usize) {
        self.thread_count = count.clamp(1, sys::GGML_MAX_N_THREADS);
    }

    /// Gives the other backend a thread pool of its own with these settings, if it supports thread pools.
    ///
    /// Without settings, the backend gets a default pool when it first computes on several threads.
    pub fn set_thread_pool(&mut self, settings: Option<&ThreadPoolSettings>) {
        (self.settings, self.pool_size) = (settings.cloned(), 0);
    }

    /// Applies the thread pool and the thread count to the stream, and returns that count.
    fn prepare_threads(&mut self) -> Result<usize> {
        if self.process != std::process::id() {
            // This is the child of a `fork`, where the pool's threads no longer exist. Even detaching the pool would
            // try to wake them, so the old stream and pool are leaked.
            (self.stream, self.pool, self.pool_size) = (open_stream(&self.device)?, null_mut(), 0);
            self.process = std::process::id();
        }
        let most = self.settings.as_ref().map_or(usize::MAX, |settings| settings.max_threads);
        let processors = threads::processors(self.device.open_mp, self.settings.as_ref());
        let threads = self.thread_count.min(most).min(processors);
        if threads > self.pool_size {
            // Without a pool, a stock CPU plugin built without OpenMP would start new threads for every run.
            let plain = || ThreadPoolSettings { poll: BRIEF_POLL, ..ThreadPoolSettings::for_threads(threads) };
            let settings = self.settings.clone().or_else(|| (threads > 1).then(plain));
            self.replace_pool(
                settings.map(|settings| ThreadPoolSettings { max_threads: threads, ..settings }).as_ref(),
            );
            self.pool_size = threads;
        }
        // SAFETY: the stream is live and belongs to this registry entry, and ggml defines the function's name and
        // signature.
        unsafe {
            if let Some(set) = procs::SET_N_THREADS.lookup(self.device.reg()) {
                set(self.stream.as_ptr(), threads as i32);
            }
        }
        Ok(threads)
    }

    /// Attaches a new pool with these settings to the stream, or no pool for `None`, and frees the previous pool.
    fn replace_pool(&mut self, settings: Option<&ThreadPoolSettings>) {
        let reg = self.device.reg();
        // SAFETY: the three functions, the stream and both pools belong to the same backend. The old pool is freed only
        // after the stream has let go of it.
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
        // In the child of a `fork`, freeing the pool would wait for ever for threads that no longer exist.
        if self.process != std::process::id() {
            return;
        }
        self.replace_pool(None);
        // SAFETY: this value owns the stream, and never uses it again.
        unsafe { (self.device.core.api().ggml_backend_free)(self.stream.as_ptr()) };
    }
}

fn open_stream(device: &ForeignDevice) -> Result<NonNull<sys::ggml_backend>> {
    // SAFETY: a `ForeignDevice` is never freed, because its backend is never unloaded.
    let stream = unsafe { (device.core.api().ggml_backend_dev_init)(device.raw.as_ptr(), std::ptr::null()) };
    NonNull::new(stream).ok_or_else(|| Error::Failed(format!("{device} cannot open a stream")))
}

/// The arguments of one graph computation, bundled so that they can move to another thread.
struct Computation<'a> {
    device: &'a ForeignDevice,
    stream: NonNull<sys::ggml_backend>,
    graph: *mut sys::ggml_cgraph,
    abort: AbortCallback,
}

// SAFETY: ggml allows any thread to compute on a stream, and the thread that created this value waits for the one that
// runs it.
unsafe impl Send for Computation<'_> {}

impl Computation<'_> {
    /// Sets the abort callback, computes the graph and waits for it.
    ///
    /// # Safety
    /// `stream` is a live stream of `device` that can compute `graph`, and nothing else uses the stream or the graph.
    unsafe fn run(self) -> sys::ggml_status {
        // SAFETY: the caller guarantees exclusive use of a live stream and graph, and the application keeps its abort
        // callback valid while a graph runs.
        unsafe {
            if let Some(set_abort_callback) = self.device.set_abort_callback {
                set_abort_callback(self.stream.as_ptr(), self.abort.function, self.abort.data);
            }
            (self.device.core.api().ggml_backend_graph_compute)(self.stream.as_ptr(), self.graph)
        }
    }
}

fn on_new_thread<R: Send>(work: impl FnOnce() -> R + Send) -> Result<R> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, work).map_err(Error::failed)?;
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
