//! The IQ1 types: a codebook index for every eight weights. Each weight is -1, 0 or 1, plus or minus an eighth.

use super::bits::{byte, fields_in_bytes, odd, shift};
use super::codebook::{ONE, Recipe};
use super::iq2::scale_then_index;
use super::{Blocks, Entries, Factors, Format, Layout, LooseScale, Quants, Scales, Shape, vectors};
use crate::isa::{Ints, Isa};

const SHAPE: Shape = Shape::centred(-9, 9, Factors::Unsigned);
const UNIT: f32 = 0.125;

/// The sign bit is that of the eighth.
const fn recipe(probe: fn(usize, &mut [u8])) -> Option<Recipe> {
    let levels = [-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7, 0, 0, 0, 0, 0];
    Some(Recipe { entries: 2048, width: 8, levels, unit: UNIT, probe })
}

/// A sub-block's 16 bits from the four words at 8, in the low half of each word.
#[inline(always)]
fn high_bits<S: Isa>(blocks: Blocks<'_, S>, sub: usize) -> S::Ints {
    shift(blocks.word(8 + sub / 2), 16 * (sub % 2), 0)
}

/// Index number `at` of a sub-block, whose indices have their high three bits `spacing` bits apart.
#[inline(always)]
fn index<S: Isa>(blocks: Blocks<'_, S>, sub: usize, at: usize, spacing: usize) -> S::Ints {
    let high = shift(high_bits(blocks, sub), spacing * at, 8) & blocks.isa.splat_word(0x700);
    byte(blocks.isa, blocks.word(sub), at) | high
}

/// All ones if bit number `bit` of the word is set.
#[inline(always)]
fn sign<V: Ints>(words: V, bit: usize) -> V {
    shift(words, bit, 31).shift_right_signed(31)
}

/// The indices' low bytes. Then, for each sub-block, their high bits, a 3-bit factor and one sign bit.
pub struct Iq1S;

impl Format for Iq1S {
    const LAYOUT: Layout = Layout::long(LooseScale::F16First, 12);
    const SHAPE: Shape = SHAPE;
    const CODEBOOK: Option<Recipe> = recipe(|index, block| {
        scale_then_index(index % 256, block);
        block[34] = (index / 256) as u8;
    });

    #[inline(always)]
    fn scales<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
        let (isa, mut factors) = (blocks.isa, [blocks.isa.splat_word(0); 2]);
        for sub in 0..8 {
            let at = 8 * (sub % 4);
            factors[sub / 4] = factors[sub / 4] | shift(high_bits(blocks, sub), 12, at) & isa.splat_word(7 << at);
        }
        Scales::new(isa, blocks.scale * isa.splat(UNIT), [odd(isa, factors[0]), odd(isa, factors[1])])
    }

    #[inline(always)]
    fn index<S: Isa>(blocks: Blocks<'_, S>, sub: usize, at: usize) -> S::Ints {
        index(blocks, sub, at, 3)
    }

    #[inline(always)]
    fn quants<S: Isa>(blocks: Blocks<'_, S>, sub: usize, entries: Entries<'_, S>) -> Quants<S> {
        entries.eights::<Self>(sub, [sign(high_bits(blocks, sub), 15); 4])
    }
}

/// The indices' low bytes, and a nibble with the high bits and a sign bit for each. Then four times 16 bits, each with
/// four 3-bit factors and a nibble of the F16 scale.
pub struct Iq1M;

impl Format for Iq1M {
    const LAYOUT: Layout = Layout::long(LooseScale::None, 14);
    const SHAPE: Shape = SHAPE.in_two_parts();
    const CODEBOOK: Option<Recipe> = recipe(|index, block| {
        (block[0], block[32]) = (index as u8, (index / 256) as u8);
        (block[53], block[55]) = (ONE[1] << 4, ONE[1] & 0xF0);
    });

    #[inline(always)]
    fn scales<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
        let (isa, mut scale) = (blocks.isa, blocks.isa.splat_word(0));
        let factors = vectors!(at in [0, 1, 2, 3] => {
            let (word, first) = (blocks.word(12 + at / 2), 16 * (at % 2));
            scale = scale | shift(word, first + 12, 4 * at) & isa.splat_word(15 << (4 * at));
            odd(isa, fields_in_bytes(isa, word, first, 3))
        });
        Scales::new(isa, scale.f16_to_floats() * isa.splat(UNIT), factors)
    }

    #[inline(always)]
    fn index<S: Isa>(blocks: Blocks<'_, S>, sub: usize, at: usize) -> S::Ints {
        index(blocks, sub, at, 4)
    }

    #[inline(always)]
    fn quants<S: Isa>(blocks: Blocks<'_, S>, sub: usize, entries: Entries<'_, S>) -> Quants<S> {
        entries.eights::<Self>(sub, vectors!(at in [0, 1, 2, 3] => sign(high_bits(blocks, sub), 4 * at + 3)))
    }
}
