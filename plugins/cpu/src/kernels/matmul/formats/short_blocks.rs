//! The formats whose blocks hold 32 evenly spaced weights.

use super::bits::{nibbles, splat_byte, spread_nibble, two_f16};
use super::{Blocks, Entries, Factors, Format, Layout, LooseScale, Quants, Scales, Shape, each_word};
use crate::isa::{Floats, Ints, Isa};

/// 32 nibbles in the four words from `first` on. The low nibbles are the first 16 weights, and the high ones the rest.
#[inline(always)]
pub fn four_bits<S: Isa>(blocks: Blocks<'_, S>, first: usize) -> Quants<S> {
    each_word!(word => nibbles(blocks.isa, blocks.word(first + word % 4), word / 4))
}

/// A word with the fifth bit of each weight at `first`, and then their nibbles.
#[inline(always)]
fn five_bits<S: Isa>(blocks: Blocks<'_, S>, first: usize) -> Quants<S> {
    let low = four_bits(blocks, first + 1);
    each_word!(word => low[word] | spread_nibble(blocks.isa, blocks.word(first), word, 16))
}

/// The scales of a block that has only a loose one.
#[inline(always)]
pub fn loose_scale<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
    Scales::new(blocks.isa, blocks.scale, [])
}

/// The scales of a block whose first word is an F16 scale and an F16 minimum.
#[inline(always)]
fn scale_and_min<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
    let [scale, min] = two_f16(blocks.word(0));
    Scales::new(blocks.isa, scale, []).with_mins(min, [])
}

/// Defines a format whose blocks are one sub-block.
macro_rules! short_format {
    ($(#[$doc:meta])* $name:ident: $loose:ident, $words:literal words, $shape:expr, $scales:ident, $blocks:ident => $quants:expr) => {
        $(#[$doc])*
        pub struct $name;

        impl Format for $name {
            const LAYOUT: Layout = Layout::short(LooseScale::$loose, $words);
            const SHAPE: Shape = $shape;

            #[inline(always)]
            fn scales<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
                $scales(blocks)
            }

            #[inline(always)]
            fn quants<S: Isa>($blocks: Blocks<'_, S>, _: usize, _: Entries<'_, S>) -> Quants<S> {
                $quants
            }
        }
    };
}
pub(super) use short_format;

short_format! {
    Q4_0: F16First, 4 words, Shape::centred(-8, 7, Factors::None), loose_scale, blocks => four_bits(blocks, 0)
}

short_format! {
    Q5_0: F16First, 5 words, Shape::centred(-16, 15, Factors::None), loose_scale, blocks => five_bits(blocks, 0)
}

short_format! {
    Q4_1: None, 5 words, Shape::with_mins(15, Factors::None), scale_and_min, blocks => four_bits(blocks, 1)
}

short_format! {
    Q5_1: None, 6 words, Shape::with_mins(31, Factors::None), scale_and_min, blocks => five_bits(blocks, 1)
}

short_format! {
    Q8_0: F16First, 8 words, Shape::centred(-128, 127, Factors::None), loose_scale,
    blocks => each_word!(word => blocks.word(word) ^ splat_byte(blocks.isa, 0x80))
}

short_format! {
    /// F32 weights that were decoded from a binary, ternary or 2-bit type. In each 32 of them, all are -1, 0, 1 or 2
    /// times one scale, so they are whole multiples of half the largest, and quantize without error.
    SmallIntegers: None, 32 words, Shape::centred(-8, 7, Factors::None), half_of_largest, blocks => multiples(blocks)
}

#[inline(always)]
fn half_of_largest<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S> {
    let mut largest = blocks.isa.splat(0.0);
    for weight in 0..32 {
        largest = largest.larger_magnitude(blocks.word(weight).as_floats().abs());
    }
    Scales::new(blocks.isa, largest * blocks.isa.splat(0.5), [])
}

#[inline(always)]
fn multiples<S: Isa>(blocks: Blocks<'_, S>) -> Quants<S> {
    let isa = blocks.isa;
    let factor = isa.splat(1.0) / half_of_largest(blocks).scale.max(isa.splat(f32::MIN_POSITIVE));
    let mut quants = [isa.splat_word(0); 8];
    for weight in 0..32 {
        let quant = blocks.word(weight).as_floats().mul_add(factor, isa.splat(8.0)).round() & isa.splat_word(15);
        quants[weight / 4] = quants[weight / 4] | quant.shift_left(8 * (weight % 4) as u32);
    }
    quants
}
