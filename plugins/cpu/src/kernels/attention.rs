//! Attention of some queries to a tile of keys at a time, with a running soft max.
//!
//! The queries of all heads that share a key head go through together, so the cache is read and widened once for them.

use super::convert::Decode;
use super::math::{exp, map, tanh};
use super::matmul::float::{Matrix, Product, transpose};
use super::{LINE, vectorized};
use crate::isa::{Floats, Isa};
use std::ptr::null;

/// Keys in a tile, and the most queries. With heads 64 wide, each of the tile's matrices is 16 KiB.
pub const KEYS: usize = 64;
pub const QUERIES: usize = 64;

/// Minus infinity as F16.
const MASKED: u16 = 0xFC00;

/// The keys or the values of one head.
#[derive(Clone, Copy)]
pub struct Cache<S> {
    pub first: *const u8,
    pub stride: usize,
    pub width: usize,
    pub row_bytes: usize,
    pub decode: Decode<S>,
}

impl<S: Isa> Cache<S> {
    /// Widens some rows, with zeros for those that are `None`, and asks for the next tile's.
    unsafe fn widen(&self, isa: S, rows: &[Option<usize>], to: Matrix) {
        for (index, row) in rows.iter().enumerate() {
            // SAFETY: the caller's contract.
            unsafe {
                let Some(row) = row else {
                    to.row(index).write_bytes(0, self.width);
                    continue;
                };
                let from = self.first.add(row * self.stride);
                for line in 0..self.row_bytes.div_ceil(LINE) {
                    isa.prefetch_far(from.wrapping_add(KEYS * self.stride + line * LINE));
                }
                (self.decode)(isa, from, to.row(index), self.width);
            }
        }
    }
}

/// One query's row of the mask.
#[derive(Clone, Copy)]
pub struct Mask {
    /// F16. NULL masks nothing.
    pub row: *const u16,
    pub slope: f32,
}

/// The soft max of one query so far: its largest logit, and the sum of the weights relative to that.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Running {
    pub max: f32,
    pub sum: f32,
}

impl Running {
    pub const EMPTY: Self = Self { max: f32::NEG_INFINITY, sum: 0.0 };
}

