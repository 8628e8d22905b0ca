//! What a task of either kind of product does: some rows of one matrix, times some inputs.

use super::input::Input;
use crate::isa::Isa;
use crate::kernels::LINE;
use crate::kernels::elementwise::{binary, glu};
use crate::kernels::matmul::{Fetch, INPUTS, Kernel, PANEL_BYTES, Strip};
use crate::plan::{Span, Worker};
use crate::strided::Strided;
use crate::trials::Timing;
use ggml_plugin_sdk::Result;
use ggml_plugin_sdk::op::{BinaryOp, GluOp};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

/// The most inputs that one unpacking of the weights serves.
pub const MAX_INPUTS: usize = 512;

/// Rows whose sums are kept in scratch memory at once: for 512 inputs they fit the second-level cache.
const TILED_ROWS: usize = 64;
const STREAMED_ROWS: usize = 256;

/// How many results ahead their memory is asked for.
const RESULTS_AHEAD: usize = 4;

/// A task reads at least this much, which takes a microsecond or two.
const MIN_TASK_BYTES: usize = 32 << 10;

/// What becomes of the sums while they are in the cache.
#[derive(Clone, Copy)]
pub enum Finish {
    Store,
    Add(Strided),
    /// They gate the sums of a second matrix of the same geometry.
    Gate {
        op: GluOp,
        up: Strided,
    },
}

pub struct Product<S> {
    pub isa: S,
    pub kernel: Kernel<S>,
    pub fetch: Fetch,
    /// Where a trial reports.
    pub timing: Option<Arc<Timing>>,
    pub weights: Strided,
    pub input: Input,
    pub finish: Finish,
    pub out: Strided,
}

impl<S: Isa> Product<S> {
    pub fn reads(&self) -> impl Iterator<Item = Span> + use<S> {
        let more = match &self.finish {
            Finish::Store => None,
            Finish::Add(source) | Finish::Gate { up: source, .. } => Some(source.span()),
        };
        [self.weights.span(), self.input.span()].into_iter().chain(more)
    }

    /// The bounds of ranges of rows, for one of `batches` that each have about so many inputs.
    ///
    /// They shrink as they go: long streams are fastest, and short ones let the threads end together.
    pub fn split_rows(&self, batches: usize, inputs: usize, threads: usize) -> Vec<usize> {
        let rows = self.weights.shape()[1];
        if threads == 1 || batches >= 8 * threads {
            return vec![0, rows];
        }
        let shares = (2 * threads).div_ceil(batches).max(2);
        let is_tall = !self.kernel.streams(inputs) && rows * batches >= 4 * threads * TILED_ROWS;
        let granule = if is_tall { TILED_ROWS } else { 2 * S::LANES };
        let least = MIN_TASK_BYTES.div_ceil(self.weights.row_bytes() * inputs);
        let next = |&first: &usize| {
            (first < rows).then(|| rows.min(first + ((rows - first) / shares).max(least).next_multiple_of(granule)))
        };
        std::iter::successors(Some(0), next).collect()
    }

