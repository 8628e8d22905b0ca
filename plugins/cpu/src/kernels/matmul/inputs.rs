//! Inputs rounded to 8 bits, in blocks of 32 with one scale each.

use crate::isa::Isa;
use crate::kernels::{LINE, vectorized};

pub const BLOCK_LEN: usize = 32;

/// The two ways to store the same rounded values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Bytes,
    Halves,
}

pub trait Block: Sized {
    const ENCODING: Encoding;

    /// From the values at even and at odd places, and the size of one step.
    fn new(quants: [i8; BLOCK_LEN], even: [i16; 16], odd: [i16; 16], step: f32) -> Self;
}

/// For weights of up to 6 bits.
#[repr(C)]
pub struct ByteBlock {
    pub words: [u32; 8],
    pub scale: f32,
    /// -8 times the sum of the values: what weights that are stored 8 too high need added.
    pub offset: f32,
    /// For each 16 values, -32 times the sums of those that meet in the low and in the high `i16` of a lane.
    pub half_offsets: [u32; 2],
}

impl Block for ByteBlock {
    const ENCODING: Encoding = Encoding::Bytes;

    #[inline(always)]
    fn new(quants: [i8; BLOCK_LEN], even: [i16; 16], odd: [i16; 16], step: f32) -> Self {
        let mut pairs = [0; 16];
        for pair in 0..16 {
            pairs[pair] = even[pair] + odd[pair];
        }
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

/// For weights of 8 bits, two of whose products with a byte do not fit an `i16`.
#[repr(C)]
pub struct HalfBlock {
    /// The values at even places, then those at odd places.
    pub words: [u32; 16],
    /// Divided by 256, since the weights come in the high byte.
    pub scale: f32,
}

impl Block for HalfBlock {
    const ENCODING: Encoding = Encoding::Halves;

    #[inline(always)]
    fn new(_: [i8; BLOCK_LEN], even: [i16; 16], odd: [i16; 16], step: f32) -> Self {
        Self { words: bytemuck::cast([even, odd]), scale: step / 256.0 }
    }
}

impl Encoding {
    /// Bytes from one row to the next: an odd number of lines, so that rows do not compete for the same cache sets.
    pub fn row_stride(self, len: usize) -> usize {
        let block = match self {
            Self::Bytes => size_of::<ByteBlock>(),
            Self::Halves => size_of::<HalfBlock>(),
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
                Self::Halves => encode::<S, HalfBlock>(isa, row, to.cast()),
            }
        }
    }
}

unsafe fn encode<S: Isa, B: Block>(isa: S, row: &[f32], to: *mut B) {
    vectorized!(isa, {
        for (index, values) in row.as_chunks().0.iter().enumerate() {
            let (quants, largest) = isa.round_block(values);
            let pairs: [i16; 16] = bytemuck::cast(quants);
            let (mut even, mut odd) = ([0; 16], [0; 16]);
            for pair in 0..16 {
                (even[pair], odd[pair]) = (pairs[pair] << 8 >> 8, pairs[pair] >> 8);
            }
            // SAFETY: the caller's contract.
            unsafe { to.add(index).write(B::new(quants, even, odd, largest / 127.0)) };
        }
    });
}
