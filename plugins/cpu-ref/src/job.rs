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
        let decoded = sources.iter().map(|&source| Dense::read(&self.graph.view(source)?));
        let decoded = decoded.collect::<Result<Vec<_>>>()?.try_into();
        Ok((self.open(())?.0, decoded.unwrap_or_else(|_| unreachable!("one for each source"))))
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

    /// Has `compute` fill each row, which starts as zeros. One element takes it about `steps` steps.
    pub fn try_rows(&self, steps: usize, compute: impl Fn(Row, &mut [f64]) -> Result<()> + Sync) -> Result<()> {
        let (width, rows) = (self.shape()[0], self.row_count());
        let row_steps = width * steps.max(1);
        let rows_per_task = STEPS_PER_TASK.div_ceil(row_steps);
        self.threads.run(rows.div_ceil(rows_per_task), rows_per_task * row_steps, |task| {
            let rows = run_of(task, rows_per_task, rows).map(|number| self.row_index(number));
            let mut results = Dense::zeros([width, rows.len(), 1, 1])?.values;
            rows.clone().zip(results.chunks_mut(width)).try_for_each(|(row, values)| compute(row, values))?;
            let mut view = self.lock();
            rows.zip(results.chunks(width)).for_each(|(row, values)| view.write(row, values));
            Ok(())
        })
    }

    /// As [`try_rows`](Self::try_rows), where nothing can go wrong.
    pub fn fill_rows(&self, steps: usize, compute: impl Fn(Row, &mut [f64]) + Sync) -> Result<()> {
        self.try_rows(steps, |row, values| {
            compute(row, values);
            Ok(())
        })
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
        let mut view = self.lock();
        self.rows().zip(values.chunks(self.shape()[0])).for_each(|(row, values)| view.write(row, values));
        Ok(())
    }
}

impl Deref for Target<'_> {
    type Target = Geometry;

    fn deref(&self) -> &Geometry {
        &self.geometry
    }
}
