//! The body of a MUL_MAT or MUL_MAT_ID task: multiplies a range of one matrix's weight rows by a batch of tokens.

use super::activations::Activations;
use crate::isa::Isa;
use crate::kernels::CACHE_LINE;
use crate::kernels::elementwise::{binary, glu};
use crate::kernels::matmul::{Kernel, MAX_TILE_TOKENS, PANEL_BYTES, Prefetch, Strip};
use crate::plan::{Span, Worker};
use crate::strided::Strided;
use crate::trials::Timing;
use ggml_plugin_sdk::Result;
use ggml_plugin_sdk::op::{BinaryOp, GluOp};
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::Arc;
use std::time::Instant;

/// The most tokens in a batch. The weights are unpacked once for each batch.
pub const MAX_TOKENS: usize = 512;

/// Weight rows in one call of a tiled kernel. Their sums for 512 tokens fit in the L2 cache.
const TILED_ROWS: usize = 64;
/// Weight rows in one call of a streaming kernel.
const STREAMED_ROWS: usize = 256;

/// The epilogue prefetches the output this many rows ahead.
const RESULTS_AHEAD: usize = 4;

/// The least work in a task, as bytes of weights times tokens. It takes a microsecond or two.
const MIN_TASK_BYTES: usize = 32 << 10;

/// How the sums are written to the output. Fused operations are applied here, while the sums are still in the cache.
#[derive(Clone, Copy)]
pub enum Epilogue {
    Store,
    Add(Strided),
    /// A GLU whose gate is this matmul's sums. `up` is a second weight matrix with the same geometry.
    Gate {
        op: GluOp,
        up: Strided,
    },
}

/// A planned matmul, shared by its tasks.
pub struct Matmul<S> {
    pub isa: S,
    pub kernel: Kernel<S>,
    pub prefetch: Prefetch,
    /// Where tasks report their time, if this matmul is a trial of a prefetch strategy.
    pub timing: Option<Arc<Timing>>,
    pub weights: Strided,
    pub activations: Activations,
    pub epilogue: Epilogue,
    pub out: Strided,
}

impl<S: Isa> Matmul<S> {
    pub fn reads(&self) -> impl Iterator<Item = Span> + use<S> {
        let more = match &self.epilogue {
            Epilogue::Store => None,
            Epilogue::Add(source) | Epilogue::Gate { up: source, .. } => Some(source.span()),
        };
        [self.weights.span(), self.activations.span()].into_iter().chain(more)
    }

    /// Splits the weight rows into one range for each task and returns the boundaries, given the number of `batches`
    /// and the approximate `tokens` in each.
    ///
    /// The ranges get shorter towards the end: long ones stream fastest, and short ones let the threads finish
    /// together.
    pub fn split_rows(&self, batches: usize, tokens: usize, threads: usize) -> Vec<usize> {
        let rows = self.weights.shape()[1];
        if threads == 1 || batches >= 8 * threads {
            return vec![0, rows];
        }
        let shares = (2 * threads).div_ceil(batches).max(2);
        let is_tall = !self.kernel.streams(tokens) && rows * batches >= 4 * threads * TILED_ROWS;
        let granule = if is_tall { TILED_ROWS } else { 2 * S::LANES };
        let least = MIN_TASK_BYTES.div_ceil(self.weights.row_bytes() * tokens);
        let next = |&first: &usize| {
            (first < rows).then(|| rows.min(first + ((rows - first) / shares).max(least).next_multiple_of(granule)))
        };
        std::iter::successors(Some(0), next).collect()
    }