    /// Computes some rows of the matrix at `plane` for at most [`MAX_INPUTS`] rows of the result.
    ///
    /// # Safety
    /// The indices are in range, and no other task writes these results.
    pub unsafe fn compute(
        &self,
        worker: &mut Worker<'_>,
        (plane, rows): ([usize; 2], Range<usize>),
        results: impl Iterator<Item = [usize; 3]> + Clone,
    ) -> Result<()> {
        // A product with ids gives each of a token's experts the same input, or one each.
        let input =
            |[i, j, k]: [usize; 3]| self.input.row(worker, [self.input.floats.wrapped(i, 1), j, k]).cast_const();
        let inputs: Vec<_> = results.clone().map(input).collect();
        let is_streamed = self.kernel.streams(inputs.len());
        let strip_rows = if is_streamed { STREAMED_ROWS } else { TILED_ROWS };
        let sums_stride = strip_rows + 2 * S::LANES;
        let (sums_len, row_bytes) = (inputs.len().next_multiple_of(INPUTS) * sums_stride, self.weights.row_bytes());
        let panel = worker.scratch::<u8>(PANEL_BYTES + 2 * sums_len * size_of::<f32>() + S::LANES * row_bytes)?;
        let trial = self.timing.as_ref().filter(|_| is_streamed).map(|timing| (timing, Instant::now()));

        // SAFETY: the caller's contract, and the scratch memory holds the panel, two sets of sums and one group.
        unsafe {
            let sums = panel.add(PANEL_BYTES).cast::<f32>();
            let (up_sums, last_group) = (sums.add(sums_len), sums.add(2 * sums_len).cast::<u8>());
            let (row_stride, depth) = (self.weights.strides()[1], self.weights.shape()[0]);
            for first in rows.clone().step_by(strip_rows) {
                let rows_ahead = rows.end - first;
                let count = strip_rows.min(rows_ahead);
                let multiply = |weights: &Strided, sums: *mut f32| {
                    let (weights, rows) = (weights.row::<u8>([first, plane[0], plane[1]]), count - count % S::LANES);
                    let strip = Strip {
                        weights,
                        row_stride,
                        rows,
                        rows_ahead,
                        fetch: self.fetch,
                        depth,
                        inputs: &inputs,
                        sums,
                        sums_stride,
                        panel,
                    };
                    if rows > 0 {
                        self.kernel.multiply(self.isa, &strip);
                    }
                    if rows < count {
                        // Kernels read whole groups, so the last row is repeated to make one.
                        for lane in 0..S::LANES {
                            let row = weights.add((rows + lane).min(count - 1) * row_stride);
                            last_group.add(lane * row_bytes).copy_from_nonoverlapping(row, row_bytes);
                        }
                        let (weights, row_stride, sums) = (last_group, row_bytes, sums.add(rows));
                        self.kernel.multiply(
                            self.isa,
                            &Strip { weights, row_stride, rows: S::LANES, rows_ahead: 0, sums, ..strip },
                        );
                    }
                };
                multiply(&self.weights, sums);
                if let Finish::Gate { up, .. } = &self.finish {
                    multiply(up, up_sums);
                }
                let mut later = results.clone().skip(RESULTS_AHEAD);
                for (index, result) in results.clone().enumerate() {
                    if let Some(later) = later.next() {
                        self.prefetch_result(later, first..first + count);
                    }
                    let at = index * sums_stride;
                    self.finish([sums.add(at), up_sums.add(at)], result, first..first + count);
                }
            }
        }
        if let Some((timing, start)) = trial {
            let matrices = if matches!(self.finish, Finish::Gate { .. }) { 2 } else { 1 };
            timing.add(start, matrices * rows.len() * row_bytes);
        }
        Ok(())
    }

    /// Each result's part lies in a page of its own, where the hardware foresees nothing.
    fn prefetch_result(&self, result: [usize; 3], columns: Range<usize>) {
        let addend = if let Finish::Add(addend) = &self.finish { Some(addend.repeated_row(result)) } else { None };
        for row in addend.into_iter().chain([self.out.row::<f32>(result)]) {
            for column in columns.clone().step_by(LINE / size_of::<f32>()) {
                self.isa.prefetch(row.wrapping_add(column).cast());
            }
        }
    }

    /// Writes part of a row of the result, from the sums of both matrices.
    ///
    /// # Safety
    /// As for [`compute`](Self::compute), and the sums are valid for the columns.
    pub unsafe fn finish(&self, sums: [*const f32; 2], result: [usize; 3], columns: Range<usize>) {
        // SAFETY: the caller's contract.
        unsafe {
            let (out, len) = (self.out.row::<f32>(result).add(columns.start), columns.len());
            match &self.finish {
                Finish::Store => out.copy_from_nonoverlapping(sums[0], len),
                Finish::Add(addend) => {
                    let addend = addend.repeated_row::<f32>(result).add(columns.start);
                    binary(self.isa, BinaryOp::Add, [sums[0], addend], out, len);
                }
                Finish::Gate { op, .. } => glu(self.isa, *op, sums, out, len),
            }
        }
    }
}
