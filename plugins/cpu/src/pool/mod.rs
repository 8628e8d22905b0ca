//! A stream's threads. They help with whatever execution is posted, spin a little for the next, and then sleep.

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

/// ggml's default, on its scale of 0 to 100.
const DEFAULT_POLL: u32 = 50;
/// The default then spins for 2 ms, which covers sampling a token and building the next graph.
const SPIN_PER_POLL: Duration = Duration::from_micros(40);

/// Waiting that starts as a spin and goes on by yielding, since the thread that is awaited may need this core.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    /// Some microseconds.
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

#[derive(Clone, Default)]
struct Post {
    execution: Weak<Execution>,
    /// The threads numbered below this take part. The calling thread is number 0.
    threads: usize,
    settings: Option<Arc<ThreadPoolSettings>>,
}

#[derive(Default)]
struct Board {
    post: Mutex<Post>,
    /// Counts the posts.
    generation: AtomicU64,
    resting: AtomicBool,
    closed: AtomicBool,
}

#[derive(Default)]
pub struct Pool {
    board: Arc<Board>,
    helpers: Vec<JoinHandle<()>>,
    /// The process in which the helpers run.
    process: u32,
    caller: Placement,
}

impl Pool {
    /// Sets helpers to work on an execution, which the calling thread then has to lead.
    pub fn start(&mut self, execution: &Arc<Execution>, settings: Option<&Arc<ThreadPoolSettings>>) {
        let threads = execution.threads();
        self.forget_inherited_helpers();
        self.hire(threads - 1);
        self.caller.apply(settings, 0);
        if threads > 1 {
            *self.board.post() = Post { execution: Arc::downgrade(execution), threads, settings: settings.cloned() };
            self.board.resting.store(false, Ordering::Relaxed);
            self.board.generation.fetch_add(1, Ordering::Release);
            self.helpers.iter().take(threads - 1).for_each(|helper| helper.thread().unpark());
        }
    }

    /// Sends the helpers to sleep at once, because other threads need the cores.
    pub fn rest(&self) {
        self.board.resting.store(true, Ordering::Relaxed);
    }

    /// After a fork they do not exist: nothing may join them, and one may have held the board's lock.
    fn forget_inherited_helpers(&mut self) {
        let process = std::process::id();
        if std::mem::replace(&mut self.process, process) != process && !self.helpers.is_empty() {
            std::mem::forget((std::mem::take(&mut self.helpers), std::mem::take(&mut self.board)));
        }
    }

    fn hire(&mut self, count: usize) {
        while self.helpers.len() < count {
            let (board, number) = (self.board.clone(), self.helpers.len() + 1);
            match thread::Builder::new().name(format!("ggml-cpu-{number}")).spawn(move || board.serve(number)) {
                Ok(helper) => self.helpers.push(helper),
                Err(why) => return log::warn!("CPU: computing on {number} threads, since no more start: {why}"),
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.forget_inherited_helpers();
        self.rest();
        self.board.closed.store(true, Ordering::Release);
        self.helpers.iter().for_each(|helper| helper.thread().unpark());
        for helper in self.helpers.drain(..) {
            // Tasks do not unwind, so there is no panic to pass on.
            let _ = helper.join();
        }
    }
}

impl Board {
    fn post(&self) -> MutexGuard<'_, Post> {
        self.post.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self, number: usize) {
        let (mut seen, mut spin, mut placement) = (0, Duration::ZERO, Placement::default());
        while let Some(generation) = self.next_post(seen, std::mem::take(&mut spin)) {
            seen = generation;
            let post = self.post().clone();
            if number < post.threads {
                placement.apply(post.settings.as_ref(), number);
                post.execution.upgrade().inspect(|execution| execution.help());
                spin = SPIN_PER_POLL * post.settings.map_or(DEFAULT_POLL, |settings| settings.poll.min(100));
            }
        }
    }

    /// `None` when the pool has closed.
    fn next_post(&self, seen: u64, spin: Duration) -> Option<u64> {
        let (since, mut backoff) = (Instant::now(), Backoff::default());
        while !self.closed.load(Ordering::Acquire) {
            match self.generation.load(Ordering::Acquire) {
                generation if generation != seen => return Some(generation),
                _ if since.elapsed() < spin && !self.resting.load(Ordering::Relaxed) => backoff.wait(),
                _ => thread::park(),
            }
        }
        None
    }
}
