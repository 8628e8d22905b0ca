//! Quantizes activations to 8 bits, in blocks of 32.
//!
//! K-quant weights, whose blocks hold 256, use these blocks too. One scale for 256 activations would save 3% of the
//! arithmetic, but an outlier would then cost precision in eight times as many values.

use crate::isa::{Floats, Isa};
use crate::kernels::{CACHE_LINE, vectorized};

pub const BLOCK_LEN: usize = 32;
/// The words that hold a block's quants.
pub const BLOCK_WORDS: usize = BLOCK_LEN / 4;

/// The block format of quantized activations: 32 signed bytes, the quantization step as F32, and up to four words of
/// [`Corrections`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    /// The parts of a block that the weights scale separately: 1 or 2.
    pub parts: usize,
    /// Among how many accumulators each part's words are dealt out in turn. Each has its own correction.
    pub chains: usize,
    pub corrections: Corrections,
    /// Whether the step is made just coarse enough that 8-bit weights cannot overflow `i16` sums.
    ///
    /// The sum of an adjacent pair of quants is then at most 128 in magnitude. The magnitudes of a pair and of the pair
    /// 16 elements later add up to at most 255. This costs normally distributed values half a bit of precision, and a
    /// block with an outlier almost none.
    pub is_guarded: bool,
}

/// Sums of activations times a constant, which account for the weights' bias or minimum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Corrections {
    /// The sum of the dequantized activations, as F32.
    Floats(i16),
    /// The sum of the quants, as `i32`.
    Words(i16),
    /// Two `i16`: the sum of the quants in the low halves of the words, and that of the high halves.
    #[cfg(target_arch = "x86_64")]
    Halves(i16),
}

/// One block of quantized activations. Only its [`Encoding`] says how many corrections it has.
#[derive(Clone, Copy)]
pub struct Block<'a>(&'a [u32]);

impl Block<'_> {
    /// # Safety
    /// `start` must point to an aligned block in `encoding`, which nothing writes while the result is in use.
    #[inline(always)]
    pub unsafe fn at(start: *const u8, encoding: Encoding) -> Self {
        // SAFETY: the caller guarantees a whole, aligned and unchanging block.
        Self(unsafe { std::slice::from_raw_parts(start.cast(), encoding.block_bytes() / 4) })
    }

    #[inline(always)]
    pub fn word(self, word: usize) -> u32 {
        self.0[word]
    }

    #[inline(always)]
    pub fn step(self) -> f32 {
        f32::from_bits(self.0[BLOCK_WORDS])
    }

    #[inline(always)]
    pub fn correction(self, index: usize) -> u32 {
        self.0[BLOCK_WORDS + 1 + index]
    }
}

impl Encoding {
    #[inline(always)]
    pub const fn block_bytes(self) -> usize {
        4 * (BLOCK_WORDS + 1 + self.parts * self.chains)
    }

    /// A number that differs between any two encodings.
    pub fn id(self) -> usize {
        let (kind, times) = match self.corrections {
            Corrections::Floats(times) => (0, times),
            Corrections::Words(times) => (1, times),
            #[cfg(target_arch = "x86_64")]
            Corrections::Halves(times) => (2, times),
        };
        let small = [self.parts, self.chains, self.is_guarded.into(), kind];
        small.into_iter().fold(times.cast_unsigned().into(), |id, field| id << 4 | field)
    }

    /// The bytes between quantized rows of `len` activations. It is an odd number of cache lines, so that rows do not
    /// map to the same cache sets.
    pub fn row_stride(self, len: usize) -> usize {
        ((len / BLOCK_LEN * self.block_bytes()).div_ceil(CACHE_LINE) | 1) * CACHE_LINE
    }

    /// Quantizes a row of activations.
    ///
    /// # Safety
    /// `to` must be aligned to a cache line, writable for `self.row_stride(row.len())` bytes, and not overlap `row`.
    pub unsafe fn encode<S: Isa>(self, isa: S, row: &[f32], to: *mut u8) {
        let encode = match (self.parts, self.chains, self.is_guarded) {
            (1, 1, false) => encode::<S, 1, 1, false>,
            (2, 1, false) => encode::<S, 2, 1, false>,
            (2, 2, false) => encode::<S, 2, 2, false>,
            (1, 4, false) => encode::<S, 1, 4, false>,
            (1, 4, true) => encode::<S, 1, 4, true>,
            _ => unreachable!("no weight type needs {self:?}"),
        };
        // SAFETY: the caller guarantees `row_stride` aligned bytes, which hold the row's blocks in this encoding.
        unsafe { encode(isa, self.corrections, row, to.cast()) }
    }
}

