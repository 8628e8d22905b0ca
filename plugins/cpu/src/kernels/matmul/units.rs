//! Integer dot products of unpacked weights with quantized activations. A unit holds 16 or 32 unpacked weights of every
//! row of a row group.
//!
//! Quantized activations are at most 127 in magnitude. Products accumulate in the two `i16` halves of a lane, two of
//! every four in each, before they are widened to 32 bits. Each unit type documents why its `i16` sums cannot overflow.

use super::activations::{ByteBlock, GuardedBlock};
use crate::isa::{Floats, Ints, Isa};
use crate::kernels::unrolled;

/// A register tile: one accumulator for each of `N` tokens and `G` row groups.
pub type Tile<V, const G: usize, const N: usize> = [[V; G]; N];

/// Unpacked weights that can be multiplied by activation blocks of type `B`.
pub trait Unit<S: Isa, B>: Copy {
    /// The accumulator type for the dot products with one block of weights.
    type Dot: Copy;

    /// How many units make up a sub-block of 32 weights: 1 or 2.
    const PARTS: usize = 1;

    fn zero(isa: S) -> Self::Dot;

    /// Adds to `dots` the dot products of `G` row groups with `N` tokens. `activations` is each token's block, and the
    /// part of it that these units cover.
    fn multiply<const G: usize, const N: usize>(
        isa: S,
        units: &[Self; G],
        activations: ([&B; N], usize),
        dots: &mut Tile<Self::Dot, G, N>,
    );
}

/// A word with 1 in both `i16` halves. Multiplying by it adds the halves into an `i32`.
const ONES: u32 = 0x0001_0001;

/// The `i16` dot products of `W` words of quants with each token's activation words from `first` on.
#[inline(always)]
fn dot_bytes<S: Isa, const G: usize, const N: usize, const W: usize>(
    isa: S,
    quants: [&[S::Ints; W]; G],
    blocks: [&ByteBlock; N],
    first: usize,
) -> Tile<S::Ints, G, N> {
    let mut dots = [[isa.splat_word(0); G]; N];
    unrolled!(word in [0, 1, 2, 3, 4, 5, 6, 7] {
        for token in 0..if word < W { N } else { 0 } {
            let values = isa.splat_word(blocks[token].words[first + word]);
            for group in 0..G {
                dots[token][group] = dots[token][group].add_halves(quants[group][word].dot_bytes(values)).pin();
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

/// The sub-block scale that a unit's `i16` sums are multiplied by as they are widened.
pub trait Factor<S: Isa>: Copy {
    type Dot: Copy;

    fn zero(isa: S) -> Self::Dot;

    /// Widens and scales `halves`, the `i16` dot products with the activations in `block`, and adds them to `dot`.
    fn add(self, isa: S, halves: S::Ints, block: &ByteBlock, dot: Self::Dot) -> Self::Dot;
}

/// No sub-block scale. For formats with a single sub-block, whose dot product accumulates in integers.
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

/// A K-quant's sub-block scale, repeated in both `i16` halves of each row's lane. Each sub-block pairs with a different
/// activation scale, so the block's dot product accumulates in floats.
#[derive(Clone, Copy)]
pub struct PerRow<S: Isa>(pub S::Ints);

impl<S: Isa> Factor<S> for PerRow<S> {
    type Dot = S::Floats;

    #[inline(always)]
    fn zero(isa: S) -> S::Floats {
        isa.splat(0.0)
    }

    #[inline(always)]
    fn add(self, isa: S, halves: S::Ints, block: &ByteBlock, dot: S::Floats) -> S::Floats {
        halves.dot_halves(self.0).to_floats().mul_add(isa.splat(block.scale), dot).pin()
    }
}

/// `W` words of 4- or 5-bit quants, for weights `factor * q`. With 4 bits, the sums of 8 words fit in an `i16`: 16 × 15
/// × 127 = 30480. With 5 bits, those of 4 words do.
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
        for token in 0..N {
            for group in 0..G {
                let dot = &mut dots[token][group];
                *dot = units[group].factor.add(isa, halves[token][group], blocks[token], *dot);
            }
        }
    }
}

/// Half a Q6_K sub-block, for weights `factor * (q - 32)` with `q` up to 63.
///
/// The raw `i16` sum of 8 products may wrap. Adding the activations' bias correction brings it back in range, since the
/// true sum is at most 8 × 32 × 127 = 32512.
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
        for token in 0..N {
            let offset = isa.splat_word(blocks[token].half_offsets[part]);
            for group in 0..G {
                let dot = &mut dots[token][group];
                *dot = units[group].factor.add(isa, halves[token][group].add_halves(offset), blocks[token], *dot);
            }
        }
    }
}

/// A sub-block of 8-bit quants, for weights `q - 128`. [`GuardedBlock`] limits the activations so that the sum of two
/// products cannot saturate: 255 × 128 = 32640.
///
/// The raw `i16` sum of four products may wrap. Adding the activations' bias correction brings it back in range, since
/// the true sum is at most 128 × 255.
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
            for token in 0..N {
                let mut fours = [isa.splat_word(blocks[token].offsets[word]); G];
                for word in [word, word + 4] {
                    let values = isa.splat_word(blocks[token].words[word]);
                    for group in 0..G {
                        fours[group] = fours[group].add_halves(units[group].quants[word].dot_bytes(values)).pin();
                    }
                }
                for group in 0..G {
                    let widened = fours[group].dot_halves(isa.splat_word(ONES));
                    dots[token][group] = dots[token][group].add_words(widened).pin();
                }
            }
        });
    }
}