    /// Multiplies `rows` of the weight matrix at `plane` by at most [`MAX_TOKENS`] tokens. `results` gives each token's
    /// row of the output.
    ///
    /// # Safety
    /// `plane` and `rows` must lie within the weights, and `results` must be one or more rows of the output. No other
    /// task may access the columns `rows` of those output rows. For interleaved weights, `rows` must be whole row
    /// groups.
    pub unsafe fn compute(
        &self,
        worker: &mut Worker<'_>,
        (plane, rows): ([usize; 2], Range<usize>),
        results: impl Iterator<Item = [usize; 3]> + Clone,
    ) -> Result<()> {
        // In MUL_MAT_ID, a token's experts either share one activation row or have one each.
        let row_of = |[i, j, k]: [usize; 3]| {
            self.activations.row(worker, [self.activations.floats.wrapped(i, 1), j, k]).cast_const()
        };
        let token_rows: Vec<_> = results.clone().map(row_of).collect();
        let is_streamed = self.kernel.streams(token_rows.len());
        let strip_rows = if is_streamed { STREAMED_ROWS } else { TILED_ROWS };
        let sums_stride = strip_rows + 2 * S::LANES;
        let sums_len = (token_rows.len() + MAX_TILE_TOKENS) * sums_stride;
        let panel = worker.scratch::<u8>(PANEL_BYTES + 2 * sums_len * size_of::<f32>() + self.spare_bytes())?;
        let trial = self.timing.as_ref().filter(|_| is_streamed).map(|timing| (timing, Instant::now()));

        // SAFETY: the caller guarantees the weight and output rows, and exclusive access to the latter. The scratch
        // memory holds the panel, two sets of sums with the padding that `Strip` requires, and the spare bytes.
        unsafe {
            let sums = panel.add(PANEL_BYTES).cast::<f32>();
            let (up_sums, spare) = (sums.add(sums_len), sums.add(2 * sums_len).cast::<u8>());
            let (row_stride, depth) = (self.weights.strides()[1], self.weights.shape()[0]);
            for first in rows.clone().step_by(strip_rows) {
                let rows_ahead = rows.end - first;
                let count = strip_rows.min(rows_ahead);
                let multiply = |weights: &Strided, sums: *mut f32| {
                    let strip = Strip {
                        weights: weights.row([first, plane[0], plane[1]]),
                        row_stride,
                        rows: count,
                        rows_ahead,
                        prefetch: self.prefetch,
                        depth,
                        activations: &token_rows,
                        sums,
                        sums_stride,
                        panel,
                        codebook: &[],
                    };
                    self.multiply(strip, spare);
                };
                multiply(&self.weights, sums);
                if let Epilogue::Gate { up, .. } = &self.epilogue {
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
            let matrices = if matches!(self.epilogue, Epilogue::Gate { .. }) { 2 } else { 1 };
            timing.add(start, matrices * rows.len() * self.weights.row_bytes());
        }
        Ok(())
    }

    /// The scratch memory that [`multiply`](Self::multiply) needs for copies of weights.
    fn spare_bytes(&self) -> usize {
        match self.kernel.decoder() {
            Some(_) => 2 * S::LANES * self.weights.shape()[0] * size_of::<f32>(),
            None => S::LANES * self.weights.row_bytes(),
        }
    }

    /// Runs the kernel on a strip with any number of rows, in the weights' own type.
    ///
    /// # Safety
    /// Apart from that, `strip` must be valid for the kernel. `spare` must be aligned, and writable for
    /// [`spare_bytes`](Self::spare_bytes).
    unsafe fn multiply(&self, strip: Strip<'_>, spare: *mut u8) {
        let (row_bytes, depth) = (self.weights.row_bytes(), strip.depth);
        // SAFETY: the caller guarantees the strip. Rows are clamped to it, and its sums are padded to two row groups.
        // `spare` holds two decoded row groups, or else one plain group.
        unsafe {
            // Kernels read whole row groups, so a partial group is copied and padded with its last row.
            let row =
                |row: usize| from_raw_parts(strip.weights.add(row.min(strip.rows - 1) * strip.row_stride), row_bytes);
            let multiply_copy = |first: usize, rows: usize, row_stride: usize| {
                let sums = strip.sums.add(first);
                self.kernel
                    .multiply(self.isa, &Strip { weights: spare, row_stride, rows, rows_ahead: 0, sums, ..strip });
            };
            if let Some(decoder) = self.kernel.decoder() {
                for first in (0..strip.rows).step_by(2 * S::LANES) {
                    for lane in 0..2 * S::LANES {
                        decoder.decode(
                            row(first + lane),
                            from_raw_parts_mut(spare.cast::<f32>().add(lane * depth), depth),
                        );
                    }
                    multiply_copy(first, 2 * S::LANES, depth * size_of::<f32>());
                }
                return;
            }
            let rows = strip.rows - strip.rows % S::LANES;
            if rows > 0 {
                self.kernel.multiply(self.isa, &Strip { rows, ..strip });
            }
            if rows < strip.rows {
                for lane in 0..S::LANES {
                    from_raw_parts_mut(spare.add(lane * row_bytes), row_bytes).copy_from_slice(row(rows + lane));
                }
                multiply_copy(rows, S::LANES, row_bytes);
            }
        }
    }

    /// Prefetches part of an output row and of its addend. Each row's part lies in a different page, which the hardware
    /// prefetcher does not predict.
    fn prefetch_result(&self, result: [usize; 3], columns: Range<usize>) {
        let addend = if let Epilogue::Add(addend) = &self.epilogue { Some(addend.repeated_row(result)) } else { None };
        for row in addend.into_iter().chain([self.out.row::<f32>(result)]) {
            for column in columns.clone().step_by(CACHE_LINE / size_of::<f32>()) {
                self.isa.prefetch(row.wrapping_add(column).cast());
            }
        }
    }

    /// Applies the epilogue and writes `columns` of output row `result`. `sums[1]` is the up projection's, for a GLU.
    ///
    /// # Safety
    /// The row and columns must lie within the output, and no other task may access them. `sums[0]`, and for a GLU
    /// `sums[1]`, must be readable for `columns.len()` floats outside the output.
    pub unsafe fn finish(&self, sums: [*const f32; 2], result: [usize; 3], columns: Range<usize>) {
        // SAFETY: the caller guarantees the sums and this part of the output. Fusion checked that an addend is as wide
        // as the output, and either disjoint from it or identical to it.
        unsafe {
            let (out, len) = (self.out.row::<f32>(result).add(columns.start), columns.len());
            match &self.epilogue {
                Epilogue::Store => out.copy_from_nonoverlapping(sums[0], len),
                Epilogue::Add(addend) => {
                    let addend = addend.repeated_row::<f32>(result).add(columns.start);
                    binary(self.isa, BinaryOp::Add, [sums[0], addend], out, len);
                }
                Epilogue::Gate { op, .. } => glu(self.isa, *op, sums, out, len),
            }
        }
    }
}
