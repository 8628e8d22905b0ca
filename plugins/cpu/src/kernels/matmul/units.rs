//! Thirty-two unpacked weights of each row of a group, and their products with blocks of inputs.
//!
//! Inputs are at most 127 in magnitude. A lane's two `i16` each get two of every four products, and each kind of
//! unit says why they cannot overflow before they are widened.

use super::inputs::{Block, ByteBlock, HalfBlock};
use crate::isa::{Floats, Ints, Isa};
use crate::kernels::unrolled;
use std::ops::Range;

/// Where a tile's results are added: one vector for each group and input.
#[derive(Clone, Copy)]
pub struct Sums {
    pub first: *mut f32,
    pub stride: usize,
}

impl Sums {
    /// Adds `a * b`.
    #[inline(always)]
    unsafe fn add<S: Isa>(self, isa: S, (input, group): (usize, usize), a: S::Floats, b: S::Floats) {
        // SAFETY: the caller's contract.
        unsafe {
            let place = self.first.add(input * self.stride + group * S::LANES);
            a.mul_add(b, isa.load(place)).store(place);
        }
    }
}

pub trait Unit<S: Isa>: Copy {
    type Block: Block;

    /// Adds the products of `G` groups with `N` inputs.
    ///
    /// # Safety
    /// `sums` is valid for them.
    unsafe fn accumulate<const G: usize, const N: usize>(
        isa: S,
        units: &[Self; G],
        blocks: [&Self::Block; N],
        sums: Sums,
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
    unsafe fn accumulate<const G: usize, const N: usize>(
        isa: S,
        units: &[Self; G],
        blocks: [&ByteBlock; N],
        sums: Sums,
    ) {
        let dots = dot_bytes(isa, quants!(units), blocks, 0..8);
        for input in 0..N {
            let (scale, offset) = (isa.splat(blocks[input].scale), isa.splat(blocks[input].offset));
            for group in 0..G {
                let dot = dots[input][group].dot_halves(isa.splat_word(ONES)).to_floats();
                // SAFETY: the caller's contract.
                unsafe { sums.add(isa, (input, group), dot.mul_add(scale, offset), units[group].scale) };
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
    unsafe fn accumulate<const G: usize, const N: usize>(
        isa: S,
        units: &[Self; G],
        blocks: [&ByteBlock; N],
        sums: Sums,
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
                // SAFETY: the caller's contract.
                unsafe {
                    sums.add(isa, (input, group), units[group].eighth_of_min, offset);
                    sums.add(isa, (input, group), dot.to_floats(), units[group].scale * scale);
                }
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
    unsafe fn accumulate<const G: usize, const N: usize>(
        isa: S,
        units: &[Self; G],
        blocks: [&ByteBlock; N],
        sums: Sums,
    ) {
        let (first, second) = (Self::dot_half(isa, units, blocks, 0), Self::dot_half(isa, units, blocks, 1));
        for input in 0..N {
            let scale = isa.splat(blocks[input].scale);
            for group in 0..G {
                let dot = first[input][group].add_words(second[input][group]).to_floats();
                // SAFETY: the caller's contract.
                unsafe { sums.add(isa, (input, group), dot, units[group].scale * scale) };
            }
        }
    }
}

/// `scale * q` for any signed byte `q`, held as the `i16` `256 q`. Sums are words: 32 × 32768 × 127 is below 2³¹.
///
/// Multiplying bytes would take as many instructions, since their signs have to be moved and each sum widened at once.
#[derive(Clone, Copy)]
pub struct Wide<S: Isa> {
    /// The weights at even places, then those at odd places.
    pub quants: [S::Ints; 16],
    pub scale: S::Floats,
}

impl<S: Isa> Unit<S> for Wide<S> {
    type Block = HalfBlock;

    #[inline(always)]
    unsafe fn accumulate<const G: usize, const N: usize>(
        isa: S,
        units: &[Self; G],
        blocks: [&HalfBlock; N],
        sums: Sums,
    ) {
        let mut dots = [[isa.splat_word(0); G]; N];
        unrolled!(word in [0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15] {
            for input in 0..N {
                let values = isa.splat_word(blocks[input].words[word]);
                for group in 0..G {
                    let products = units[group].quants[word].dot_halves(values);
                    dots[input][group] = dots[input][group].add_words(products).pin();
                }
            }
        });
        for input in 0..N {
            let scale = isa.splat(blocks[input].scale);
            for group in 0..G {
                // SAFETY: the caller's contract.
                unsafe { sums.add(isa, (input, group), dots[input][group].to_floats(), units[group].scale * scale) };
            }
        }
    }
}
