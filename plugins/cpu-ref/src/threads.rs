//! Runs independent tasks on short-lived threads.

use ggml_plugin_sdk::Result;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// Threads are spawned for each node, which is only worthwhile with about this many arithmetic operations for each.
const COST_PER_THREAD: usize = 1 << 17;

/// The most threads that a node may use, the calling one included.
#[derive(Clone, Copy, Debug)]
pub struct Threads(pub usize);

impl Threads {
    /// Runs tasks `0..count` in any order, and stops starting new ones after an error. `cost` estimates the arithmetic
    /// operations in one task.
    pub fn run(self, count: usize, cost: usize, task: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
        self.run_erased(count, cost, &task)
    }

    fn run_erased(self, count: usize, cost: usize, task: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
        let threads = self.0.min(count).min(count.saturating_mul(cost) / COST_PER_THREAD);
        if threads <= 1 {
            return (0..count).try_for_each(task);
        }
        let (next, failure) = (AtomicUsize::new(0), OnceLock::new());
        let work = || {
            let claim = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&n| n < count && failure.get().is_none());
            if let Err(error) = std::iter::from_fn(claim).try_for_each(task) {
                failure.get_or_init(|| error);
            }
        };
        thread::scope(|scope| {
            for _ in 1..threads {
                // If a thread cannot be spawned, the others take its share of the tasks.
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

/// The range of chunk `number`, when `0..total` is cut into chunks of `length`. The last may be shorter.
pub fn chunk_range(number: usize, length: usize, total: usize) -> Range<usize> {
    (number * length).min(total)..((number + 1) * length).min(total)
}
