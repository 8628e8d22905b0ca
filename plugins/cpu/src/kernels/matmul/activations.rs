//! Quantizes activations to 8 bits, in blocks of 32.
//!
//! K-quant weights, whose blocks hold 256, use these blocks too. One scale for 256 activations would save 5% of the
//! arithmetic, but an outlier would then cost precision in eight times as many values.

use crate::isa::{Floats, Isa};
use crate::kernels::{CACHE_LINE, vectorized};

pub const BLOCK_LEN: usize = 32;

/// The block format of quantized activations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// [`ByteBlock`]s.
    Bytes,
    /// [`GuardedBlock`]s.
    Guarded,
}

trait Block: Sized {
    /// Candidates for the magnitude that maps to 127. `near` is from the block's first half, and `far` from 16 elements
    /// later. The caller takes the maximum over all lanes.
    fn magnitude<S: Isa>(isa: S, near: S::Floats, far: S::Floats) -> S::Floats;

    /// Builds a block from its quants, the sums of adjacent pairs of quants, and the quantization step.
    fn new(quants: [i8; BLOCK_LEN], pairs: [i16; 16], step: f32) -> Self;
}

/// 32 quantized activations, for weights of up to 6 bits.
#[repr(C)]
pub struct ByteBlock {
    pub words: [u32; 8],
    /// Corrects for Q6_K's bias of 32. For each 16 quants, two `i16`: -32 times the sum of the quants that accumulate
    /// in the low half of a lane, and the same for the high half.
    pub half_offsets: [u32; 2],
    pub scale: f32,
    /// -8 times the sum of the dequantized activations, which corrects for weights stored with a bias of 8.
    pub offset: f32,
}

impl Block for ByteBlock {
    #[inline(always)]
    fn magnitude<S: Isa>(_: S, near: S::Floats, far: S::Floats) -> S::Floats {
        near.abs().larger_magnitude(far.abs())
    }

    #[inline(always)]
    fn new(quants: [i8; BLOCK_LEN], pairs: [i16; 16], step: f32) -> Self {
        let (mut half_offsets, mut total) = ([0i16; 4], 0);
        for lane in 0..4 {
            let first = lane / 2 * 8 + lane % 2;
            let sum = pairs[first] + pairs[first + 2] + pairs[first + 4] + pairs[first + 6];
            half_offsets[lane] = sum.wrapping_mul(-32);
            total += sum;
        }
        let offset = -8.0 * step * f32::from(total);
        Self { words: bytemuck::cast(quants), scale: step, offset, half_offsets: bytemuck::cast(half_offsets) }
    }
}

/// 32 quantized activations for 8-bit weights, with a step just coarse enough that the `i16` sums cannot overflow.
///
/// The sum of an adjacent pair of quants is at most 128 in magnitude. The magnitudes of a pair and of the pair 16
/// elements later add up to at most 255. This costs normally distributed values half a bit of precision, and a block
/// with an outlier almost none.
#[repr(C)]
pub struct GuardedBlock {
    pub words: [u32; 8],
    /// Corrects for weights stored with a bias of 128. Each `i16` is -128 times the sum of a pair of quants and the
    /// pair 16 elements later.
    pub offsets: [u32; 4],
    pub scale: f32,
}

impl Block for GuardedBlock {
    #[inline(always)]
    fn magnitude<S: Isa>(isa: S, near: S::Floats, far: S::Floats) -> S::Floats {
        // The limits are 127 and 253, not 128 and 255, because rounding adds up to half a step to each value.
        let two = ByteBlock::magnitude(isa, near + near.swap_pairs(), far + far.swap_pairs());
        let magnitudes = near.abs() + far.abs();
        let four = (magnitudes + magnitudes.swap_pairs()) * isa.splat(127.0 / 253.0);
        ByteBlock::magnitude(isa, near, far).larger_magnitude(two).larger_magnitude(four)
    }

    #[inline(always)]
    fn new(quants: [i8; BLOCK_LEN], pairs: [i16; 16], step: f32) -> Self {
        let mut offsets = [0i16; 8];
        for pair in 0..8 {
            offsets[pair] = (pairs[pair] + pairs[pair + 8]).wrapping_mul(-128);
        }
        Self { words: bytemuck::cast(quants), offsets: bytemuck::cast(offsets), scale: step }
    }
}

impl Encoding {
    /// The bytes between quantized rows of `len` activations. It is an odd number of cache lines, so that rows do not
    /// map to the same cache sets.
    pub fn row_stride(self, len: usize) -> usize {
        let block = match self {
            Self::Bytes => size_of::<ByteBlock>(),
            Self::Guarded => size_of::<GuardedBlock>(),
        };
        ((len / BLOCK_LEN * block).div_ceil(CACHE_LINE) | 1) * CACHE_LINE
    }

    /// Quantizes a row of activations.
    ///
    /// # Safety
    /// `to` must be aligned to a cache line, writable for `self.row_stride(row.len())` bytes, and not overlap `row`.
    pub unsafe fn encode<S: Isa>(self, isa: S, row: &[f32], to: *mut u8) {
        // SAFETY: the caller guarantees `row_stride` aligned bytes, which hold the row's blocks in this encoding.
        unsafe {
            match self {
                Self::Bytes => encode::<S, ByteBlock>(isa, row, to.cast()),
                Self::Guarded => encode::<S, GuardedBlock>(isa, row, to.cast()),
            }
        }
    }
}

/// # Safety
/// `to` must be aligned, and writable for `row.len() / BLOCK_LEN` blocks.
unsafe fn encode<S: Isa, B: Block>(isa: S, row: &[f32], to: *mut B) {
    /// Scales are computed for this many blocks at once, so that their divisions overlap in the pipeline.
    const BATCH: usize = 8;
    vectorized!(isa, {
        for (batch, blocks) in row.as_chunks::<BLOCK_LEN>().0.chunks(BATCH).enumerate() {
            let (mut magnitudes, mut factors) = ([0.0; BATCH], [0.0; BATCH]);
            for block in 0..blocks.len() {
                let (values, mut magnitude) = (blocks[block].as_ptr(), isa.splat(0.0));
                isa.prefetch(values.wrapping_add(2 * BATCH * BLOCK_LEN).cast());
                isa.prefetch(values.wrapping_add(2 * BATCH * BLOCK_LEN + 16).cast());
                for vector in 0..16 / S::LANES {
                    let at = vector * S::LANES;
                    // SAFETY: `at + S::LANES` is at most 16, so both loads lie within the block's 32 floats.
                    let (near, far) = unsafe { (isa.load(values.add(at)), isa.load(values.add(at + 16))) };
                    magnitude = magnitude.larger_magnitude(B::magnitude(isa, near, far));
                }
                magnitudes[block] = magnitude.largest_magnitude();
            }
            for block in 0..BATCH {
                // For a smaller magnitude the factor would overflow. A NaN still propagates through the block's scale.
                factors[block] = if magnitudes[block] > 1e-36 { 127.0 / magnitudes[block] } else { 0.0 };
            }
            for block in 0..blocks.len() {
                let (quants, pairs) = isa.round_block(&blocks[block], factors[block]);
                // SAFETY: the index is that of a whole block of `row`, for each of which the caller guarantees room.
                unsafe {
                    to.add(batch * BATCH + block).write(B::new(quants, pairs, magnitudes[block] * (1.0 / 127.0)))
                };
            }
        }
    });
}
