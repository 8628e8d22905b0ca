//! The flash attention kernel: a block of queries attends to one tile of keys at a time, with an online softmax.
//!
//! The queries of all heads that share a KV head are processed together, so that they read and decode the KV cache
//! once.

use super::convert::Decode;
use super::math::{exp, map, tanh};
use super::matmul::float::{Gemm, Matrix, transpose};
use super::{CACHE_LINE, vectorized};
use crate::isa::{Floats, Isa};
use std::ptr::null;

/// The keys in a tile. With a head size of 64, each of the tile's matrices takes 16 KiB.
pub const KEYS: usize = 64;
/// The most queries that are processed together.
pub const QUERIES: usize = 64;

/// Minus infinity as F16.
const MASKED: u16 = 0xFC00;

/// The keys or the values of one head in the KV cache: rows of `width` elements, `stride` bytes apart.
#[derive(Clone, Copy)]
pub struct KvCache<S> {
    pub first: *const u8,
    pub stride: usize,
    pub width: usize,
    pub row_bytes: usize,
    pub decode: Decode<S>,
}

impl<S: Isa> KvCache<S> {
    /// Decodes the given cache rows into consecutive rows of `to`, with zeros for `None`. Prefetches the next tile.
    ///
    /// # Safety
    /// Each given row must be readable in the cache, and `to` must be writable for `rows.len()` rows of `width` floats.
    unsafe fn widen(&self, isa: S, rows: &[Option<usize>], to: Matrix) {
        for (index, row) in rows.iter().enumerate() {
            // SAFETY: the caller guarantees that cache row `row` is readable and that `to` has row `index`.
            unsafe {
                let Some(row) = row else {
                    to.row(index).write_bytes(0, self.width);
                    continue;
                };
                let from = self.first.add(row * self.stride);
                for line in 0..self.row_bytes.div_ceil(CACHE_LINE) {
                    isa.prefetch_far(from.wrapping_add(KEYS * self.stride + line * CACHE_LINE));
                }
                (self.decode)(isa, from, to.row(index), self.width);
            }
        }
    }
}

/// One query's row of the attention mask, and the ALiBi slope that scales it.
#[derive(Clone, Copy)]
pub struct Mask {
    /// F16 values, one for each key. Null if there is no mask.
    pub row: *const u16,
    pub slope: f32,
}

/// The online softmax state of one query: its largest logit so far, and the sum of `exp(logit - max)`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SoftmaxState {
    pub max: f32,
    pub sum: f32,
}

impl SoftmaxState {
    pub const EMPTY: Self = Self { max: f32::NEG_INFINITY, sum: 0.0 };
}

/// A block of queries, with the softmax state and the weighted sum of values that each has accumulated so far.
pub struct Attention<S> {
    isa: S,
    keys: KvCache<S>,
    values: KvCache<S>,
    soft_cap: f32,
    count: usize,
    masks: [Mask; QUERIES],
    running: [SoftmaxState; QUERIES],
    queries: Matrix,
    accumulated: Matrix,
    /// Holds the tile's keys as F32, and is then reused for its values.
    widened: Matrix,
    transposed_keys: Matrix,
    logits: Matrix,
}

impl<S: Isa> Attention<S> {
    fn padded(width: usize) -> usize {
        width.next_multiple_of(2 * S::LANES)
    }

    pub fn scratch_len(key_width: usize, value_width: usize) -> usize {
        let (key_width, value_width) = (Self::padded(key_width), Self::padded(value_width));
        QUERIES * (key_width + value_width + KEYS) + KEYS * (key_width.max(value_width) + key_width)
    }

    /// # Safety
    /// `scratch` must be valid for [`scratch_len`](Self::scratch_len) floats, and used by nothing else while the result
    /// is in use. Each cache's `decode` must match its type.
    pub unsafe fn new(isa: S, keys: KvCache<S>, values: KvCache<S>, soft_cap: f32, mut scratch: *mut f32) -> Self {
        let mut matrix = |rows: usize, stride: usize| {
            let first = scratch;
            scratch = scratch.wrapping_add(rows * stride);
            Matrix { first, stride }
        };
        let (key_width, value_width) = (Self::padded(keys.width), Self::padded(values.width));
        Self {
            isa,
            keys,
            values,
            soft_cap,
            count: 0,
            masks: [Mask { row: null(), slope: 0.0 }; QUERIES],
            running: [SoftmaxState::EMPTY; QUERIES],
            queries: matrix(QUERIES, key_width),
            accumulated: matrix(QUERIES, value_width),
            widened: matrix(KEYS, key_width.max(value_width)),
            transposed_keys: matrix(key_width, KEYS),
            logits: matrix(QUERIES, KEYS),
        }
    }

