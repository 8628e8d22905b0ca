//! Unpacks ggml's quantized block formats into vectors, for all rows of a row group at once.
//!
//! A sub-block is 32 weights. K-quant blocks have eight, and the other formats have one.

mod k_quants;
mod short_blocks;

pub use k_quants::{Q4K, Q5K, Q6K};
pub use short_blocks::{Iq4Nl, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0};

use super::activations::Encoding;
use super::scales::Scales;
use super::sources::Source;
use super::units::Unit;
use crate::isa::{Ints, Isa};

/// A callback that receives each unpacked unit, with `[sub-block, part]` as its position in the block.
pub trait Emit<U>: FnMut([usize; 2], U) {}

impl<U, F: FnMut([usize; 2], U)> Emit<U> for F {}

/// The accumulator type for the dot products with one block of weights.
pub type Dot<S, F> = <<F as Format>::Unit<S> as Unit<S, <F as Format>::ActivationBlock>>::Dot;

/// A quantized weight type: its block layout, and how the matmul kernels unpack it.
pub trait Format: 'static {
    /// A block of 32 quantized activations, in the [`ENCODING`](Self::ENCODING).
    type ActivationBlock;
    type Unit<S: Isa>: Unit<S, Self::ActivationBlock>;
    type Scales<S: Isa>: Scales<S, Self::ActivationBlock, Dot = Dot<S, Self>>;

    const ENCODING: Encoding;
    /// Bytes in a block.
    const BYTES: usize;
    /// Sub-blocks of 32 weights in a block.
    const SUB_BLOCKS: usize;

    /// Passes each unit of a block's quants to `emit`, in any order, and returns the block's scales.
    ///
    /// # Safety
    /// `block` must be readable for [`BYTES`](Self::BYTES) bytes in every row of its group.
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, emit: impl Emit<Self::Unit<S>>) -> Self::Scales<S>;
}

/// Shifts right by `shift` bits, and keeps the bits of `mask` in each byte.
#[inline(always)]
fn bits<S: Isa>(isa: S, words: S::Ints, shift: u32, mask: u8) -> S::Ints {
    words.shift_right(shift) & isa.splat_word(u32::from_ne_bytes([mask; 4]))
}

/// The low (`nibble` = 0) or high (1) nibble of each byte.
#[inline(always)]
fn nibbles<S: Isa, const W: usize>(isa: S, mut packed: [S::Ints; W], nibble: usize) -> [S::Ints; W] {
    for word in 0..W {
        packed[word] = bits(isa, packed[word], 4 * nibble as u32, 15);
    }
    packed
}
