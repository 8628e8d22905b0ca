//! The IQ3 types: a codebook index for every four weights, and sign bits.

use super::bits::{byte, fields_in_bytes, nibbles_in_order, odd, shift};
use super::codebook::{Recipe, signed, with_parity};
use super::iq2::{scale_then_index, top_nibble_scales};
use super::{Blocks, Entries, Factors, Format, Layout, LooseScale, Quants, Scales, Shape};
use crate::isa::Isa;

/// The indices, and then a word for each sub-block with four times seven sign bits and the factor.
pub struct Iq3Xxs;

impl Iq3Xxs {
    const UNIT: f32 = 0.25;
}

impl Format for Iq3Xxs {
    const LAYOUT: Layout = Layout::long(LooseScale::F16First, 24);
    const SHAPE: Shape = Shape::centred(-62, 62, Factors::Unsigned);
    const CODEBOOK: Option<Recipe> = Some(Recipe {
        entries: 256,
        width: 4,
        levels: signed(&[4, 12, 20, 28, 36, 44, 52, 62]),
        unit: Self::UNIT,
        probe: scale_then_index,
    });

    #[inline(always)]
    fn scales<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
        top_nibble_scales(blocks, 16, 1, Self::UNIT)
    }

    #[inline(always)]
    fn index<S: Isa>(blocks: Blocks<'_, S>, sub: usize, at: usize) -> S::Ints {
        shift(blocks.word(2 * sub + at / 4), 8 * (at % 4), 0)
    }

    #[inline(always)]
    fn quants<S: Isa>(blocks: Blocks<'_, S>, sub: usize, entries: Entries<'_, S>) -> Quants<S> {
        let signs = with_parity(blocks.isa, fields_in_bytes(blocks.isa, blocks.word(16 + sub), 0, 7));
        entries.signed_fours::<Self>(sub, signs)
    }
}

/// The indices' low bytes, their ninth bits, the sign bits, and a nibble with each sub-block's factor.
pub struct Iq3S;

impl Format for Iq3S {
    const LAYOUT: Layout = Layout::long(LooseScale::F16First, 27);
    const SHAPE: Shape = Shape::centred(-15, 15, Factors::Unsigned);
    const CODEBOOK: Option<Recipe> = Some(Recipe {
        entries: 512,
        width: 4,
        levels: signed(&[1, 3, 5, 7, 9, 11, 13, 15]),
        unit: 1.0,
        probe: |index, block| {
            scale_then_index(index % 256, block);
            block[66] = (index / 256) as u8;
        },
    });

    #[inline(always)]
    fn scales<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
        let (isa, [low, high]) = (blocks.isa, nibbles_in_order(blocks.isa, blocks.word(26)));
        Scales::new(isa, blocks.scale, [odd(isa, low), odd(isa, high)])
    }

    #[inline(always)]
    fn index<S: Isa>(blocks: Blocks<'_, S>, sub: usize, at: usize) -> S::Ints {
        let (isa, ninth) = (blocks.isa, byte(blocks.isa, blocks.word(16 + sub / 4), sub % 4));
        byte(isa, blocks.word(2 * sub + at / 4), at % 4) | shift(ninth, at, 8) & isa.splat_word(256)
    }

    #[inline(always)]
    fn quants<S: Isa>(blocks: Blocks<'_, S>, sub: usize, entries: Entries<'_, S>) -> Quants<S> {
        entries.signed_fours::<Self>(sub, blocks.word(18 + sub))
    }
}
