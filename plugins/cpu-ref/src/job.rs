//! What a kernel is given: its node's memory, and threads to fill the result with.

use crate::dense::Dense;
use crate::threads::{Threads, run_of};
use crate::values::{Row, Write};
use ggml_plugin_sdk::{Geometry, Graph, Output, Result, Sources, Tensor, ViewMut};
use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Short rows are handed out together, in tasks of about this many steps.
const STEPS_PER_TASK: usize = 1 << 13;

/// One node to compute.
pub struct Job<'j, 'g> {
    pub graph: &'j mut Graph<'g>,
    pub output: Output<'g>,
    pub threads: Threads,
}

impl<'j, 'g> Job<'j, 'g> {
    /// The result and some sources. Writing the result never changes what their views show.
    pub fn open<S: Sources<'g>>(self, sources: S) -> Result<(Target<'j>, S::Views<'j>)> {
        let (view, sources) = self.graph.views(self.output, sources)?;
        Ok((Target::new(view, self.threads), sources))
    }

    /// The result and some sources, each decoded whole.
    pub fn open_dense<const N: usize>(self, sources: [Tensor<'g>; N]) -> Result<(Target<'j>, [Dense; N])> {
        let decoded = self.decode(sources)?;
        Ok((self.open(())?.0, decoded))
    }

    pub fn decode<const N: usize>(&self, sources: [Tensor<'g>; N]) -> Result<[Dense; N]> {
        let decoded = sources.iter().map(|&source| Dense::read(&self.graph.view(source)?));
        Ok(decoded.collect::<Result<Vec<_>>>()?.try_into().unwrap_or_else(|_| unreachable!("one for each source")))
    }

    /// The job of computing another tensor that the node writes.
    pub fn writing(&mut self, output: Output<'g>) -> Job<'_, 'g> {
        Job { graph: self.graph, output, threads: self.threads }
    }
}

/// A result, which any thread may write. It dereferences to its [`Geometry`].
pub struct Target<'j> {
    geometry: Geometry,
    view: Mutex<ViewMut<'j>>,
    pub threads: Threads,
}

impl<'j> Target<'j> {
    fn new(view: ViewMut<'j>, threads: Threads) -> Self {
        Self { geometry: *view, view: Mutex::new(view), threads }
    }

    pub fn lock(&self) -> MutexGuard<'_, ViewMut<'j>> {
        self.view.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has `compute` fill the runs of `length` elements, which are whole rows, by number. Each starts as zeros.
    ///
    /// One element takes it about `steps` steps.
    fn try_runs(
        &self,
        length: usize,
        steps: usize,
        compute: &(dyn Fn(usize, &mut [f64]) -> Result<()> + Sync),
    ) -> Result<()> {
        let (runs, run_steps) = (self.len() / length, length * steps.max(1));
        let runs_per_task = STEPS_PER_TASK.div_ceil(run_steps);
        self.threads.run(runs.div_ceil(runs_per_task), runs_per_task * run_steps, |task| {
            let numbers = run_of(task, runs_per_task, runs);
            let mut results = Dense::zeros([length, numbers.len(), 1, 1])?.values;
            numbers.clone().zip(results.chunks_mut(length)).try_for_each(|(number, run)| compute(number, run))?;
            self.store_rows(numbers.start * length / self.shape()[0], &results);
            Ok(())
        })
    }

    /// As [`try_runs`](Self::try_runs), where nothing can go wrong.
    pub fn fill_runs(&self, length: usize, steps: usize, compute: impl Fn(usize, &mut [f64]) + Sync) -> Result<()> {
        self.try_runs(length, steps, &|number, values| {
            compute(number, values);
            Ok(())
        })
    }

    /// As [`try_runs`](Self::try_runs), a row at a time.
    pub fn try_rows(&self, steps: usize, compute: impl Fn(Row, &mut [f64]) -> Result<()> + Sync) -> Result<()> {
        self.try_runs(self.shape()[0], steps, &|number, values| compute(self.row_index(number), values))
    }

    /// As [`try_rows`](Self::try_rows), where nothing can go wrong.
    pub fn fill_rows(&self, steps: usize, compute: impl Fn(Row, &mut [f64]) + Sync) -> Result<()> {
        self.fill_runs(self.shape()[0], steps, |number, values| compute(self.row_index(number), values))
    }

    /// Sets each element to a function of its index.
    pub fn fill(&self, steps: usize, element: impl Fn([usize; 4]) -> f64 + Sync) -> Result<()> {
        self.fill_rows(steps, |[i, j, k], values| {
            values.iter_mut().enumerate().for_each(|(column, value)| *value = element([column, i, j, k]));
        })
    }

    /// Sets all elements, in order.
    pub fn store(&self, values: &[f64]) -> Result<()> {
        assert_eq!(values.len(), self.len(), "the elements of {:?}", self.geometry);
        self.store_rows(0, values);
        Ok(())
    }

    fn store_rows(&self, first: usize, values: &[f64]) {
        let mut view = self.lock();
        values.chunks(self.shape()[0]).zip(first..).for_each(|(values, row)| view.write(self.row_index(row), values));
    }

    /// Sets elements of a contiguous F32 result, from the `first`th on.
    pub fn store_at(&self, first: usize, values: &[f64]) {
        let mut view = self.lock();
        let elements = &mut bytemuck::cast_slice_mut::<_, f32>(view.bytes_mut())[first..][..values.len()];
        elements.iter_mut().zip(values).for_each(|(element, &value)| *element = value as f32);
    }
}

impl Deref for Target<'_> {
    type Target = Geometry;

    fn deref(&self) -> &Geometry {
        &self.geometry
    }
}