/// Candidates for the magnitude that maps to 127. `near` is from a block's first half, and `far` from 16 elements later.
#[inline(always)]
fn magnitudes<S: Isa>(isa: S, near: S::Floats, far: S::Floats, is_guarded: bool) -> S::Floats {
    let one = near.abs().larger_magnitude(far.abs());
    if !is_guarded {
        return one;
    }
    // The limits are 127 and 253, not 128 and 255, because rounding adds up to half a step to each value.
    let two = (near + near.swap_pairs()).abs().larger_magnitude((far + far.swap_pairs()).abs());
    let both = near.abs() + far.abs();
    one.larger_magnitude(two).larger_magnitude((both + both.swap_pairs()) * isa.splat(127.0 / 253.0))
}

impl Corrections {
    /// One correction, from the sums of the quants in the low and in the high halves of its words.
    #[inline(always)]
    fn of(self, [low, high]: [i16; 2], step: f32) -> u32 {
        match self {
            Self::Floats(times) => (f32::from(times) * step * f32::from(low + high)).to_bits(),
            Self::Words(times) => (i32::from(times) * i32::from(low + high)) as u32,
            #[cfg(target_arch = "x86_64")]
            Self::Halves(times) => bytemuck::cast([low.wrapping_mul(times), high.wrapping_mul(times)]),
        }
    }
}

/// # Safety
/// `to` must be aligned, and writable for `row.len() / BLOCK_LEN` blocks with `PARTS * CHAINS` corrections.
unsafe fn encode<S: Isa, const PARTS: usize, const CHAINS: usize, const IS_GUARDED: bool>(
    isa: S,
    corrections: Corrections,
    row: &[f32],
    mut to: *mut u32,
) {
    /// Steps are computed for this many blocks at once, so that their divisions overlap in the pipeline.
    const BATCH: usize = 8;
    vectorized!(isa, {
        for blocks in row.as_chunks::<BLOCK_LEN>().0.chunks(BATCH) {
            let (mut largest, mut factors) = ([0.0; BATCH], [0.0; BATCH]);
            for block in 0..blocks.len() {
                let (values, mut magnitude) = (blocks[block].as_ptr(), isa.splat(0.0));
                isa.prefetch(values.wrapping_add(2 * BATCH * BLOCK_LEN).cast());
                isa.prefetch(values.wrapping_add(2 * BATCH * BLOCK_LEN + 16).cast());
                for vector in 0..16 / S::LANES {
                    let at = vector * S::LANES;
                    // SAFETY: `at + S::LANES` is at most 16, so both loads lie within the block's 32 floats.
                    let (near, far) = unsafe { (isa.load(values.add(at)), isa.load(values.add(at + 16))) };
                    magnitude = magnitude.larger_magnitude(magnitudes(isa, near, far, IS_GUARDED));
                }
                largest[block] = magnitude.largest_magnitude();
            }
            for block in 0..BATCH {
                // For a smaller magnitude the factor would overflow. A NaN still propagates through the block's step.
                factors[block] = if largest[block] > 1e-36 { 127.0 / largest[block] } else { 0.0 };
            }
            for block in 0..blocks.len() {
                let (quants, pairs) = isa.round_block(&blocks[block], factors[block]);
                let (step, mut sums) = (largest[block] * (1.0 / 127.0), [[[0i16; 2]; CHAINS]; PARTS]);
                for pair in 0..16 {
                    sums[pair * PARTS / 16][pair / 2 % CHAINS][pair % 2] += pairs[pair];
                }
                // SAFETY: `to` advances by one block for each whole block of `row`, for which the caller guarantees room.
                unsafe {
                    to.cast::<[i8; BLOCK_LEN]>().write(quants);
                    to.add(BLOCK_WORDS).write(step.to_bits());
                    for index in 0..PARTS * CHAINS {
                        to.add(BLOCK_WORDS + 1 + index)
                            .write(corrections.of(sums[index / CHAINS][index % CHAINS], step));
                    }
                    to = to.add(BLOCK_WORDS + 1 + PARTS * CHAINS);
                }
            }
        }
    });
}
