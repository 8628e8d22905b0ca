//! Thirty-two unpacked weights of each row of a group, and their products with blocks of inputs.
//!
//! Inputs are at most 127 in magnitude. A lane's two `i16` each get two of every four products, and each kind of
//! unit says why they cannot overflow before they are widened.

use super::inputs::{Block, ByteBlock, GuardedBlock};
use crate::isa::{Floats, Ints, Isa};
use crate::kernels::unrolled;
use std::ops::Range;

/// A vector of results for each of `N` inputs and `G` groups.
pub type Sums<S, const G: usize, const N: usize> = [[<S as Isa>::Floats; G]; N];

pub trait Unit<S: Isa>: Copy {
    type Block: Block;

    /// Adds the products of `G` groups with `N` inputs.
    fn accumulate<const G: usize, const N: usize>(
        isa: S,
        units: &[Self; G],
        blocks: [&Self::Block; N],
        sums: &mut Sums<S, G, N>,
    );
}

/// Both `i16` of a word are 1.
const ONES: u32 = 0x0001_0001;

/// The `i16` sums of products over some of the words.
#[inline(always)]
fn dot_bytes<S: Isa, const G: usize, const N: usize>(
    isa: S,
    quants: [&[S::Ints; 8]; G],
    blocks: [&ByteBlock; N],
    words: Range<usize>,
) -> [[S::Ints; G]; N] {
    let mut dots = [[isa.splat_word(0); G]; N];
    unrolled!(word in [0, 1, 2, 3, 4, 5, 6, 7] {
        for input in 0..if words.contains(&word) { N } else { 0 } {
            let values = isa.splat_word(blocks[input].words[word]);
            for group in 0..G {
                dots[input][group] = dots[input][group].add_halves(quants[group][word].dot_bytes(values)).pin();
            }
        }
    });
    dots
}

/// The `quants` field of each unit.
macro_rules! quants {
    ($units:ident) => {{
        let mut quants = [&$units[0].quants; G];
        for group in 0..G {
            quants[group] = &$units[group].quants;
        }
        quants
    }};
}

/// `scale * (q - 8)` for `q` up to 15. All 16 products fit: 16 × 15 × 127 = 30480.
#[derive(Clone, Copy)]
pub struct Centred<S: Isa> {
    pub quants: [S::Ints; 8],
    pub scale: S::Floats,
}

impl<S: Isa> Unit<S> for Centred<S> {
    type Block = ByteBlock;

    #[inline(always)]
    fn accumulate<const G: usize, const N: usize>(
        isa: S,
        units: &[Self; G],
        blocks: [&ByteBlock; N],
        sums: &mut Sums<S, G, N>,
    ) {
        let dots = dot_bytes(isa, quants!(units), blocks, 0..8);
        for input in 0..N {
            let (scale, offset) = (isa.splat(blocks[input].scale), isa.splat(blocks[input].offset));
            for group in 0..G {
                let dot = dots[input][group].dot_halves(isa.splat_word(ONES)).to_floats();
                sums[input][group] = dot.mul_add(scale, offset).mul_add(units[group].scale, sums[input][group]);
            }
        }
    }
}

/// `scale * q - 8 * eighth_of_min` for `q` of 4 or 5 bits. With 5, only 8 products fit: 8 × 31 × 127 = 31496.
#[derive(Clone, Copy)]
pub struct Affine<S: Isa, const BITS: usize> {
    pub quants: [S::Ints; 8],
    pub scale: S::Floats,
    pub eighth_of_min: S::Floats,
}

impl<S: Isa, const BITS: usize> Unit<S> for Affine<S, BITS> {
    type Block = ByteBlock;

