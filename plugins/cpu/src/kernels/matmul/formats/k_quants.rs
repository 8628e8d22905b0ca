//! The K-quants, whose blocks hold 256 evenly spaced weights.

use super::bits::{bits, minus_32, nibbles, shift, splat_byte, two_f16};
use super::{Blocks, Entries, Factors, Format, Layout, LooseScale, Quants, Scales, Shape, each_word, vectors};
use crate::isa::{Ints, Isa};

/// The 2-bit quants of a sub-block, from the 16 words at `first`. Each half of them holds four sub-blocks, with one in
/// each pair of bits.
#[inline(always)]
fn two_bits<S: Isa>(blocks: Blocks<'_, S>, first: usize, sub: usize) -> Quants<S> {
    each_word!(word => bits(blocks.isa, blocks.word(first + sub / 4 * 8 + word), sub % 4 * 2, 3))
}

/// The 4-bit quants of a sub-block, from the 32 words at `first`. Each eight of them hold two sub-blocks.
#[inline(always)]
fn four_bits<S: Isa>(blocks: Blocks<'_, S>, first: usize, sub: usize) -> Quants<S> {
    each_word!(word => nibbles(blocks.isa, blocks.word(first + sub / 2 * 8 + word), sub % 2))
}

/// Adds bit `sub` of each byte of the eight words at `first` to `low`, as bit number `bit`.
#[inline(always)]
fn with_top_bit<S: Isa>(blocks: Blocks<'_, S>, low: Quants<S>, first: usize, sub: usize, bit: usize) -> Quants<S> {
    each_word!(word => low[word] | shift(blocks.word(first + word), sub, bit) & splat_byte(blocks.isa, 1 << bit))
}

/// A byte for each part, with its factor and its minimum as nibbles. Then the quants, and the two F16 scales.
pub struct Q2K;

impl Format for Q2K {
    const LAYOUT: Layout = Layout::long(LooseScale::None, 21);
    const SHAPE: Shape = Shape::with_mins(3, Factors::Unsigned).in_two_parts();
    const PERIOD: usize = 4;

    #[inline(always)]
    fn scales<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
        let (isa, [scale, min_scale]) = (blocks.isa, two_f16(blocks.word(20)));
        let factors = vectors!(word in [0, 1, 2, 3] => nibbles(isa, blocks.word(word), 0));
        let mins = vectors!(word in [0, 1, 2, 3] => nibbles(isa, blocks.word(word), 1));
        Scales::new(isa, scale, factors).with_mins(isa.splat(0.0) - min_scale, mins)
    }

    #[inline(always)]
    fn quants<S: Isa>(blocks: Blocks<'_, S>, sub: usize, _: Entries<'_, S>) -> Quants<S> {
        two_bits(blocks, 4, sub)
    }
}

/// The quants' third bits, their low two bits, a 6-bit factor for each part, and an F16 scale.
pub struct Q3K;

impl Format for Q3K {
    const LAYOUT: Layout = Layout::long(LooseScale::F16Last, 27);
    const SHAPE: Shape = Shape::centred(-4, 3, Factors::Signed).in_two_parts();
    const PERIOD: usize = 8;

    #[inline(always)]
    fn scales<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
        let isa = blocks.isa;
        let factors = vectors!(word in [0, 1, 2, 3] => {
            let high = bits(isa, blocks.word(26), 2 * word, 3).shift_left(4);
            minus_32(isa, nibbles(isa, blocks.word(24 + word % 2), word / 2) | high)
        });
        Scales::new(isa, blocks.scale, factors)
    }

    #[inline(always)]
    fn quants<S: Isa>(blocks: Blocks<'_, S>, sub: usize, _: Entries<'_, S>) -> Quants<S> {
        with_top_bit(blocks, two_bits(blocks, 8, sub), 0, sub, 2)
    }
}

/// Reads the first four words of a Q4_K or Q5_K block: two F16 scales, then a 6-bit factor and a 6-bit minimum for each
/// sub-block.
#[inline(always)]
fn six_bit_scales<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
    let (isa, [scale, min_scale]) = (blocks.isa, two_f16(blocks.word(0)));
    // Sub-blocks 4 to 7 have their low nibbles in the last word, and their top two bits above the values of 0 to 3.
    let [factors, mins] = vectors!(kind in [0, 1] => {
        let first = blocks.word(1 + kind);
        [bits(isa, first, 0, 63), nibbles(isa, blocks.word(3), kind) | bits(isa, first, 2, 48)]
    });
    Scales::new(isa, scale, factors).with_mins(isa.splat(0.0) - min_scale, mins)
}

/// The scales, and then the quants.
pub struct Q4K;

impl Format for Q4K {
    const LAYOUT: Layout = Layout::long(LooseScale::None, 36);
    const SHAPE: Shape = Shape::with_mins(15, Factors::Unsigned);
    /// Two would do, but unrolling the whole block is 5% faster.
    const PERIOD: usize = 8;

    #[inline(always)]
    fn scales<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
        six_bit_scales(blocks)
    }

    #[inline(always)]
    fn quants<S: Isa>(blocks: Blocks<'_, S>, sub: usize, _: Entries<'_, S>) -> Quants<S> {
        four_bits(blocks, 4, sub)
    }
}

/// The scales, the quants' fifth bits, and their nibbles.
pub struct Q5K;

impl Format for Q5K {
    const LAYOUT: Layout = Layout::long(LooseScale::None, 44);
    const SHAPE: Shape = Shape::with_mins(31, Factors::Unsigned);
    const PERIOD: usize = 8;

    #[inline(always)]
    fn scales<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
        six_bit_scales(blocks)
    }

    #[inline(always)]
    fn quants<S: Isa>(blocks: Blocks<'_, S>, sub: usize, _: Entries<'_, S>) -> Quants<S> {
        with_top_bit(blocks, four_bits(blocks, 12, sub), 4, sub, 4)
    }
}

/// The quants' nibbles, their high two bits, a signed factor for each part, and an F16 scale.
///
/// Each half of the block has four sub-blocks. Eight words hold the nibbles of the first and third, and the next eight
/// those of the second and fourth.
pub struct Q6K;

impl Format for Q6K {
    const LAYOUT: Layout = Layout::long(LooseScale::F16Last, 52);
    const SHAPE: Shape = Shape::centred(-32, 31, Factors::Signed).in_two_parts();
    const PERIOD: usize = 4;

    #[inline(always)]
    fn scales<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
        Scales::new(blocks.isa, blocks.scale, vectors!(word in [0, 1, 2, 3] => blocks.word(48 + word)))
    }

    #[inline(always)]
    fn quants<S: Isa>(blocks: Blocks<'_, S>, sub: usize, _: Entries<'_, S>) -> Quants<S> {
        let (isa, half, sub) = (blocks.isa, sub / 4, sub % 4);
        each_word!(word => {
            let high = shift(blocks.word(32 + 8 * half + word), 2 * sub, 4) & splat_byte(isa, 48);
            nibbles(isa, blocks.word(16 * half + sub % 2 * 8 + word), sub / 2) | high
        })
    }
}
