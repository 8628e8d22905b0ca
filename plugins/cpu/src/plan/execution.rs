//! Runs a plan on however many threads join in.
//!
//! Threads wait for a phase's tasks to finish, not for each other at a barrier. So a thread that starts late, or is
//! descheduled between tasks, delays nobody, a fast core takes more tasks than a slow one, and one thread alone can
//! finish the plan.
//!
//! The thread that finishes a phase's last task has the *turn*. It runs any following phases of a single task by
//! itself, with no synchronization, and then opens the next phase to all threads. The first thread to arrive starts
//! with the turn, because the calling thread may take no part in a run on borrowed threads.

use super::workspace::Addresses;
use super::{Slot, Step};
use crate::pages::Scratch;
use crate::pool::{Backoff, Padded};
use ggml_plugin_sdk::{Error, Result};
use std::cell::RefCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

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

/// Steps whose tasks may all run concurrently.
struct Phase {
    steps: Range<usize>,
    tasks: usize,
    /// Counts claims in its low half and finished tasks in its high half, so that one atomic operation reports a task
    /// and claims the next.
    progress: Padded<AtomicU64>,
}

const CLAIM: u64 = 1;
const FINISHED: u64 = 1 << 32;

/// A plan that is ready to run, with the progress that its threads share.
pub struct Execution {
    steps: Vec<Step>,
    phases: Vec<Phase>,
    /// The number of phases that threads may start, and one more once all have finished. Only the thread with the turn
    /// writes it, so waiting threads poll it without disturbing those that work.
    opened: Padded<AtomicUsize>,
    has_started: AtomicBool,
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
            progress: Padded::default(),
        };
        let phases: Vec<_> = firsts.iter().zip(ends).map(phase).collect();
        let threads = phases.iter().map(|phase| phase.tasks).fold(1, usize::max).min(threads);
        let (opened, has_started) = Default::default();
        Self { steps, phases, opened, has_started, threads, slots, failure: OnceLock::new() }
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
        self.wait_for(self.phases.len());
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Runs tasks on a helper thread until none is left for it. It does nothing on an execution that has finished.
    pub fn help(&self) {
        self.work(|| {});
    }

    fn work(&self, mut before_phase: impl FnMut()) {
        let mut has_turn = !self.has_started.load(Ordering::Relaxed) && !self.has_started.swap(true, Ordering::Relaxed);
        for (index, phase) in self.phases.iter().enumerate() {
            before_phase();
            if phase.tasks <= 1 || self.threads == 1 {
                if has_turn {
                    (0..phase.tasks).for_each(|task| self.run(phase, task));
                }
            } else if has_turn {
                self.open(index);
                has_turn = self.share(phase);
            } else if self.wait_for(index) == index {
                has_turn = self.share(phase);
            }
        }
        if has_turn {
            self.open(self.phases.len());
        }
    }

    fn open(&self, phase: usize) {
        self.opened.store(phase + 1, Ordering::Release);
    }

    /// Waits until `phase` or a later one is open, and returns the index of that one.
    fn wait_for(&self, phase: usize) -> usize {
        let mut backoff = Backoff::default();
        loop {
            match self.opened.load(Ordering::Acquire) {
                opened if opened > phase => return opened - 1,
                _ => backoff.wait(),
            }
        }
    }

    /// Claims and runs tasks while there are any. Returns whether this thread finished the last one.
    fn share(&self, phase: &Phase) -> bool {
        let mut report = CLAIM;
        loop {
            // Each report releases a task's writes, and the last one acquires them all for `open` to pass on.
            let before = phase.progress.fetch_add(report, Ordering::AcqRel);
            let task = (before % FINISHED) as usize;
            if task >= phase.tasks {
                return report != CLAIM && (before / FINISHED) as usize + 1 == phase.tasks;
            }
            self.run(phase, task);
            report = FINISHED + CLAIM;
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
