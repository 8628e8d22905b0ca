//! Matmul kernels for F32, F16 and BF16 weights, which compute in F32. Flash attention shares the GEMM kernel.

use super::prefetch::{Group, ReadPattern};
use super::{Input, OwnKernel, PANEL_BYTES, Strip};
use crate::isa::{Floats, Ints, Isa};
use crate::kernels::convert::{Float, widen};
use crate::kernels::{CACHE_LINE, vectorized};

/// The elements of each weight row in a panel. With 8 lanes a panel then takes 16 KiB.
const PANEL_DEPTH: usize = 256;

/// Up to this many tokens, streaming is faster than tiling.
pub const MAX_STREAMED: usize = 48;

pub fn kernel<S: Isa, T: Float>() -> OwnKernel<S> {
    OwnKernel { max_streamed: MAX_STREAMED, stream: stream::<S, T>, ..OwnKernel::tiled(Input::Floats, tile::<S, T>) }
}

/// `sums[i][j] += left(i) * right(j)`. The operand with fewer vectors stays in registers, and the other is loaded one
/// vector at a time.
///
/// Only in that order do 12 accumulators fit in 16 registers. A spilled accumulator makes each step wait for the last.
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

/// The streaming kernel takes 4 weight rows and 3 tokens at once, which needs 12 accumulators.
const STREAMED_ROWS: usize = 4;
const STREAMED_TOKENS: usize = 3;
const READ_PATTERN: ReadPattern =
    ReadPattern { rows: STREAMED_ROWS, step: STREAMED_ROWS * CACHE_LINE, is_interleaved: false };

/// Multiplies the weights as they are read from memory, which is fastest for few tokens.
///
/// # Safety
/// `strip` must be valid, as [`Strip`] defines, with weights of type `T` and F32 activations.
unsafe fn stream<S: Isa, T: Float>(isa: S, strip: &Strip<'_>) {
    for group in READ_PATTERN.groups(strip) {
        for token in (0..strip.activations.len()).step_by(STREAMED_TOKENS) {
            // SAFETY: the caller guarantees a valid strip, `group` is one of its row groups, and each arm takes no more
            // tokens than remain.
            unsafe {
                match strip.activations.len() - token {
                    1 => stream_rows::<S, T, 1>(isa, strip, group, token),
                    2 => stream_rows::<S, T, 2>(isa, strip, group, token),
                    _ => stream_rows::<S, T, STREAMED_TOKENS>(isa, strip, group, token),
                }
            }
        }
    }
}

/// Multiplies one row group by `N` tokens, starting at `first_token`.
///
/// # Safety
/// `strip` must be valid for weights of type `T` and F32 activations, and contain the rows of `group`.
#[inline(always)]
unsafe fn stream_rows<S: Isa, T: Float, const N: usize>(isa: S, strip: &Strip<'_>, group: Group, first_token: usize) {
    let Strip { row_stride, depth, .. } = *strip;
    let (whole, step_bytes) = (depth - depth % S::LANES, STREAMED_ROWS * S::LANES * size_of::<T::Bits>());
    let activations: [*const f32; N] = std::array::from_fn(|token| strip.activations[first_token + token].cast());
    // SAFETY: the caller guarantees `depth` elements in each weight and activation row, and a sum for each pair of
    // them. The tail uses partial loads.
    unsafe {
        let rows: [*const T::Bits; STREAMED_ROWS] =
            std::array::from_fn(|row| strip.weights.add(group.row(row) * row_stride).cast());
        vectorized!(isa, {
            let ahead = READ_PATTERN.lookahead(strip, group, 1);
            // There is one pass over these rows for every 3 tokens. Each pass issues its share of the prefetches.
            let period = strip.activations.len().div_ceil(STREAMED_TOKENS) * (READ_PATTERN.step / step_bytes);
            let (mut fetched, mut wait) = (first_token / STREAMED_TOKENS * (depth / S::LANES).div_ceil(period), 0);
            let mut sums = [[isa.splat(0.0); N]; STREAMED_ROWS];
            for vector in 0..depth / S::LANES {
                if wait == 0 {
                    ahead.prefetch(isa, fetched);
                    (fetched, wait) = (fetched + 1, period);
                }
                wait -= 1;
                add_outer_product(
                    &mut sums,
                    #[inline(always)]
                    |row| T::load(isa, rows[row].add(vector * S::LANES)),
                    #[inline(always)]
                    |token| isa.load(activations[token].add(vector * S::LANES)),
                );
            }
            for row in 0..STREAMED_ROWS {
                for token in 0..N {
                    *strip.sums.add((first_token + token) * strip.sums_stride + group.row(row)) =
                        sums[row][token].sum();
                }
            }
            for row in 0..if whole < depth { STREAMED_ROWS } else { 0 } {
                let weights = T::load_first(isa, rows[row].add(whole), depth - whole);
                for token in 0..N {
                    *strip.sums.add((first_token + token) * strip.sums_stride + group.row(row)) +=
                        (weights * isa.load_first(activations[token].add(whole), depth - whole)).sum();
                }
            }
        });
    }
}