    /// Adds a query to the block, which holds at most [`QUERIES`].
    ///
    /// # Safety
    /// `query` must be readable for as many floats as a key has. Unless it is null, `mask.row` must stay readable for
    /// every column that is later passed to `attend`. Either every query has a mask, or none does.
    pub unsafe fn push(&mut self, query: *const f32, scale: f32, mask: Mask) {
        let (isa, scale) = (self.isa, if self.soft_cap == 0.0 { scale } else { scale / self.soft_cap });
        self.masks[self.count] = mask;
        // SAFETY: the caller guarantees `width` floats at `query`. The indexing above checked `count < QUERIES`, and
        // `new` gave both matrices that many rows of scratch memory.
        unsafe {
            let (scaled, width) = (self.queries.row(self.count), self.keys.width);
            super::elementwise::map_rows!(isa, [query], scaled, width, |x| x * isa.splat(scale));
            self.accumulated.row(self.count).write_bytes(0, self.accumulated.stride);
        }
        self.count += 1;
    }

    /// A query's softmax state and its weighted sum of values, not yet divided by the softmax denominator.
    pub fn result(&self, query: usize) -> (SoftmaxState, *const f32) {
        (self.running[query], self.accumulated.row(query))
    }

    /// Attends to one tile of keys. `rows[i]` is the KV cache row for mask column `first + i`, or `None` to skip it.
    ///
    /// # Safety
    /// `rows` must have at most [`KEYS`] entries. Each given row must be readable in both caches, and every query's
    /// mask must have the columns `first..first + rows.len()`.
    pub unsafe fn attend(&mut self, first: usize, rows: &mut [Option<usize>]) {
        let isa = self.isa;
        // SAFETY: the caller guarantees the cache rows and mask columns. `new` sized the scratch matrices for `QUERIES`
        // queries and `KEYS` keys, with widths padded to two vectors as `transpose` and `Gemm` need.
        unsafe {
            self.drop_masked_keys(first, rows);
            let Some(last) = rows.iter().rposition(Option::is_some) else { return };
            let rows = &rows[..=last];
            let width = Self::padded(rows.len());

            // Columns past the last key get logits from stale data, which `softmax_tile` masks out.
            self.keys.widen(isa, rows, self.widened);
            transpose(isa, self.widened, width, self.keys.width, self.transposed_keys);
            Gemm { right: self.transposed_keys, depth: self.keys.width, width, sums: self.logits, accumulate: false }
                .compute(isa, self.count, |query| self.queries.row(query));
            self.softmax_tile(first, rows, width);

            self.values.widen(isa, rows, self.widened);
            let (right, sums) = (self.widened, self.accumulated);
            Gemm { right, depth: rows.len(), width: sums.stride, sums, accumulate: true }.compute(
                isa,
                self.count,
                |query| self.logits.row(query),
            );
        }
    }

    /// Sets to `None` the keys that every query masks: half of those in a causal prompt, and unused KV cache cells.
    ///
    /// # Safety
    /// Either no query has a mask, or each mask must be readable for the columns `first..first + rows.len()`.
    unsafe fn drop_masked_keys(&self, first: usize, rows: &mut [Option<usize>]) {
        if self.masks[0].row.is_null() {
            return;
        }
        let isa = self.isa;
        vectorized!(isa, {
            let (mut seen, mut previous) = ([0; KEYS], null());
            for mask in &self.masks[..self.count] {
                if std::mem::replace(&mut previous, mask.row) != mask.row {
                    // SAFETY: the first query has a mask, so the caller guarantees these columns of every mask.
                    let mask = unsafe { std::slice::from_raw_parts(mask.row.add(first), rows.len()) };
                    for (seen, &bias) in seen.iter_mut().zip(mask) {
                        *seen |= bias ^ MASKED;
                    }
                }
            }
            for (row, seen) in rows.iter_mut().zip(seen) {
                *row = row.filter(|_| seen != 0);
            }
        });
    }

