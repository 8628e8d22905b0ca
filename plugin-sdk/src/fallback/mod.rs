//! Handing the nodes that a backend does not compute to another backend.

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

/// A stream of another backend that works on the same memory, as two CPU backends do. Nothing is copied.
pub struct Fallback {
    device: ForeignDevice,
    stream: NonNull<sys::ggml_backend>,
    scratch: Option<ScratchGraph>,
    broadcast: Option<Broadcast>,
    /// What the application asked for.
    thread_count: usize,
    settings: Option<ThreadPoolSettings>,
    /// Made for the first graph that needs it.
    pool: *mut sys::ggml_threadpool,
    /// The most threads that the pool serves, or 0 if there is none for the current settings.
    pool_size: usize,
    /// The process in which the pool's threads run.
    process: u32,
}

/// How long a pool that the application did not ask for spins after a run: a few milliseconds, which covers the gap
/// between two runs of one graph. ggml's default spins fifty times as long, also after the last graph.
const BRIEF_POLL: u32 = 1;

// SAFETY: ggml lets a stream move between threads, and every use of it takes `&mut self`.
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
        // SAFETY: the nodes are those of `graph`, and `&mut` rules out views of their memory.
        unsafe { self.execute(run, graph.abort) }
    }

    /// Calls `work` on each of the other backend's threads at once, the calling one included, and waits for them all.
    ///
    /// A backend whose nodes alternate with the fallback's can compute them here, where a pool of its own would spin
    /// against this one. It fails unless the other backend runs ggml's custom operations, as a stock CPU plugin does.
    pub fn broadcast(&mut self, work: &(dyn Fn() + Sync)) -> Result<()> {
        self.broadcast_with(work, work)
    }

    /// As [`broadcast`](Self::broadcast), but the calling thread runs `own`, which may use what only it can.
    pub fn broadcast_with<R>(&mut self, own: impl FnOnce() -> R, work: &(dyn Fn() + Sync)) -> Result<R> {
        let broadcast = match self.broadcast.take() {
            Some(broadcast) => broadcast,
            None => Broadcast::new(&self.device)?,
        };
        let (own, result) = (Cell::new(Some(own)), Cell::new(None));
        let run_own = || own.take().into_iter().for_each(|own| result.set(Some(own())));
        // SAFETY: the graph's one node touches no tensor.
        let outcome = broadcast.with(&run_own, work, |graph| unsafe { self.execute(graph, AbortCallback::default()) });
        self.broadcast = Some(broadcast);
        outcome?;
        // A backend need not compute on the calling thread.
        run_own();
        Ok(result.into_inner().expect("it has run"))
    }

    /// # Safety
    /// The device can compute the graph, and nothing else uses its memory.
    unsafe fn execute(&mut self, graph: *mut sys::ggml_cgraph, abort: AbortCallback) -> Result<()> {
        let threads = self.prepare_threads()?;
        let inherited_team = threads > 1 && self.device.open_mp.is_some_and(OpenMp::has_inherited_team);
        let call = Computation { device: &self.device, stream: self.stream, graph, abort };
        // SAFETY: the stream is live, and the caller vouches for the graph.
        let run = move || unsafe { call.run() };
        let status = if inherited_team { on_new_thread(run)? } else { run() };
        match status {
            sys::GGML_STATUS_SUCCESS => Ok(()),
            sys::GGML_STATUS_ABORTED => Err(Error::Aborted),
            sys::GGML_STATUS_ALLOC_FAILED => Err(Error::OutOfMemory(format!("in {}", self.device))),
            _ => Err(Error::Failed(format!("{} failed with status {status}", self.device))),
        }
    }

    /// Passes a thread count on, where the other backend takes one. It never gets more threads than processors.
    pub fn set_thread_count(&mut self, count: usize) {
        self.thread_count = count.clamp(1, sys::GGML_MAX_N_THREADS);
    }

    /// Gives the other backend a pool of its own kind with these settings, where it has pools.
    ///
    /// Without settings it gets a plain one when it first computes on several threads.
    pub fn set_thread_pool(&mut self, settings: Option<&ThreadPoolSettings>) {
        (self.settings, self.pool_size) = (settings.cloned(), 0);
    }

    /// Gives the stream its pool and its thread count, and returns that count.
    fn prepare_threads(&mut self) -> Result<usize> {
        if self.process != std::process::id() {
            // Even taking the pool from the stream would wake threads that are gone, so both are leaked.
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
        // SAFETY: the entry and the stream are live and belong together.
        unsafe {
            if let Some(set) = procs::SET_N_THREADS.lookup(self.device.reg()) {
                set(self.stream.as_ptr(), threads as i32);
            }
        }
        Ok(threads)
    }

    fn replace_pool(&mut self, settings: Option<&ThreadPoolSettings>) {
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
        // A pool from before a fork would wait for its threads.
        if self.process != std::process::id() {
            return;
        }
        self.replace_pool(None);
        // SAFETY: the stream is ours, and not used again.
        unsafe { (self.device.core.api().ggml_backend_free)(self.stream.as_ptr()) };
    }
}

fn open_stream(device: &ForeignDevice) -> Result<NonNull<sys::ggml_backend>> {
    // SAFETY: the device is live.
    let stream = unsafe { (device.core.api().ggml_backend_dev_init)(device.raw.as_ptr(), std::ptr::null()) };
    NonNull::new(stream).ok_or_else(|| Error::Failed(format!("{device} cannot open a stream")))
}

struct Computation<'a> {
    device: &'a ForeignDevice,
    stream: NonNull<sys::ggml_backend>,
    graph: *mut sys::ggml_cgraph,
    abort: AbortCallback,
}

// SAFETY: ggml lets any thread compute on a stream, and the thread that made this waits for the one that runs it.
unsafe impl Send for Computation<'_> {}

impl Computation<'_> {
    /// # Safety
    /// The stream is the device's and can compute the graph, and nothing else uses either.
    unsafe fn run(self) -> sys::ggml_status {
        // SAFETY: the caller vouches for both, and the application keeps its callback valid during a graph.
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
