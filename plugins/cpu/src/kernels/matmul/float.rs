//! Products in F32, of F32, F16 and BF16 weights. Attention uses the same tiles.

use super::reading::{Group, Reading};
use super::{Kernel, PANEL_BYTES, Strip};
use crate::isa::{Floats, Ints, Isa};
use crate::kernels::convert::{Float, widen};
use crate::kernels::{LINE, vectorized};

/// Elements of each row in a panel, which is then 16 KiB with 8 lanes.
const PANEL_DEPTH: usize = 256;

pub fn kernel<S: Isa, T: Float>() -> Kernel<S> {
    Kernel::Own { encoding: None, max_streamed: 48, stream: stream::<S, T>, tile: tile::<S, T> }
}

/// `sums[i][j] += left(i) * right(j)`, with the shorter side held and the other loaded a vector at a time.
///
/// Only in that order do 12 sums fit 16 registers, and a sum that is spilled makes each step wait for the last.
#[inline(always)]
fn add_outer_product<V: Floats, const I: usize, const J: usize>(
    sums: &mut [[V; J]; I],
    left: impl Fn(usize) -> V,
    right: impl Fn(usize) -> V,
) {
    let holds_left = I < J;
    let (mut lefts, mut rights) = ([sums[0][0]; I], sums[0]);
    for outer in 0..I.max(J) {
        for inner in 0..I.min(J) {
            let (i, j) = if holds_left { (inner, outer) } else { (outer, inner) };
            if j == 0 {
                lefts[i] = left(i).pin();
            }
            if i == 0 {
                rights[j] = right(j).pin();
            }
            sums[i][j] = lefts[i].mul_add(rights[j], sums[i][j]).pin();
        }
    }
}

/// What a stream takes at once. That makes 12 sums.
const STREAMED_ROWS: usize = 4;
const STREAMED_INPUTS: usize = 3;
const READING: Reading = Reading { rows: STREAMED_ROWS, step: STREAMED_ROWS * LINE, is_interleaved: false };