/// Converts and transposes the weights a panel at a time, and multiplies each panel by every token.
///
/// # Safety
/// `strip` must be valid, as [`Strip`] defines, with weights of type `T` and F32 activations.
unsafe fn tile<S: Isa, T: Float>(isa: S, strip: &Strip<'_>) {
    const { assert!(2 * (2 * S::LANES) * PANEL_DEPTH * size_of::<f32>() <= PANEL_BYTES) };
    let width = 2 * S::LANES;
    // SAFETY: the assertion shows that the panel and the converted rows fit in `strip.panel`. Row indices are clamped
    // to the strip, and a valid strip's sums are padded to a multiple of `width` rows.
    unsafe {
        let (panel, widened) = (strip.panel.cast::<f32>(), strip.panel.cast::<f32>().add(width * PANEL_DEPTH));
        for first in (0..strip.depth).step_by(PANEL_DEPTH) {
            let depth = PANEL_DEPTH.min(strip.depth - first);
            for first_row in (0..strip.rows).step_by(width) {
                for row in 0..width {
                    // Pad a partial panel by repeating the last row.
                    let weights = strip.weights.add((first_row + row).min(strip.rows - 1) * strip.row_stride);
                    let weights = weights.add(first * size_of::<T::Bits>());
                    widen::<S, T>(isa, weights, widened.add(row * PANEL_DEPTH), depth);
                    for line in 0..(depth * size_of::<T::Bits>()).div_ceil(CACHE_LINE) {
                        isa.prefetch_far(weights.wrapping_add(width * strip.row_stride + line * CACHE_LINE));
                    }
                }
                let panel = Matrix { first: panel, stride: width };
                transpose(isa, Matrix { first: widened, stride: PANEL_DEPTH }, width, depth, panel);
                let sums = Matrix { first: strip.sums.add(first_row), stride: strip.sums_stride };
                let gemm = Gemm { right: panel, depth, width, sums, accumulate: first > 0 };
                gemm.compute(isa, strip.activations.len(), |token| strip.activations[token].cast::<f32>().add(first));
            }
        }
    }
}

/// A row-major F32 matrix whose rows are `stride` floats apart.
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

    /// Adds a register tile to the `R` rows from `first` on, or overwrites them with it if `accumulate` is false.
    ///
    /// # Safety
    /// Each of those rows must be readable and writable for `V` vectors.
    #[inline(always)]
    pub unsafe fn add_tile<S: Isa, const R: usize, const V: usize>(
        self,
        isa: S,
        first: usize,
        tile: &[[S::Floats; V]; R],
        accumulate: bool,
    ) {
        for row in 0..R {
            for vector in 0..V {
                // SAFETY: the caller guarantees this vector of this row.
                unsafe {
                    let (total, place) = (tile[row][vector], self.row(first + row).add(vector * S::LANES));
                    (if accumulate { total + isa.load(place) } else { total }).store(place);
                }
            }
        }
    }
}

