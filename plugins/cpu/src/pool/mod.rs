//! A stream's thread pool. Helper threads work on the current execution, spin briefly for the next, and then sleep.

mod placement;
#[cfg(test)]
mod tests;

use crate::plan::Execution;
use ggml_plugin_sdk::{ThreadPoolSettings, log};
use placement::Placement;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// ggml's default polling level, on its scale of 0 to 100.
const DEFAULT_POLL: u32 = 50;
/// The spin time for each polling level. The default gives 2 ms, enough to sample a token and build the next graph.
const SPIN_PER_POLL: Duration = Duration::from_micros(40);

/// A busy-wait that spins at first and then yields, since the awaited thread may need this core.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    /// This many spins take a few microseconds.
    const SPINS: u32 = 256;

    pub fn wait(&mut self) {
        if self.0 < Self::SPINS {
            self.0 += 1;
            std::hint::spin_loop();
        } else {
            thread::yield_now();
        }
    }
}

/// The execution that the helper threads should work on.
#[derive(Clone, Default)]
struct Job {
    execution: Weak<Execution>,
    /// Threads with a number below this take part. The calling thread is number 0.
    threads: usize,
    settings: Option<Arc<ThreadPoolSettings>>,
}

/// What the pool shares with its helper threads.
#[derive(Default)]
struct PoolState {
    job: Mutex<Job>,
    /// Incremented for each new job, so that helpers can poll without taking the lock.
    generation: AtomicU64,
    skip_spin: AtomicBool,
    closed: AtomicBool,
}

#[derive(Default)]
pub struct Pool {
    state: Arc<PoolState>,
    helpers: Vec<JoinHandle<()>>,
    /// The id of the process that spawned the helpers, for detecting a fork.
    process: u32,
    caller: Placement,
}

impl Pool {
    /// Wakes the helper threads to work on an execution. The calling thread must then call [`Execution::lead`].
    pub fn start(&mut self, execution: &Arc<Execution>, settings: Option<&Arc<ThreadPoolSettings>>) {
        let threads = execution.threads();
        self.forget_inherited_helpers();
        self.spawn_helpers(threads - 1);
        self.caller.apply(settings, 0);
        if threads > 1 {
            *self.state.job() = Job { execution: Arc::downgrade(execution), threads, settings: settings.cloned() };
            self.state.skip_spin.store(false, Ordering::Relaxed);
            self.state.generation.fetch_add(1, Ordering::Release);
            self.helpers.iter().take(threads - 1).for_each(|helper| helper.thread().unpark());
        }
    }

    /// Makes idle helpers sleep without spinning first, because another thread pool needs the cores.
    pub fn stop_spinning(&self) {
        self.state.skip_spin.store(true, Ordering::Relaxed);
    }

    /// In a forked child, leaks the parent's helpers and their shared state. The threads do not exist in the child, so
    /// they cannot be joined, and one of them may have held the lock at the time of the fork.
    fn forget_inherited_helpers(&mut self) {
        let process = std::process::id();
        if std::mem::replace(&mut self.process, process) != process && !self.helpers.is_empty() {
            std::mem::forget((std::mem::take(&mut self.helpers), std::mem::take(&mut self.state)));
        }
    }

    fn spawn_helpers(&mut self, count: usize) {
        while self.helpers.len() < count {
            let (state, number) = (self.state.clone(), self.helpers.len() + 1);
            match thread::Builder::new().name(format!("ggml-cpu-{number}")).spawn(move || state.serve(number)) {
                Ok(helper) => self.helpers.push(helper),
                Err(why) => return log::warn!("CPU: computing on {number} threads, since no more start: {why}"),
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.forget_inherited_helpers();
        self.stop_spinning();
        self.state.closed.store(true, Ordering::Release);
        self.helpers.iter().for_each(|helper| helper.thread().unpark());
        for helper in self.helpers.drain(..) {
            // Panics in tasks are caught, so there is none to propagate.
            let _ = helper.join();
        }
    }
}

impl PoolState {
    fn job(&self) -> MutexGuard<'_, Job> {
        self.job.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The main loop of helper thread `number`.
    fn serve(&self, number: usize) {
        let (mut seen, mut spin, mut placement) = (0, Duration::ZERO, Placement::default());
        while let Some(generation) = self.next_job(seen, std::mem::take(&mut spin)) {
            seen = generation;
            let job = self.job().clone();
            if number < job.threads {
                placement.apply(job.settings.as_ref(), number);
                job.execution.upgrade().inspect(|execution| execution.help());
                spin = SPIN_PER_POLL * job.settings.map_or(DEFAULT_POLL, |settings| settings.poll.min(100));
            }
        }
    }

    /// Waits for a generation other than `seen`, spinning for up to `spin` before sleeping. `None` once the pool
    /// closes.
    fn next_job(&self, seen: u64, spin: Duration) -> Option<u64> {
        let (since, mut backoff) = (Instant::now(), Backoff::default());
        while !self.closed.load(Ordering::Acquire) {
            match self.generation.load(Ordering::Acquire) {
                generation if generation != seen => return Some(generation),
                _ if since.elapsed() < spin && !self.skip_spin.load(Ordering::Relaxed) => backoff.wait(),
                _ => thread::park(),
            }
        }
        None
    }
}
