//! A plan: consecutive nodes, broken into tasks that any number of threads can run.
//!
//! Each operation adds one or more steps. A step is a set of tasks that may run concurrently, and declares the memory
//! that they read and write. Consecutive steps that do not depend on each other form a phase, and threads synchronize
//! only between phases.

mod execution;
mod workspace;

pub use execution::{Execution, Worker};
pub use workspace::{Key, Slot, Workspace};

use crate::strided::overlap;
use crate::system::has_mixed_cores;
use ggml_plugin_sdk::Result;
use std::ops::Range;
use workspace::Slots;

/// A range of memory addresses.
pub type Span = Range<usize>;

/// The most steps in a phase, which bounds the cost of checking a new step for dependencies.
const MAX_PHASE_STEPS: usize = 16;

/// The least work worth a task, in elements of a simple elementwise operation. It takes a few microseconds.
const TASK_ELEMENTS: usize = 8192;

/// Finding a row and calling its kernel costs as much as this many elements.
const ROW_OVERHEAD: usize = 64;

type Task = dyn Fn(usize, &mut Worker<'_>) -> Result<()> + Send + Sync;

struct Step {
    tasks: usize,
    run: Box<Task>,
}

pub struct Plan {
    threads: usize,
    steps: Vec<Step>,
    /// The index of each phase's first step.
    phases: Vec<usize>,
    /// The memory that the steps of the last phase read and write.
    read: Vec<Span>,
    written: Vec<Span>,
    slots: Slots,
}

impl Plan {
    pub fn new(threads: usize) -> Self {
        let (steps, phases, read, written, slots) = Default::default();
        Self { threads, steps, phases, read, written, slots }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The number of threads to size tasks for. A slow core must finish its task before the fast ones run out of work,
    /// so a CPU with both kinds gets smaller tasks.
    pub fn shares(&self) -> usize {
        if self.threads > 1 && has_mixed_cores() { 2 * self.threads } else { self.threads }
    }

    /// Adds a step that calls `run` with each task number in `0..tasks`. While its tasks run, no other step writes the
    /// `reads` spans, or accesses the `write` span.
    pub fn add(
        &mut self,
        (reads, write): (impl IntoIterator<Item = Span>, Span),
        tasks: usize,
        run: impl Fn(usize, &mut Worker<'_>) -> Result<()> + Send + Sync + 'static,
    ) {
        let earlier = self.read.len();
        self.read.extend(reads);
        let (read, reads) = self.read.split_at(earlier);
        let depends = reads.iter().any(|span| self.written.iter().any(|written| overlap(span, written)))
            || read.iter().chain(&self.written).any(|span| overlap(span, &write));
        if depends || self.phases.last().is_none_or(|first| self.steps.len() - first == MAX_PHASE_STEPS) {
            self.phases.push(self.steps.len());
            self.read.drain(..earlier);
            self.written.clear();
        }
        self.slots.forget_derived_from(&write);
        self.written.push(write);
        self.steps.push(Step { tasks, run: Box::new(run) });
    }

    /// Adds a step that calls `run` for each row of a shape. The shape's first dimension is only an estimate of the
    /// work in a row, used to size the tasks.
    pub fn add_rows(
        &mut self,
        access: (impl IntoIterator<Item = Span>, Span),
        [work, rows, planes, volumes]: [usize; 4],
        run: impl Fn([usize; 3], &mut Worker<'_>) -> Result<()> + Send + Sync + 'static,
    ) {
        let count = rows * planes * volumes;
        let per_task = TASK_ELEMENTS.div_ceil(work.max(ROW_OVERHEAD)).max(count.div_ceil(8 * self.shares()));
        self.add(access, count.div_ceil(per_task), move |task, worker| {
            let first = task * per_task;
            let mut row = [first % rows, first / rows % planes, first / rows / planes];
            for _ in first..count.min(first + per_task) {
                run(row, worker)?;
                row = match row {
                    [i, j, k] if i + 1 < rows => [i + 1, j, k],
                    [_, j, k] if j + 1 < planes => [0, j + 1, k],
                    [.., k] => [0, 0, k + 1],
                };
            }
            Ok(())
        });
    }

    /// Like [`add_rows`](Self::add_rows), but divides long rows between tasks: `run` also gets a range of columns. The
    /// ranges start at multiples of every type's block length.
    pub fn add_pieces(
        &mut self,
        access: (impl IntoIterator<Item = Span>, Span),
        [width, rows, planes, volumes]: [usize; 4],
        run: impl Fn([usize; 3], Range<usize>, &mut Worker<'_>) -> Result<()> + Send + Sync + 'static,
    ) {
        let pieces = width.div_ceil(TASK_ELEMENTS);
        let shape = [width.min(TASK_ELEMENTS), rows * pieces, planes, volumes];
        self.add_rows(access, shape, move |[piece, j, k], worker| {
            let (i, first) = if pieces == 1 { (piece, 0) } else { (piece / pieces, piece % pieces * TASK_ELEMENTS) };
            run([i, j, k], first..width.min(first + TASK_ELEMENTS), worker)
        });
    }

    /// Makes a workspace slot at least `bytes` large.
    pub fn reserve(&mut self, slot: Slot, bytes: usize) {
        self.slots.reserve(slot, bytes);
    }

    /// Whether a slot still holds the contents that were passed to [`remember`](Self::remember) under this key.
    pub fn holds(&self, slot: Slot, key: &Key) -> bool {
        self.slots.holds(slot, key)
    }

    /// Records what the last step stores in a slot, so that later nodes can reuse it. The record is dropped when a step
    /// writes to the slot or to one of `sources`.
    pub fn remember(&mut self, slot: Slot, key: Key, sources: [Span; 2]) {
        self.slots.remember(slot, key, sources);
    }

    /// Allocates the slots. The execution points into `workspace`, which must not be reused or dropped until every task
    /// has finished.
    pub fn prepare(self, workspace: &mut Workspace) -> Result<Execution> {
        Ok(Execution::new(self.steps, &self.phases, self.threads, workspace.addresses(&self.slots)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn phases(accesses: &[(Span, Span)]) -> Vec<usize> {
        let mut plan = Plan::new(2);
        for (read, write) in accesses.iter().cloned() {
            plan.add(([read], write), 1, |_, _| Ok(()));
        }
        plan.phases
    }

    #[test]
    fn only_steps_that_depend_on_each_other_are_kept_apart() {
        let (a, b, c, d) = (100..200, 200..300, 300..400, 400..500);
        assert_eq!(phases(&[(a.clone(), b.clone()), (a.clone(), c.clone())]), [0], "a shared source");
        assert_eq!(phases(&[(a.clone(), b.clone()), (299..310, d.clone())]), [0, 1], "read after write");
        assert_eq!(phases(&[(a.clone(), b.clone()), (c.clone(), a.clone())]), [0, 1], "write after read");
        assert_eq!(phases(&[(a.clone(), b.clone()), (c.clone(), b.clone())]), [0, 1], "write after write");
        assert_eq!(phases(&[(a, b.clone()), (b.clone(), c), (d, b)]), [0, 1, 2], "a new phase keeps its reads");
    }

    #[test]
    fn a_slot_is_forgotten_when_its_source_is_overwritten() {
        let (mut plan, key) = (Plan::new(1), Key::default());
        plan.remember(Slot::RopeTable, key, [100..200, 0..0]);
        plan.add(([], 200..300), 1, |_, _| Ok(()));
        assert!(plan.holds(Slot::RopeTable, &key));
        plan.add(([], 150..160), 1, |_, _| Ok(()));
        assert!(!plan.holds(Slot::RopeTable, &key));
    }
}
