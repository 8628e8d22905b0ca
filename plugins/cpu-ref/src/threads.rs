//! Spreading independent tasks over threads.

use ggml_plugin_sdk::Result;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// Threads are started for one node and end with it, which pays from about this many steps for each.
const STEPS_PER_THREAD: usize = 1 << 17;

/// The most threads that a node may use, the calling one included.
#[derive(Clone, Copy, Debug)]
pub struct Threads(pub usize);

impl Threads {
    /// Runs tasks `0..count`, of about `steps` arithmetic steps each, in any order. An error ends them early.
    pub fn run(self, count: usize, steps: usize, task: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
        self.run_erased(count, steps, &task)
    }

    fn run_erased(self, count: usize, steps: usize, task: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
        let threads = self.0.min(count).min(count.saturating_mul(steps) / STEPS_PER_THREAD);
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
                // Where the system refuses a thread, the others do its share.
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

/// The `number`th run of `length` in `0..total`. The last may be shorter.
pub fn run_of(number: usize, length: usize, total: usize) -> Range<usize> {
    (number * length).min(total)..((number + 1) * length).min(total)
}