    #[inline(always)]
    fn accumulate<const G: usize, const N: usize>(
        isa: S,
        units: &[Self; G],
        blocks: [&ByteBlock; N],
        sums: &mut Sums<S, G, N>,
    ) {
        let first = dot_bytes(isa, quants!(units), blocks, 0..if BITS == 4 { 8 } else { 4 });
        let second = if BITS == 4 { first } else { dot_bytes(isa, quants!(units), blocks, 4..8) };
        let ones = isa.splat_word(ONES);
        for input in 0..N {
            let (scale, offset) = (isa.splat(blocks[input].scale), isa.splat(blocks[input].offset));
            for group in 0..G {
                let mut dot = first[input][group].dot_halves(ones);
                if BITS > 4 {
                    dot = dot.add_words(second[input][group].dot_halves(ones));
                }
                let sum = units[group].eighth_of_min.mul_add(offset, sums[input][group]);
                sums[input][group] = dot.to_floats().mul_add(units[group].scale * scale, sum);
            }
        }
    }
}

/// `scale * factor * (q - 32)` for `q` up to 63, with a factor for each 16 weights.
///
/// The raw sum of 8 products may wrap around. Adding the input's offset brings it back: 8 × 32 × 127 = 32512.
#[derive(Clone, Copy)]
pub struct Halved<S: Isa> {
    pub quants: [S::Ints; 8],
    pub scale: S::Floats,
    /// In both `i16` of a lane.
    pub factors: [S::Ints; 2],
}

impl<S: Isa> Halved<S> {
    #[inline(always)]
    fn dot_half<const G: usize, const N: usize>(
        isa: S,
        units: &[Self; G],
        blocks: [&ByteBlock; N],
        half: usize,
    ) -> [[S::Ints; G]; N] {
        let mut dots = dot_bytes(isa, quants!(units), blocks, 4 * half..4 * half + 4);
        for input in 0..N {
            let offset = isa.splat_word(blocks[input].half_offsets[half]);
            for group in 0..G {
                dots[input][group] = dots[input][group].add_halves(offset).dot_halves(units[group].factors[half]).pin();
            }
        }
        dots
    }
}

impl<S: Isa> Unit<S> for Halved<S> {
    type Block = ByteBlock;

    #[inline(always)]
    fn accumulate<const G: usize, const N: usize>(
        isa: S,
        units: &[Self; G],
        blocks: [&ByteBlock; N],
        sums: &mut Sums<S, G, N>,
    ) {
        let (first, second) = (Self::dot_half(isa, units, blocks, 0), Self::dot_half(isa, units, blocks, 1));
        for input in 0..N {
            let scale = isa.splat(blocks[input].scale);
            for group in 0..G {
                let dot = first[input][group].add_words(second[input][group]).to_floats();
                sums[input][group] = dot.mul_add(units[group].scale * scale, sums[input][group]);
            }
        }
    }
}

/// `scale * (q - 128)` for any byte `q`. [`GuardedBlock`] keeps two products from saturating: 255 × 128 = 32640.
///
/// The raw sum of four may wrap around. Adding the input's offset brings it back, within 128 × 255.
#[derive(Clone, Copy)]
pub struct Full<S: Isa> {
    pub quants: [S::Ints; 8],
    pub scale: S::Floats,
}

impl<S: Isa> Unit<S> for Full<S> {
    type Block = GuardedBlock;

    #[inline(always)]
    fn accumulate<const G: usize, const N: usize>(
        isa: S,
        units: &[Self; G],
        blocks: [&GuardedBlock; N],
        sums: &mut Sums<S, G, N>,
    ) {
        let mut dots = [[isa.splat_word(0); G]; N];
        unrolled!(word in [0, 1, 2, 3] {
            for input in 0..N {
                let mut fours = [isa.splat_word(blocks[input].offsets[word]); G];
                for word in [word, word + 4] {
                    let values = isa.splat_word(blocks[input].words[word]);
                    for group in 0..G {
                        fours[group] = fours[group].add_halves(units[group].quants[word].dot_bytes(values)).pin();
                    }
                }
                for group in 0..G {
                    let widened = fours[group].dot_halves(isa.splat_word(ONES));
                    dots[input][group] = dots[input][group].add_words(widened).pin();
                }
            }
        });
        for input in 0..N {
            let scale = isa.splat(blocks[input].scale);
            for group in 0..G {
                let sum = &mut sums[input][group];
                *sum = dots[input][group].to_floats().mul_add(units[group].scale * scale, *sum);
            }
        }
    }
}
