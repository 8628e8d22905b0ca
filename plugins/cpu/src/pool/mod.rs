//! A stream's thread pool. Helper threads work on the current execution, spin briefly for the next, and then sleep.

mod placement;
#[cfg(test)]
mod tests;
mod waiting;

pub use waiting::{Backoff, Padded};

use crate::plan::Execution;
use ggml_plugin_sdk::{ThreadPoolSettings, log};
use placement::Placement;
use std::mem::take;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

/// ggml's default polling level, on its scale of 0 to 100.
const DEFAULT_POLL: u32 = 50;
/// The spin time for each polling level. The default gives 2 ms, enough to sample a token and build the next graph.
const SPIN_PER_POLL: Duration = Duration::from_micros(40);

/// How many helpers each thread wakes. Waking a sleeper takes a system call, so the calling thread does not wake all.
const WAKE_FAN_OUT: usize = 4;

/// An execution, and the threads that should work on it.
struct Job {
    execution: Arc<Execution>,
    settings: Option<Arc<ThreadPoolSettings>>,
    /// All the pool's helpers, from number 1 on. The calling thread is number 0.
    helpers: Arc<[Thread]>,
}

impl Job {
    /// Wakes the children of thread `number`, in a tree of the threads that take part.
    fn wake_children(&self, number: usize) {
        let wanted = self.helpers.iter().take(self.execution.threads() - 1);
        wanted.skip(number * WAKE_FAN_OUT).take(WAKE_FAN_OUT).for_each(Thread::unpark);
    }
}

/// What idle helpers poll.
#[derive(Default)]
struct Signals {
    /// Incremented for each new job.
    generation: AtomicU64,
    skip_spin: AtomicBool,
    closed: AtomicBool,
}

/// What the pool shares with its helper threads.
#[derive(Default)]
struct PoolState {
    /// The latest job, which may have finished. All helpers read it at once, and would put each other to sleep on a
    /// mutex.
    job: RwLock<Option<Arc<Job>>>,
    signals: Padded<Signals>,
}

#[derive(Default)]
pub struct Pool {
    state: Arc<PoolState>,
    helpers: Vec<JoinHandle<()>>,
    /// The threads of `helpers`, in the form that jobs share.
    threads: Arc<[Thread]>,
    /// The id of the process that spawned the helpers, for detecting a fork.
    process: u32,
    caller: Placement,
}

impl Pool {
    /// Wakes the helper threads to work on an execution. The calling thread must then call [`Execution::lead`].
    pub fn start(&mut self, execution: &Arc<Execution>, settings: Option<&Arc<ThreadPoolSettings>>) {
        if execution.threads() > 1 {
            self.forget_inherited_helpers();
            self.spawn_helpers(execution.threads() - 1);
            let (execution, settings, helpers) = (execution.clone(), settings.cloned(), self.threads.clone());
            self.state.publish(&Arc::new(Job { execution, settings, helpers }));
        }
        self.caller.apply(settings, 0);
    }

    /// Makes idle helpers sleep without spinning first, because another thread pool needs the cores.
    pub fn stop_spinning(&self) {
        self.state.signals.skip_spin.store(true, Ordering::Relaxed);
    }

    /// In a forked child, leaks the parent's helpers and their shared state. The threads do not exist in the child, so
    /// they cannot be joined, and one of them may have held the lock at the time of the fork.
    fn forget_inherited_helpers(&mut self) {
        let process = std::process::id();
        if std::mem::replace(&mut self.process, process) != process && !self.helpers.is_empty() {
            std::mem::forget((take(&mut self.helpers), take(&mut self.threads), take(&mut self.state)));
        }
    }

    fn spawn_helpers(&mut self, count: usize) {
        while self.helpers.len() < count {
            let (state, number) = (self.state.clone(), self.helpers.len() + 1);
            match thread::Builder::new().name(format!("ggml-cpu-{number}")).spawn(move || state.serve(number)) {
                Ok(helper) => self.helpers.push(helper),
                Err(why) => return log::warn!("CPU: computing on {number} threads, since no more start: {why}"),
            }
            self.threads = self.helpers.iter().map(|helper| helper.thread().clone()).collect();
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.forget_inherited_helpers();
        self.stop_spinning();
        self.state.signals.closed.store(true, Ordering::Release);
        self.helpers.iter().for_each(|helper| helper.thread().unpark());
        for helper in self.helpers.drain(..) {
            // Panics in tasks are caught, so there is none to propagate.
            let _ = helper.join();
        }
    }
}

impl PoolState {
    fn publish(&self, job: &Arc<Job>) {
        let mut latest = self.job.write().unwrap_or_else(PoisonError::into_inner);
        let finished = latest.replace(job.clone());
        self.signals.skip_spin.store(false, Ordering::Relaxed);
        // Under the lock, or a helper could read the job and wake its children while they still see no new generation.
        self.signals.generation.fetch_add(1, Ordering::Release);
        drop(latest);
        job.wake_children(0);
        // Last, so that the helpers do not wait while its steps are freed.
        drop(finished);
    }

    /// The main loop of helper thread `number`.
    fn serve(&self, number: usize) {
        let (mut seen, mut spin_until, mut placement) = (0, Instant::now(), Placement::default());
        while let Some(generation) = self.next_generation(seen, spin_until) {
            seen = generation;
            let job = self.job.read().unwrap_or_else(PoisonError::into_inner).clone();
            // A job that is too small for this thread does not end its spin: the next graph may be large again.
            if let Some(job) = job.filter(|job| number < job.execution.threads()) {
                job.wake_children(number);
                placement.apply(job.settings.as_ref(), number);
                job.execution.help();
                let poll = job.settings.as_ref().map_or(DEFAULT_POLL, |settings| settings.poll.min(100));
                spin_until = Instant::now() + SPIN_PER_POLL * poll;
            }
        }
    }

    /// Waits for a generation other than `seen`, and sleeps from `spin_until` on. `None` once the pool closes.
    fn next_generation(&self, seen: u64, spin_until: Instant) -> Option<u64> {
        let (signals, mut backoff) = (&self.signals, Backoff::default());
        while !signals.closed.load(Ordering::Acquire) {
            match signals.generation.load(Ordering::Acquire) {
                generation if generation != seen => return Some(generation),
                _ if Instant::now() < spin_until && !signals.skip_spin.load(Ordering::Relaxed) => backoff.wait(),
                _ => thread::park(),
            }
        }
        None
    }
}
