//! The IQ2 types: a codebook index for every eight weights, and sign bits.

use super::bits::{ZERO, bits, byte, fields_in_bytes, nibbles_in_order, odd, pick, shift};
use super::codebook::{ONE, Recipe, signed, with_parity};
use super::{Blocks, Entries, Factors, Format, Layout, LooseScale, Quants, Scales, Shape};
use crate::isa::{Ints, Isa};

const SHAPE: Shape = Shape::centred(-43, 43, Factors::Unsigned);
const UNIT: f32 = 0.125;

const fn recipe(entries: usize, probe: fn(usize, &mut [u8])) -> Option<Recipe> {
    Some(Recipe { entries, width: 8, levels: signed(&[8, 25, 43]), unit: UNIT, probe })
}

/// A probe for a block that starts with its F16 scale and the first index.
pub fn scale_then_index(index: usize, block: &mut [u8]) {
    block[..4].copy_from_slice([ONE, (index as u16).to_le_bytes()].as_flattened());
}

/// The scales of the XXS types, in which a sub-block's factor is the top nibble of word `first + sub * spacing`.
#[inline(always)]
pub fn top_nibble_scales<S: Isa>(blocks: Blocks<'_, S>, first: usize, spacing: usize, unit: f32) -> Scales<S> {
    let (isa, mut nibbles) = (blocks.isa, [blocks.isa.splat_word(0); 2]);
    for sub in 0..8 {
        let nibble = blocks.word(first + sub * spacing).shift_right(28);
        nibbles[sub / 4] = nibbles[sub / 4] | nibble.shift_left(8 * (sub % 4) as u32);
    }
    Scales::new(isa, blocks.scale * isa.splat(unit), [odd(isa, nibbles[0]), odd(isa, nibbles[1])])
}

/// The scales of a block with a nibble for each part in the two words from `first` on.
#[inline(always)]
fn nibble_scales<S: Isa>(blocks: Blocks<'_, S>, first: usize) -> Scales<S> {
    let isa = blocks.isa;
    let ([a, b], [c, d]) = (nibbles_in_order(isa, blocks.word(first)), nibbles_in_order(isa, blocks.word(first + 1)));
    Scales::new(isa, blocks.scale * isa.splat(UNIT), [odd(isa, a), odd(isa, b), odd(isa, c), odd(isa, d)])
}

/// Two words for each sub-block: four indices, then four times seven sign bits and the factor.
pub struct Iq2Xxs;

impl Format for Iq2Xxs {
    const LAYOUT: Layout = Layout::long(LooseScale::F16First, 16);
    const SHAPE: Shape = SHAPE;
    const CODEBOOK: Option<Recipe> = recipe(256, scale_then_index);

    #[inline(always)]
    fn scales<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
        top_nibble_scales(blocks, 1, 2, UNIT)
    }

    #[inline(always)]
    fn index<S: Isa>(blocks: Blocks<'_, S>, sub: usize, at: usize) -> S::Ints {
        shift(blocks.word(2 * sub), 8 * at, 0)
    }

    #[inline(always)]
    fn quants<S: Isa>(blocks: Blocks<'_, S>, sub: usize, entries: Entries<'_, S>) -> Quants<S> {
        let signs = with_parity(blocks.isa, fields_in_bytes(blocks.isa, blocks.word(2 * sub + 1), 0, 7));
        entries.signed_eights::<Self>(sub, signs)
    }
}

/// 16 bits for every eight weights, a 9-bit index and seven sign bits. Then the factors.
pub struct Iq2Xs;

impl Format for Iq2Xs {
    const LAYOUT: Layout = Layout::long(LooseScale::F16First, 18);
    const SHAPE: Shape = SHAPE.in_two_parts();
    const CODEBOOK: Option<Recipe> = recipe(512, scale_then_index);

    #[inline(always)]
    fn scales<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
        nibble_scales(blocks, 16)
    }

    #[inline(always)]
    fn index<S: Isa>(blocks: Blocks<'_, S>, sub: usize, at: usize) -> S::Ints {
        shift(blocks.word(2 * sub + at / 2), 16 * (at % 2), 0)
    }

    #[inline(always)]
    fn quants<S: Isa>(blocks: Blocks<'_, S>, sub: usize, entries: Entries<'_, S>) -> Quants<S> {
        let (isa, words) = (blocks.isa, [blocks.word(2 * sub), blocks.word(2 * sub + 1)]);
        let high_bytes = pick(isa, words[0], [1, 3, ZERO, ZERO]) | pick(isa, words[1], [ZERO, ZERO, 1, 3]);
        entries.signed_eights::<Self>(sub, with_parity(isa, bits(isa, high_bytes, 1, 127)))
    }
}

/// The indices' low bytes, the sign bits, the indices' high two bits, and the factors.
pub struct Iq2S;

impl Format for Iq2S {
    const LAYOUT: Layout = Layout::long(LooseScale::F16First, 20);
    const SHAPE: Shape = SHAPE.in_two_parts();
    const CODEBOOK: Option<Recipe> = recipe(1024, |index, block| {
        scale_then_index(index % 256, block);
        block[66] = (index / 256) as u8;
    });

    #[inline(always)]
    fn scales<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
        nibble_scales(blocks, 18)
    }

    #[inline(always)]
    fn index<S: Isa>(blocks: Blocks<'_, S>, sub: usize, at: usize) -> S::Ints {
        let (isa, high) = (blocks.isa, byte(blocks.isa, blocks.word(16 + sub / 4), sub % 4));
        byte(isa, blocks.word(sub), at) | shift(high, 2 * at, 8) & isa.splat_word(0x300)
    }

    #[inline(always)]
    fn quants<S: Isa>(blocks: Blocks<'_, S>, sub: usize, entries: Entries<'_, S>) -> Quants<S> {
        entries.signed_eights::<Self>(sub, blocks.word(8 + sub))
    }
}
