//! Runs a plan on however many threads join in.
//!
//! Threads wait for a phase's tasks to finish, not for each other at a barrier. So a thread that starts late, or is
//! descheduled between tasks, delays nobody, and one thread alone can finish the plan.

use super::workspace::Addresses;
use super::{Slot, Step};
use crate::pages::Scratch;
use crate::pool::Backoff;
use ggml_plugin_sdk::{Error, Result};
use std::cell::RefCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// The memory that a task may use besides its tensors: the workspace slots and its thread's scratch memory.
pub struct Worker<'a> {
    slots: Addresses,
    scratch: &'a mut Scratch,
}

impl Worker<'_> {
    pub fn slot<T>(&self, slot: Slot) -> *mut T {
        self.slots.of(slot).cast()
    }

    /// Page-aligned scratch memory for `len` values, private to this thread and valid until the next call.
    pub fn scratch<T>(&mut self, len: usize) -> Result<*mut T> {
        self.scratch.reserve(len * size_of::<T>()).map(<*mut u8>::cast)
    }
}

/// Steps whose tasks may all run concurrently. Aligned to a cache line, because threads spin on the counters.
#[repr(align(64))]
struct Phase {
    steps: Range<usize>,
    tasks: usize,
    claimed: AtomicUsize,
    finished: AtomicUsize,
}

/// A plan that is ready to run, with the progress that its threads share.
pub struct Execution {
    steps: Vec<Step>,
    phases: Vec<Phase>,
    threads: usize,
    slots: Addresses,
    /// The first error. Once it is set, the remaining tasks are marked finished without being run.
    failure: OnceLock<Error>,
}

impl Execution {
    pub(super) fn new(steps: Vec<Step>, firsts: &[usize], threads: usize, slots: Addresses) -> Self {
        let ends = firsts.iter().copied().skip(1).chain([steps.len()]);
        let phase = |(&first, end): (&usize, usize)| Phase {
            steps: first..end,
            tasks: steps[first..end].iter().map(|step| step.tasks).sum(),
            claimed: AtomicUsize::new(0),
            finished: AtomicUsize::new(0),
        };
        let phases: Vec<_> = firsts.iter().zip(ends).map(phase).collect();
        let threads = phases.iter().map(|phase| phase.tasks).fold(1, usize::max).min(threads);
        Self { steps, phases, threads, slots, failure: OnceLock::new() }
    }

    /// How many threads the plan can keep busy.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Runs tasks on the calling thread until all have finished, after which no thread accesses a tensor. Calls
    /// `proceed` before each phase: an error from it cancels the remaining tasks.
    pub fn lead(&self, mut proceed: impl FnMut() -> Result<()>) -> Result<()> {
        self.work(|| {
            if self.failure.get().is_none() {
                self.record(proceed());
            }
        });
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Runs tasks on a helper thread until all have finished.
    pub fn help(&self) {
        self.work(|| {});
    }

    fn work(&self, mut before_phase: impl FnMut()) {
        for phase in &self.phases {
            before_phase();
            let mut done = 0;
            while phase.claimed.load(Ordering::Relaxed) < phase.tasks {
                let task = phase.claimed.fetch_add(1, Ordering::Relaxed);
                if task < phase.tasks {
                    self.run(phase, task);
                    done += 1;
                }
            }
            if done > 0 {
                phase.finished.fetch_add(done, Ordering::Release);
            }
            let mut backoff = Backoff::default();
            while phase.finished.load(Ordering::Acquire) < phase.tasks {
                backoff.wait();
            }
        }
    }

    fn run(&self, phase: &Phase, mut task: usize) {
        if self.failure.get().is_some() {
            return;
        }
        let mut steps = &self.steps[phase.steps.clone()];
        while task >= steps[0].tasks {
            (task, steps) = (task - steps[0].tasks, &steps[1..]);
        }
        let run =
            || SCRATCH.with_borrow_mut(|scratch| (steps[0].run)(task, &mut Worker { slots: self.slots, scratch }));
        // Catch panics, or the other threads would wait forever for this task to finish.
        self.record(catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(Error::Failed(format!("a kernel panicked: {}", text.unwrap_or("for no stated reason"))))
        }));
    }

    fn record(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.failure.get_or_init(|| error);
        }
    }
}
