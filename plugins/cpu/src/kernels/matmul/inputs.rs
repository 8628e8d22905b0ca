//! Inputs rounded to 8 bits, in blocks of 32.
//!
//! Weights in longer blocks meet these too. One scale for 256 inputs would save a twentieth of the arithmetic, but an
//! outlier would then coarsen eight times as many values.

use crate::isa::{Floats, Isa};
use crate::kernels::{LINE, vectorized};

pub const BLOCK_LEN: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// [`ByteBlock`]s.
    Bytes,
    /// [`GuardedBlock`]s.
    Guarded,
}

trait Block: Sized {
    /// What is to become 127 steps, by these values and those 16 places on. Its lanes are compared later.
    fn size<S: Isa>(isa: S, near: S::Floats, far: S::Floats) -> S::Floats;

    /// From the rounded values, the sums of each two, and the size of one step.
    fn new(quants: [i8; BLOCK_LEN], pairs: [i16; 16], step: f32) -> Self;
}

/// For weights of up to 6 bits.
#[repr(C)]
pub struct ByteBlock {
    pub words: [u32; 8],
    /// For each 16 values, -32 times the sums of those that meet in the low and in the high `i16` of a lane.
    pub half_offsets: [u32; 2],
    pub scale: f32,
    /// -8 times the sum of the values: what weights that are stored 8 too high need added.
    pub offset: f32,
}

impl Block for ByteBlock {
    #[inline(always)]
    fn size<S: Isa>(_: S, near: S::Floats, far: S::Floats) -> S::Floats {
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

/// For weights of 8 bits, with a step just so large that their products can be summed in an `i16`.
///
/// The sum of a pair is at most 128 in magnitude. The magnitudes of a pair and of the one 16 places on add up to at
/// most 255. Bell-shaped values lose half a bit by that, and a block with an outlier next to nothing.
#[repr(C)]
pub struct GuardedBlock {
    pub words: [u32; 8],
    /// -128 times the sums of those four values: what weights that are stored 128 too high need added.
    pub offsets: [u32; 4],
    pub scale: f32,
}

impl Block for GuardedBlock {
    #[inline(always)]
    fn size<S: Isa>(isa: S, near: S::Floats, far: S::Floats) -> S::Floats {
        // Rounding adds up to half a step to each value.
        let two = ByteBlock::size(isa, near + near.swap_pairs(), far + far.swap_pairs());
        let magnitudes = near.abs() + far.abs();
        let four = (magnitudes + magnitudes.swap_pairs()) * isa.splat(127.0 / 253.0);
        ByteBlock::size(isa, near, far).larger_magnitude(two).larger_magnitude(four)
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
    /// Bytes from one row to the next: an odd number of lines, so that rows do not compete for the same cache sets.
    pub fn row_stride(self, len: usize) -> usize {
        let block = match self {
            Self::Bytes => size_of::<ByteBlock>(),
            Self::Guarded => size_of::<GuardedBlock>(),
        };
        ((len / BLOCK_LEN * block).div_ceil(LINE) | 1) * LINE
    }

    /// # Safety
    /// `to` is aligned to a line, and valid for this encoding of the row.
    pub unsafe fn encode<S: Isa>(self, isa: S, row: &[f32], to: *mut u8) {
        // SAFETY: the caller's contract.
        unsafe {
            match self {
                Self::Bytes => encode::<S, ByteBlock>(isa, row, to.cast()),
                Self::Guarded => encode::<S, GuardedBlock>(isa, row, to.cast()),
            }
        }
    }
}

unsafe fn encode<S: Isa, B: Block>(isa: S, row: &[f32], to: *mut B) {
    /// Blocks are measured several at a time, so that the divisions of one do not wait for those of the last.
    const RUN: usize = 8;
    vectorized!(isa, {
        for (run, blocks) in row.as_chunks::<BLOCK_LEN>().0.chunks(RUN).enumerate() {
            let (mut sizes, mut factors) = ([0.0; RUN], [0.0; RUN]);
            for block in 0..blocks.len() {
                let (values, mut size) = (blocks[block].as_ptr(), isa.splat(0.0));
                isa.prefetch(values.wrapping_add(2 * RUN * BLOCK_LEN).cast());
                isa.prefetch(values.wrapping_add(2 * RUN * BLOCK_LEN + 16).cast());
                for vector in 0..16 / S::LANES {
                    let at = vector * S::LANES;
                    // SAFETY: both lie within the block.
                    let (near, far) = unsafe { (isa.load(values.add(at)), isa.load(values.add(at + 16))) };
                    size = size.larger_magnitude(B::size(isa, near, far));
                }
                sizes[block] = size.largest_magnitude();
            }
            for block in 0..RUN {
                // Below this the factor would be infinite. A NaN lives on in the step.
                factors[block] = if sizes[block] > 1e-36 { 127.0 / sizes[block] } else { 0.0 };
            }
            for block in 0..blocks.len() {
                let (quants, pairs) = isa.round_block(&blocks[block], factors[block]);
                // SAFETY: the caller's contract.
                unsafe { to.add(run * RUN + block).write(B::new(quants, pairs, sizes[block] * (1.0 / 127.0))) };
            }
        }
    });
}
