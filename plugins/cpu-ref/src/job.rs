//! What a kernel works with: views of its node's tensors, and helpers that fill the result on several threads.

use crate::dense::Dense;
use crate::threads::{Threads, chunk_range};
use crate::values::{Row, Write};
use ggml_plugin_sdk::{Geometry, Graph, Output, Result, Sources, Tensor, ViewMut};
use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Short rows are batched into tasks of about this many arithmetic operations.
const COST_PER_TASK: usize = 1 << 13;

/// One node to compute.
pub struct Job<'j, 'g> {
    pub graph: &'j mut Graph<'g>,
    pub output: Output<'g>,
    pub threads: Threads,
}

impl<'j, 'g> Job<'j, 'g> {
    /// Opens the result for writing and `sources` for reading. The sources' views keep their values even if the result
    /// overlaps them.
    pub fn open<S: Sources<'g>>(self, sources: S) -> Result<(Target<'j>, S::Views<'j>)> {
        let (view, sources) = self.graph.views(self.output, sources)?;
        Ok((Target::new(view, self.threads), sources))
    }

    /// Opens the result for writing, and decodes each of `sources` to f64.
    pub fn open_dense<const N: usize>(self, sources: [Tensor<'g>; N]) -> Result<(Target<'j>, [Dense; N])> {
        let decoded = self.decode(sources)?;
        Ok((self.open(())?.0, decoded))
    }

    pub fn decode<const N: usize>(&self, sources: [Tensor<'g>; N]) -> Result<[Dense; N]> {
        let decoded = sources.iter().map(|&source| Dense::read(&self.graph.view(source)?));
        Ok(decoded.collect::<Result<Vec<_>>>()?.try_into().unwrap_or_else(|_| unreachable!("one for each source")))
    }

    /// A job that writes another of the node's outputs, such as an optimizer's moments.
    pub fn writing(&mut self, output: Output<'g>) -> Job<'_, 'g> {
        Job { graph: self.graph, output, threads: self.threads }
    }
}

/// A node's result, behind a lock so that any thread can write it. It dereferences to its [`Geometry`].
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

    /// Fills the result in parallel, in chunks of `length` elements, which must be whole rows. `compute` gets a chunk's
    /// number and a zeroed buffer to fill.
    ///
    /// `cost` estimates the arithmetic operations for one element, which decides how many threads are worth starting.
    fn try_chunks(
        &self,
        length: usize,
        cost: usize,
        compute: &(dyn Fn(usize, &mut [f64]) -> Result<()> + Sync),
    ) -> Result<()> {
        let (chunks, chunk_cost) = (self.len() / length, length * cost.max(1));
        let chunks_per_task = COST_PER_TASK.div_ceil(chunk_cost);
        self.threads.run(chunks.div_ceil(chunks_per_task), chunks_per_task * chunk_cost, |task| {
            let numbers = chunk_range(task, chunks_per_task, chunks);
            let mut results = Dense::zeros([length, numbers.len(), 1, 1])?.values;
            numbers.clone().zip(results.chunks_mut(length)).try_for_each(|(number, chunk)| compute(number, chunk))?;
            self.store_rows(numbers.start * length / self.shape()[0], &results);
            Ok(())
        })
    }

    /// Like [`try_chunks`](Self::try_chunks), for a `compute` that cannot fail.
    pub fn fill_chunks(&self, length: usize, cost: usize, compute: impl Fn(usize, &mut [f64]) + Sync) -> Result<()> {
        self.try_chunks(length, cost, &|number, values| {
            compute(number, values);
            Ok(())
        })
    }

    /// Fills the result in parallel. `compute` gets each row's index and a zeroed buffer to fill. `cost` estimates the
    /// arithmetic operations for one element.
    pub fn try_rows(&self, cost: usize, compute: impl Fn(Row, &mut [f64]) -> Result<()> + Sync) -> Result<()> {
        self.try_chunks(self.shape()[0], cost, &|number, values| compute(self.row_index(number), values))
    }

    /// Like [`try_rows`](Self::try_rows), for a `compute` that cannot fail.
    pub fn fill_rows(&self, cost: usize, compute: impl Fn(Row, &mut [f64]) + Sync) -> Result<()> {
        self.fill_chunks(self.shape()[0], cost, |number, values| compute(self.row_index(number), values))
    }

    /// Sets each element to a function of its index.
    pub fn fill(&self, cost: usize, element: impl Fn([usize; 4]) -> f64 + Sync) -> Result<()> {
        self.fill_rows(cost, |[i, j, k], values| {
            values.iter_mut().enumerate().for_each(|(column, value)| *value = element([column, i, j, k]));
        })
    }

    /// Writes the whole result from its elements in row-major order.
    pub fn store(&self, values: &[f64]) -> Result<()> {
        assert_eq!(values.len(), self.len(), "the elements of {:?}", self.geometry);
        self.store_rows(0, values);
        Ok(())
    }

    fn store_rows(&self, first: usize, values: &[f64]) {
        let mut view = self.lock();
        values.chunks(self.shape()[0]).zip(first..).for_each(|(values, row)| view.write(self.row_index(row), values));
    }

    /// Writes consecutive elements of a contiguous F32 result, starting at flat index `first`.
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
