//! The formats in which each nibble indexes a table of 16 unevenly spaced values.

use super::bits::{byte, fields_in_bytes, look_up, minus_32, nibbles, nibbles_in_order, splat_byte};
use super::short_blocks::{four_bits, loose_scale, short_format};
use super::{Blocks, Entries, Factors, Format, Layout, LooseScale, Quants, Scales, Shape, each_word, vectors};
use crate::isa::{Floats, Ints, Isa};

const IQ4_VALUES: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// Twice the values of a 4-bit float with two bits of exponent.
const FP4_VALUES: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// The values of the 32 nibbles in the four words from `first` on.
#[inline(always)]
fn values<S: Isa, F: Format>(blocks: Blocks<'_, S>, first: usize, table: [i8; 16]) -> Quants<S> {
    let indices = four_bits(blocks, first);
    each_word!(word => look_up(blocks.isa, indices[word], table, F::SHAPE.bias))
}

short_format! {
    Iq4Nl: F16First, 4 words, Shape::centred(-128, 127, Factors::None), loose_scale,
    blocks => values::<S, Self>(blocks, 0, IQ4_VALUES)
}

short_format! {
    MxFp4: ExponentFirst, 4 words, Shape::centred(-12, 12, Factors::None), loose_scale,
    blocks => values::<S, Self>(blocks, 0, FP4_VALUES)
}

/// An F16 scale, the high two bits of each sub-block's factor, the factors' nibbles, and each sub-block's nibbles.
pub struct Iq4Xs;

impl Format for Iq4Xs {
    const LAYOUT: Layout = Layout::long(LooseScale::None, 34);
    const SHAPE: Shape = Shape::centred(-128, 127, Factors::Signed);

    #[inline(always)]
    fn scales<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
        let (isa, first, low) = (blocks.isa, blocks.word(0), nibbles_in_order(blocks.isa, blocks.word(1)));
        let factors = vectors!(word in [0, 1] => {
            minus_32(isa, low[word] | fields_in_bytes(isa, first, 16 + 8 * word, 2).shift_left(4))
        });
        Scales::new(isa, first.f16_to_floats(), factors)
    }

    #[inline(always)]
    fn quants<S: Isa>(blocks: Blocks<'_, S>, sub: usize, _: Entries<'_, S>) -> Quants<S> {
        values::<S, Self>(blocks, 2 + 4 * sub, IQ4_VALUES)
    }
}

/// 64 weights: an unsigned E4M3 factor for each 16, and then two words of nibbles for each 16, the low ones first.
pub struct NvFp4;

impl Format for NvFp4 {
    const LAYOUT: Layout = Layout { sub_blocks: 2, words: 9, loose_scale: LooseScale::None };
    const SHAPE: Shape = Shape::centred(-12, 12, Factors::Floats).in_two_parts();
    const PERIOD: usize = 2;

    #[inline(always)]
    fn scales<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
        let (isa, bytes) = (blocks.isa, blocks.word(0));
        // ggml ignores the sign bit, and reads 0x7F, which is NaN, as zero.
        let is_number = (bytes ^ splat_byte(isa, 0x7F)).min_bytes(splat_byte(isa, 1));
        let bytes = bytes
            & splat_byte(isa, 0x7F)
            & look_up(isa, is_number, [0, -1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], 0);
        // As an F16, the same bits have an exponent that is 8 lower. The table's values are doubled.
        let factors = vectors!(part in [0, 1, 2, 3] => {
            (byte(isa, bytes, part).shift_left(7).f16_to_floats() * isa.splat(128.0)).to_bits()
        });
        Scales::new(isa, isa.splat(1.0), factors)
    }

    #[inline(always)]
    fn quants<S: Isa>(blocks: Blocks<'_, S>, sub: usize, _: Entries<'_, S>) -> Quants<S> {
        each_word!(word => {
            let indices = nibbles(blocks.isa, blocks.word(1 + 4 * sub + word / 4 * 2 + word % 2), word / 2 % 2);
            look_up(blocks.isa, indices, FP4_VALUES, Self::SHAPE.bias)
        })
    }
}