/// Some queries, and what they have gathered so far.
pub struct Attention<S> {
    isa: S,
    keys: Cache<S>,
    values: Cache<S>,
    soft_cap: f32,
    count: usize,
    masks: [Mask; QUERIES],
    running: [Running; QUERIES],
    queries: Matrix,
    gathered: Matrix,
    /// The tile's keys, and later its values.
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
    /// The scratch memory holds [`scratch_len`](Self::scratch_len) floats for as long as this is used.
    pub unsafe fn new(isa: S, keys: Cache<S>, values: Cache<S>, soft_cap: f32, mut scratch: *mut f32) -> Self {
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
            running: [Running::EMPTY; QUERIES],
            queries: matrix(QUERIES, key_width),
            gathered: matrix(QUERIES, value_width),
            widened: matrix(KEYS, key_width.max(value_width)),
            transposed_keys: matrix(key_width, KEYS),
            logits: matrix(QUERIES, KEYS),
        }
    }

    /// Adds one of at most [`QUERIES`].
    ///
    /// # Safety
    /// The query is as wide as a key, and the mask's row is valid for every key that is attended to.
    pub unsafe fn push(&mut self, query: *const f32, scale: f32, mask: Mask) {
        let (isa, scale) = (self.isa, if self.soft_cap == 0.0 { scale } else { scale / self.soft_cap });
        self.masks[self.count] = mask;
        // SAFETY: the caller's contract, and that of `new`.
        unsafe {
            let (scaled, width) = (self.queries.row(self.count), self.keys.width);
            super::elementwise::map_rows!(isa, [query], scaled, width, |x| x * isa.splat(scale));
            self.gathered.row(self.count).write_bytes(0, self.gathered.stride);
        }
        self.count += 1;
    }

    /// A query's soft max, and its weighted sum of values, not yet divided.
    pub fn result(&self, query: usize) -> (Running, *const f32) {
        (self.running[query], self.gathered.row(query))
    }

    /// Attends to the keys of at most [`KEYS`] columns of the mask, from `first` on. `None` is masked.
    ///
    /// # Safety
    /// The caches have these rows.
    pub unsafe fn attend(&mut self, first: usize, rows: &mut [Option<usize>]) {
        let isa = self.isa;
        // SAFETY: the caller's contract, and that of `new`.
        unsafe {
            self.drop_unseen(first, rows);
            let Some(last) = rows.iter().rposition(Option::is_some) else { return };
            let rows = &rows[..=last];
            let width = Self::padded(rows.len());

            // The columns past the last key hold stale numbers, which `weigh` masks.
            self.keys.widen(isa, rows, self.widened);
            transpose(isa, self.widened, width, self.keys.width, self.transposed_keys);
            Product {
                right: self.transposed_keys,
                depth: self.keys.width,
                width,
                sums: self.logits,
                accumulate: false,
            }
            .compute(isa, self.count, |query| self.queries.row(query));
            self.weigh(first, rows, width);

            self.values.widen(isa, rows, self.widened);
            let (right, sums) = (self.widened, self.gathered);
            Product { right, depth: rows.len(), width: sums.stride, sums, accumulate: true }.compute(
                isa,
                self.count,
                |query| self.logits.row(query),
            );
        }
    }

    /// Drops the keys that every query masks: half of a prompt's, and the unused cells of the cache.
    unsafe fn drop_unseen(&self, first: usize, rows: &mut [Option<usize>]) {
        if self.masks[0].row.is_null() {
            return;
        }
        let isa = self.isa;
        vectorized!(isa, {
            let (mut seen, mut previous) = ([0; KEYS], null());
            for mask in &self.masks[..self.count] {
                if std::mem::replace(&mut previous, mask.row) != mask.row {
                    // SAFETY: the contract of `push`.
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

    /// Turns the tile's logits into weights, and shrinks what was gathered under a smaller maximum.
    unsafe fn weigh(&mut self, first: usize, rows: &[Option<usize>], width: usize) {
        let (isa, soft_cap) = (self.isa, self.soft_cap);
        let mut present = [f32::NEG_INFINITY; KEYS];
        for (present, row) in present.iter_mut().zip(rows) {
            *present = if row.is_some() { 0.0 } else { f32::NEG_INFINITY };
        }
        let mut short_mask = [0; KEYS];
        // SAFETY: the contracts of `new` and `push`.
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
                        let (shrink, gathered) = (exp(isa, isa.splat(running.max - max)), self.gathered.row(query));
                        map(
                            isa,
                            [gathered],
                            gathered,
                            self.gathered.stride,
                            #[inline(always)]
                            |[x]| x * shrink,
                        );
                        *running = Running { max, sum: running.sum * shrink.largest() };
                    }

                    // While every key is masked, any finite maximum gives weights of 0.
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

/// Joins one query's results over several ranges of keys, with a sink or minus infinity, into its output.
///
/// # Safety
/// Every pointer is valid for `width` values.
pub unsafe fn finish<S: Isa>(
    isa: S,
    parts: impl Iterator<Item = (Running, *const f32)> + Clone,
    sink: f32,
    out: *mut f32,
    width: usize,
) {
    let max = parts.clone().fold(sink.max(f32::MIN), |max, (running, _)| max.max(running.max));
    let weight = |logit: f32| if logit == max { 1.0 } else { (logit - max).exp() };
    let sum = parts.clone().fold(weight(sink), |sum, (running, _)| sum + running.sum * weight(running.max));
    // SAFETY: the caller's contract.
    unsafe {
        out.write_bytes(0, width);
        for (running, gathered) in parts.filter(|_| sum != 0.0) {
            let factor = weight(running.max) / sum;
            super::elementwise::map_rows!(isa, [gathered, out], out, width, |x, sum| x.mul_add(isa.splat(factor), sum));
        }
    }
}