unsafe fn stream<S: Isa, T: Float>(isa: S, strip: &Strip<'_>) {
    for group in READING.groups(strip) {
        for input in (0..strip.inputs.len()).step_by(STREAMED_INPUTS) {
            // SAFETY: the caller's contract.
            unsafe {
                match strip.inputs.len() - input {
                    1 => stream_rows::<S, T, 1>(isa, strip, group, input),
                    2 => stream_rows::<S, T, 2>(isa, strip, group, input),
                    _ => stream_rows::<S, T, STREAMED_INPUTS>(isa, strip, group, input),
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn stream_rows<S: Isa, T: Float, const N: usize>(isa: S, strip: &Strip<'_>, group: Group, first_input: usize) {
    let Strip { row_stride, depth, .. } = *strip;
    let (whole, step_bytes) = (depth - depth % S::LANES, STREAMED_ROWS * S::LANES * size_of::<T::Bits>());
    let inputs: [*const f32; N] = std::array::from_fn(|input| strip.inputs[first_input + input].cast());
    // SAFETY: the caller's contract.
    unsafe {
        let rows: [*const T::Bits; STREAMED_ROWS] =
            std::array::from_fn(|row| strip.weights.add(group.row(row) * row_stride).cast());
        vectorized!(isa, {
            let ahead = READING.lookahead(strip, group, 1);
            // Each pass over the rows gives its share of the hints.
            let period = strip.inputs.len().div_ceil(STREAMED_INPUTS) * (READING.step / step_bytes);
            let (mut fetched, mut wait) = (first_input / STREAMED_INPUTS * (depth / S::LANES).div_ceil(period), 0);
            let mut sums = [[isa.splat(0.0); N]; STREAMED_ROWS];
            for vector in 0..depth / S::LANES {
                if wait == 0 {
                    ahead.fetch(isa, fetched);
                    (fetched, wait) = (fetched + 1, period);
                }
                wait -= 1;
                add_outer_product(
                    &mut sums,
                    #[inline(always)]
                    |row| T::load(isa, rows[row].add(vector * S::LANES)),
                    #[inline(always)]
                    |input| isa.load(inputs[input].add(vector * S::LANES)),
                );
            }
            for row in 0..STREAMED_ROWS {
                for input in 0..N {
                    *strip.sums.add((first_input + input) * strip.sums_stride + group.row(row)) =
                        sums[row][input].sum();
                }
            }
            for row in 0..if whole < depth { STREAMED_ROWS } else { 0 } {
                let weights = T::load_first(isa, rows[row].add(whole), depth - whole);
                for input in 0..N {
                    *strip.sums.add((first_input + input) * strip.sums_stride + group.row(row)) +=
                        (weights * isa.load_first(inputs[input].add(whole), depth - whole)).sum();
                }
            }
        });
    }
}

unsafe fn tile<S: Isa, T: Float>(isa: S, strip: &Strip<'_>) {
    const { assert!(2 * (2 * S::LANES) * PANEL_DEPTH * size_of::<f32>() <= PANEL_BYTES) };
    let width = 2 * S::LANES;
    // SAFETY: the caller's contract.
    unsafe {
        let (panel, widened) = (strip.panel.cast::<f32>(), strip.panel.cast::<f32>().add(width * PANEL_DEPTH));
        for first in (0..strip.depth).step_by(PANEL_DEPTH) {
            let depth = PANEL_DEPTH.min(strip.depth - first);
            for first_row in (0..strip.rows).step_by(width) {
                for row in 0..width {
                    // The last row stands in for those that are missing.
                    let weights = strip.weights.add((first_row + row).min(strip.rows - 1) * strip.row_stride);
                    let weights = weights.add(first * size_of::<T::Bits>());
                    widen::<S, T>(isa, weights, widened.add(row * PANEL_DEPTH), depth);
                    for line in 0..(depth * size_of::<T::Bits>()).div_ceil(LINE) {
                        isa.prefetch_far(weights.wrapping_add(width * strip.row_stride + line * LINE));
                    }
                }
                let panel = Matrix { first: panel, stride: width };
                transpose(isa, Matrix { first: widened, stride: PANEL_DEPTH }, width, depth, panel);
                let sums = Matrix { first: strip.sums.add(first_row), stride: strip.sums_stride };
                let product = Product { right: panel, depth, width, sums, accumulate: first > 0 };
                product.compute(isa, strip.inputs.len(), |input| strip.inputs[input].cast::<f32>().add(first));
            }
        }
    }
}

/// Rows of floats, `stride` floats apart.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub first: *mut f32,
    pub stride: usize,
}

impl Matrix {
    #[inline(always)]
    pub fn row(self, row: usize) -> *mut f32 {
        self.first.wrapping_add(row * self.stride)
    }
}

/// # Safety
/// `rows` is a multiple of the lanes, and both matrices are valid for `columns` rounded up to a multiple of 4.
pub unsafe fn transpose<S: Isa>(isa: S, from: Matrix, rows: usize, columns: usize, to: Matrix) {
    // SAFETY: the caller's contract.
    unsafe {
        vectorized!(isa, {
            for group in 0..rows / S::LANES {
                for quad in 0..columns.div_ceil(4) {
                    let words = isa.gather_words(from.row(group * S::LANES).add(4 * quad).cast(), 4 * from.stride);
                    for word in 0..4 {
                        words[word].as_floats().store(to.row(4 * quad + word).add(group * S::LANES));
                    }
                }
            }
        });
    }
}

/// `sums[i][j] = Σ left[i][k] * right[k][j]`
#[derive(Clone, Copy)]
pub struct Product {
    pub right: Matrix,
    pub depth: usize,
    /// A multiple of two vectors.
    pub width: usize,
    pub sums: Matrix,
    /// Add to what the sums hold.
    pub accumulate: bool,
}

impl Product {
    /// # Safety
    /// The matrices and the `rows` rows that `left` gives are valid.
    #[inline(always)]
    pub unsafe fn compute<S: Isa>(&self, isa: S, rows: usize, left: impl Fn(usize) -> *const f32) {
        // 6 rows by 2 vectors fill 16 registers. Fewer rows take 4 vectors, to hide the latency of a sum.
        let wide = self.width.is_multiple_of(4 * S::LANES);
        let mut row = 0;
        while row < rows {
            // SAFETY: the caller's contract.
            row += unsafe {
                match rows - row {
                    1 if wide => self.rows::<S, 1, 4>(isa, row, &left),
                    2 if wide => self.rows::<S, 2, 4>(isa, row, &left),
                    1 => self.rows::<S, 1, 2>(isa, row, &left),
                    2 | 3 if !wide => self.rows::<S, 2, 2>(isa, row, &left),
                    3 => self.rows::<S, 3, 4>(isa, row, &left),
                    4 | 5 | 8 => self.rows::<S, 4, 2>(isa, row, &left),
                    _ => self.rows::<S, 6, 2>(isa, row, &left),
                }
            };
        }
    }

    #[inline(always)]
    unsafe fn rows<S: Isa, const R: usize, const V: usize>(
        &self,
        isa: S,
        first: usize,
        left: &impl Fn(usize) -> *const f32,
    ) -> usize {
        // SAFETY: the caller's contract.
        unsafe { self.tiles::<S, R, V>(isa, first, std::array::from_fn(|row| left(first + row))) };
        R
    }

    unsafe fn tiles<S: Isa, const R: usize, const V: usize>(&self, isa: S, first: usize, left: [*const f32; R]) {
        let Self { right, depth, width, sums, accumulate } = *self;
        // SAFETY: the caller's contract.
        unsafe {
            vectorized!(isa, {
                for tile in 0..width / (V * S::LANES) {
                    let column = tile * V * S::LANES;
                    let mut totals = [[isa.splat(0.0); V]; R];
                    for step in 0..depth {
                        add_outer_product(
                            &mut totals,
                            #[inline(always)]
                            |row| isa.splat(*left[row].add(step)),
                            #[inline(always)]
                            |vector| isa.load(right.row(step).add(column + vector * S::LANES)),
                        );
                    }
                    for row in 0..R {
                        for vector in 0..V {
                            let (total, place) =
                                (totals[row][vector], sums.row(first + row).add(column + vector * S::LANES));
                            (if accumulate { total + isa.load(place) } else { total }).store(place);
                        }
                    }
                }
            });
        }
    }
}