    /// Turns the tile's logits into softmax weights in place. If a query's maximum grows, rescales what it has
    /// accumulated.
    ///
    /// # Safety
    /// `width` must be `rows.len()` rounded up to two vectors, and at most `KEYS`. Each non-null mask must be readable
    /// for the columns `first..first + rows.len()`.
    unsafe fn softmax_tile(&mut self, first: usize, rows: &[Option<usize>], width: usize) {
        let (isa, soft_cap) = (self.isa, self.soft_cap);
        let mut present = [f32::NEG_INFINITY; KEYS];
        for (present, row) in present.iter_mut().zip(rows) {
            *present = if row.is_some() { 0.0 } else { f32::NEG_INFINITY };
        }
        let mut short_mask = [0; KEYS];
        // SAFETY: `logits`, `present` and `short_mask` have `KEYS` columns, which covers `width`. A mask is read
        // directly only if it has all `width` columns. `new` gave the matrices a row for each query.
        unsafe {
            vectorized!(isa, {
                let masked = isa.splat(f32::NEG_INFINITY);
                for query in 0..self.count {
                    let (logits, mask, running) = (self.logits.row(query), self.masks[query], &mut self.running[query]);
                    let biases = if mask.row.is_null() {
                        short_mask.as_ptr()
                    } else if rows.len() < width {
                        std::ptr::copy_nonoverlapping(mask.row.add(first), short_mask.as_mut_ptr(), rows.len());
                        short_mask.as_ptr()
                    } else {
                        mask.row.add(first)
                    };

                    let mut max = isa.splat(running.max);
                    for vector in 0..width / S::LANES {
                        let at = vector * S::LANES;
                        let mut logit = isa.load(logits.add(at));
                        if soft_cap != 0.0 {
                            logit = tanh(isa, logit) * isa.splat(soft_cap);
                        }
                        let bias = isa.load_f16(biases.add(at)) + isa.load(present.as_ptr().add(at));
                        let logit = bias.mul_add(isa.splat(mask.slope), logit).unless_equal(bias, masked);
                        logit.store(logits.add(at));
                        max = max.max(logit);
                    }
                    let max = max.largest();
                    if max > running.max {
                        let (shrink, accumulated) =
                            (exp(isa, isa.splat(running.max - max)), self.accumulated.row(query));
                        map(
                            isa,
                            [accumulated],
                            accumulated,
                            self.accumulated.stride,
                            #[inline(always)]
                            |[x]| x * shrink,
                        );
                        *running = SoftmaxState { max, sum: running.sum * shrink.largest() };
                    }

                    // While all keys are masked the maximum is -∞. A finite substitute gives weights of 0, not NaN.
                    let (max, mut sum) = (isa.splat(max.max(f32::MIN)), isa.splat(0.0));
                    for vector in 0..width / S::LANES {
                        let weight = exp(isa, isa.load(logits.add(vector * S::LANES)) - max);
                        weight.store(logits.add(vector * S::LANES));
                        sum = sum + weight;
                    }
                    running.sum += sum.sum();
                }
            });
        }
    }
}

/// Merges one query's partial results from several ranges of keys, and writes the normalized output. `sink` is the
/// attention sink's logit, or minus infinity for none.
///
/// # Safety
/// `out` must be writable for `width` floats. Each part must be readable for as many, and not overlap `out`.
pub unsafe fn finish<S: Isa>(
    isa: S,
    parts: impl Iterator<Item = (SoftmaxState, *const f32)> + Clone,
    sink: f32,
    out: *mut f32,
    width: usize,
) {
    let max = parts.clone().fold(sink.max(f32::MIN), |max, (running, _)| max.max(running.max));
    let weight = |logit: f32| if logit == max { 1.0 } else { (logit - max).exp() };
    let sum = parts.clone().fold(weight(sink), |sum, (running, _)| sum + running.sum * weight(running.max));
    // SAFETY: the caller guarantees `width` floats at `out` and at each part, and that they do not overlap.
    unsafe {
        out.write_bytes(0, width);
        for (running, accumulated) in parts.filter(|_| sum != 0.0) {
            let factor = weight(running.max) / sum;
            super::elementwise::map_rows!(isa, [accumulated, out], out, width, |x, sum| x
                .mul_add(isa.splat(factor), sum));
        }
    }
}
