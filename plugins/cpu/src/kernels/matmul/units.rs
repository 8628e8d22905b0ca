//! Up to 32 unpacked weights of each row of a group, and their integer products with blocks of inputs.
//!
//! Inputs are at most 127 in magnitude. A lane's two `i16` each get two of every four products, and each kind of
//! unit says why they cannot overflow before they are widened.

use super::inputs::{ByteBlock, GuardedBlock};
use crate::isa::{Floats, Ints, Isa};
use crate::kernels::unrolled;

/// A vector for each of `N` inputs and `G` groups.
pub type Tile<V, const G: usize, const N: usize> = [[V; G]; N];

pub trait Unit<S: Isa, B>: Copy {
    /// What the products with one block of weights are summed in.
    type Dot: Copy;

    /// How many of these make up 32 weights: 1 or 2.
    const PARTS: usize = 1;

    fn zero(isa: S) -> Self::Dot;

    /// Adds the products of `G` groups with that part of `N` inputs.
    fn multiply<const G: usize, const N: usize>(
        isa: S,
        units: &[Self; G],
        inputs: ([&B; N], usize),
        dots: &mut Tile<Self::Dot, G, N>,
    );
}

/// Both `i16` of a word are 1.
const ONES: u32 = 0x0001_0001;

/// The `i16` sums of the products of `W` words, with those of the inputs from `first` on.
#[inline(always)]
fn dot_bytes<S: Isa, const G: usize, const N: usize, const W: usize>(
    isa: S,
    quants: [&[S::Ints; W]; G],
    blocks: [&ByteBlock; N],
    first: usize,
) -> Tile<S::Ints, G, N> {
    let mut dots = [[isa.splat_word(0); G]; N];
    unrolled!(word in [0, 1, 2, 3, 4, 5, 6, 7] {
        for input in 0..if word < W { N } else { 0 } {
            let values = isa.splat_word(blocks[input].words[first + word]);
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

/// What a unit's sums are multiplied by as they are widened.
pub trait Factor<S: Isa>: Copy {
    type Dot: Copy;

    fn zero(isa: S) -> Self::Dot;

    /// Adds the `i16` sums of products with `input` to `dot`.
    fn add(self, isa: S, halves: S::Ints, input: &ByteBlock, dot: Self::Dot) -> Self::Dot;
}

/// For a block of one run, which is summed in integers.
#[derive(Clone, Copy)]
pub struct One;

impl<S: Isa> Factor<S> for One {
    type Dot = S::Ints;

    #[inline(always)]
    fn zero(isa: S) -> S::Ints {
        isa.splat_word(0)
    }

    #[inline(always)]
    fn add(self, isa: S, halves: S::Ints, _: &ByteBlock, dot: S::Ints) -> S::Ints {
        dot.add_words(halves.dot_halves(isa.splat_word(ONES))).pin()
    }
}

/// In both `i16` of a lane, for a block of several runs. Each meets inputs of another step, so it is summed in floats.
#[derive(Clone, Copy)]
pub struct PerRow<S: Isa>(pub S::Ints);

impl<S: Isa> Factor<S> for PerRow<S> {
    type Dot = S::Floats;

    #[inline(always)]
    fn zero(isa: S) -> S::Floats {
        isa.splat(0.0)
    }

    #[inline(always)]
    fn add(self, isa: S, halves: S::Ints, input: &ByteBlock, dot: S::Floats) -> S::Floats {
        halves.dot_halves(self.0).to_floats().mul_add(isa.splat(input.scale), dot).pin()
    }
}

/// `factor * q`, in `W` words. With `q` of 4 bits, 8 words fit: 16 × 15 × 127 = 30480. With 5 bits, 4 do.
#[derive(Clone, Copy)]
pub struct Narrow<S: Isa, const W: usize, M> {
    pub quants: [S::Ints; W],
    pub factor: M,
}

impl<S: Isa, const W: usize, M: Factor<S>> Unit<S, ByteBlock> for Narrow<S, W, M> {
    type Dot = M::Dot;
    const PARTS: usize = 8 / W;

    #[inline(always)]
    fn zero(isa: S) -> Self::Dot {
        M::zero(isa)
    }

    #[inline(always)]
    fn multiply<const G: usize, const N: usize>(
        isa: S,
        units: &[Self; G],
        (blocks, part): ([&ByteBlock; N], usize),
        dots: &mut Tile<Self::Dot, G, N>,
    ) {
        let halves = dot_bytes(isa, quants!(units), blocks, part * W);
        for input in 0..N {
            for group in 0..G {
                let dot = &mut dots[input][group];
                *dot = units[group].factor.add(isa, halves[input][group], blocks[input], *dot);
            }
        }
    }
}

/// `factor * (q - 32)` for `q` up to 63.
///
/// The raw sum of 8 products may wrap around. Adding the input's offset brings it back: 8 × 32 × 127 = 32512.
#[derive(Clone, Copy)]
pub struct Halved<S: Isa> {
    pub quants: [S::Ints; 4],
    pub factor: PerRow<S>,
}

impl<S: Isa> Unit<S, ByteBlock> for Halved<S> {
    type Dot = S::Floats;
    const PARTS: usize = 2;

    #[inline(always)]
    fn zero(isa: S) -> Self::Dot {
        PerRow::zero(isa)
    }

    #[inline(always)]
    fn multiply<const G: usize, const N: usize>(
        isa: S,
        units: &[Self; G],
        (blocks, part): ([&ByteBlock; N], usize),
        dots: &mut Tile<Self::Dot, G, N>,
    ) {
        let halves = dot_bytes(isa, quants!(units), blocks, 4 * part);
        for input in 0..N {
            let offset = isa.splat_word(blocks[input].half_offsets[part]);
            for group in 0..G {
                let dot = &mut dots[input][group];
                *dot = units[group].factor.add(isa, halves[input][group].add_halves(offset), blocks[input], *dot);
            }
        }
    }
}

/// `q - 128` for any byte `q`. [`GuardedBlock`] keeps two products from saturating: 255 × 128 = 32640.
///
/// The raw sum of four may wrap around. Adding the input's offset brings it back, within 128 × 255.
#[derive(Clone, Copy)]
pub struct Full<S: Isa> {
    pub quants: [S::Ints; 8],
}

impl<S: Isa> Unit<S, GuardedBlock> for Full<S> {
    type Dot = S::Ints;

    #[inline(always)]
    fn zero(isa: S) -> Self::Dot {
        isa.splat_word(0)
    }

    #[inline(always)]
    fn multiply<const G: usize, const N: usize>(
        isa: S,
        units: &[Self; G],
        (blocks, _): ([&GuardedBlock; N], usize),
        dots: &mut Tile<Self::Dot, G, N>,
    ) {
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
    }
}