/// Transposes `rows` by `columns` floats.
///
/// # Safety
/// `rows` must be a multiple of `S::LANES`. With `columns` rounded up to a multiple of 4, `from` must be readable for
/// `rows` by `columns` floats, and `to` writable for `columns` by `rows`.
pub unsafe fn transpose<S: Isa>(isa: S, from: Matrix, rows: usize, columns: usize, to: Matrix) {
    // SAFETY: each step moves `S::LANES` rows by 4 columns, within the rounded-up bounds that the caller guarantees.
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

/// An F32 matmul: `sums[i][j] = Σ left[i][k] * right[k][j]`, for `k` in `0..depth` and `j` in `0..width`.
#[derive(Clone, Copy)]
pub struct Gemm {
    pub right: Matrix,
    pub depth: usize,
    /// Must be a multiple of `2 * LANES`.
    pub width: usize,
    pub sums: Matrix,
    /// Whether to add to `sums` rather than overwrite it.
    pub accumulate: bool,
}

impl Gemm {
    /// Computes `rows` rows of the result. `left(i)` gives row `i` of the left matrix.
    ///
    /// # Safety
    /// `width` must be a multiple of `2 * S::LANES`. `right` must be readable for `depth` rows of `width` floats,
    /// `sums` readable and writable for `rows` such rows, and `left(i)` readable for `depth` floats for each `i` in
    /// `0..rows`.
    #[inline(always)]
    pub unsafe fn compute<S: Isa>(&self, isa: S, rows: usize, left: impl Fn(usize) -> *const f32) {
        // 6 rows by 2 vectors fill 16 registers, and by 4 vectors 32. Fewer rows take 4, to hide the FMA latency.
        let wide = self.width.is_multiple_of(4 * S::LANES);
        let mut row = 0;
        while row < rows {
            // SAFETY: the caller guarantees the three matrices, and each arm takes no more rows than remain.
            row += unsafe {
                match rows - row {
                    1 if wide => self.rows::<S, 1, 4>(isa, row, &left),
                    2 if wide => self.rows::<S, 2, 4>(isa, row, &left),
                    1 => self.rows::<S, 1, 2>(isa, row, &left),
                    2 | 3 if !wide => self.rows::<S, 2, 2>(isa, row, &left),
                    3 => self.rows::<S, 3, 4>(isa, row, &left),
                    6 | 7 | 9.. if S::REGISTERS >= 32 && wide => self.rows::<S, 6, 4>(isa, row, &left),
                    4 | 5 | 8 => self.rows::<S, 4, 2>(isa, row, &left),
                    _ => self.rows::<S, 6, 2>(isa, row, &left),
                }
            };
        }
    }

    /// Computes `R` rows of the result from row `first` on, and returns `R`.
    ///
    /// # Safety
    /// The matrices must be valid as for `compute`, and have the rows `first..first + R`.
    #[inline(always)]
    unsafe fn rows<S: Isa, const R: usize, const V: usize>(
        &self,
        isa: S,
        first: usize,
        left: &impl Fn(usize) -> *const f32,
    ) -> usize {
        // SAFETY: the caller guarantees that `sums` and `left` have the rows `first..first + R`.
        unsafe { self.tiles::<S, R, V>(isa, first, std::array::from_fn(|row| left(first + row))) };
        R
    }

    /// Computes `R` rows of the result, in register tiles that are `V` vectors wide.
    ///
    /// # Safety
    /// `right` must be readable for `depth` rows of `width` floats, and each of `left` for `depth` floats. `sums` must
    /// be readable and writable for `width` floats in the rows `first..first + R`.
    unsafe fn tiles<S: Isa, const R: usize, const V: usize>(&self, isa: S, first: usize, left: [*const f32; R]) {
        let Self { right, depth, width, sums, accumulate } = *self;
        // SAFETY: columns stay below `width`, steps below `depth` and rows below `first + R`, which are the bounds that
        // the caller guarantees.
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
                    Matrix { first: sums.first.add(column), ..sums }.add_tile(isa, first, &totals, accumulate);
                }
            });
        }
    }
}
