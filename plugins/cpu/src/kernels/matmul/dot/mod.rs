//! Multiplies unpacked weights by quantized activations. Each kind of dot-product instruction has its own way, with its
//! own encoding of the activations and its own register tile.

#[cfg(target_arch = "x86_64")]
mod halves;
#[cfg(target_arch = "aarch64")]
mod matrices;
mod words;

#[cfg(target_arch = "x86_64")]
pub use halves::HalfSums;
#[cfg(target_arch = "aarch64")]
pub use matrices::MatrixSums;
pub use words::WordSums;

use super::activations::{Block, Encoding};
use super::formats::codebook::Entries;
use super::formats::{Factors, Format, Quants, Scales, bits};
use super::sources::Blocks;
use crate::isa::dot::Extension;
use crate::isa::{Floats, Ints, Isa};

/// A register tile: one accumulator for each of `N` tokens and `G` row groups.
pub type Tile<V, const G: usize, const N: usize> = [[V; G]; N];

/// A tile of the sums that a dot product adds to.
pub type Sums<D, const G: usize, const N: usize> = Tile<<<D as DotProduct>::Isa as Isa>::Floats, G, N>;

/// 32 unpacked weights of every row of a row group.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SubBlock<S: Isa> {
    pub quants: Quants<S>,
    /// For each part, what [`DotProduct::byte_factor`] gives, or else the bits of its F32 scale.
    pub factors: [S::Ints; 2],
    pub mins: [S::Floats; 2],
}

pub trait DotProduct: 'static {
    type Isa: Isa;
    type Token: Extension<Isa = Self::Isa>;
    /// The dot product for streamed weights, which are used too few times to pay for being rearranged.
    type Streamed: DotProduct<Isa = Self::Isa, Token = Self::Token>;

    /// Tokens in a register tile of two row groups: 4 or 6.
    const TILE_TOKENS: usize;

    /// The encoding that the activations need for weights of format `F`. It is known at compile time.
    fn encoding<F: Format>() -> Encoding;

    /// Brings quants into the form that `multiply` takes.
    fn prepare<F: Format>(token: Self::Token, quants: Quants<Self::Isa>) -> Quants<Self::Isa>;

    /// Brings byte number `byte` of each word of `factors` into the form that `multiply` takes.
    fn byte_factor<F: Format>(
        isa: Self::Isa,
        factors: <Self::Isa as Isa>::Ints,
        byte: usize,
    ) -> <Self::Isa as Isa>::Ints;

    /// Adds to `sums` the dot products of `G` row groups with `N` tokens, times their factors. It leaves out the minimums.
    ///
    /// If the factors are bytes, it also leaves out the block's scale and the activations' step. The sums then start as
    /// zero for each block, and only [`block_sum`](Self::block_sum) can read them.
    fn multiply<F: Format, const G: usize, const N: usize>(
        token: Self::Token,
        weights: &[SubBlock<Self::Isa>; G],
        activations: [Block<'_>; N],
        sums: &mut Sums<Self, G, N>,
    );

    #[inline(always)]
    fn block_sum(sum: <Self::Isa as Isa>::Floats) -> <Self::Isa as Isa>::Floats {
        sum
    }
}

/// For a block with byte factors, adds its `unscaled` sums to `totals`. `activations` are any of those that it met.
#[inline(always)]
pub fn add_block<S: Isa, D: DotProduct<Isa = S>, const G: usize, const N: usize>(
    isa: S,
    (unscaled, scales): (&Sums<D, G, N>, &[S::Floats; G]),
    activations: [Block<'_>; N],
    totals: &mut Sums<D, G, N>,
) {
    for token in 0..N {
        let step = isa.splat(activations[token].step());
        for group in 0..G {
            totals[token][group] =
                D::block_sum(unscaled[token][group]).mul_add(scales[group] * step, totals[token][group]);
        }
    }
}

/// Unpacks sub-block number `sub`.
#[inline(always)]
pub fn unpack<S: Isa, D: DotProduct<Isa = S>, F: Format>(
    token: D::Token,
    (blocks, scales): (Blocks<'_, S>, &Scales<S>),
    sub: usize,
    entries: Entries<'_, S>,
) -> SubBlock<S> {
    let (isa, quants) = (blocks.isa, D::prepare::<F>(token, F::quants(blocks, sub, entries)));
    let (mut factors, mut mins) = ([scales.scale.to_bits(); 2], [scales.min_scale; 2]);
    for part in 0..F::SHAPE.parts {
        let index = sub * F::SHAPE.parts + part;
        match F::SHAPE.factors {
            Factors::None => {}
            Factors::Floats => factors[part] = scales.factors[index],
            Factors::Unsigned | Factors::Signed => {
                factors[part] = D::byte_factor::<F>(isa, scales.factors[index / 4], index % 4);
                if F::SHAPE.has_mins() {
                    mins[part] = bits::byte(isa, scales.mins[index / 4], index % 4).to_floats() * scales.min_scale;
                }
            }
        }
    }
    SubBlock { quants, factors, mins }
}

/// Adds each minimum times the sum of its activations. That sum stays in F32: ggml's Q8_1 keeps it in F16, which
/// overflows once 32 activations average 2048.
#[inline(always)]
pub fn add_mins<S: Isa, F: Format, const G: usize, const N: usize>(
    isa: S,
    weights: &[SubBlock<S>; G],
    activations: [Block<'_>; N],
    sums: &mut Tile<S::Floats, G, N>,
) {
    for part in 0..if F::SHAPE.has_mins() { F::SHAPE.parts } else { 0 } {
        for token in 0..N {
            let total = isa.splat(f32::from_bits(activations[token].correction(part)));
            for group in 0..G {
                sums[token][group] = weights[group].mins[part].mul_add(total, sums[token][group]);
            }
        }
    }
}

/// Adds `dots` times the F32 factors of a part, and times the activations' steps unless the whole block shares one.
#[inline(always)]
fn add_scaled<S: Isa, F: Format, const G: usize, const N: usize>(
    isa: S,
    dots: &Tile<S::Ints, G, N>,
    (weights, part): (&[SubBlock<S>; G], usize),
    activations: [Block<'_>; N],
    sums: &mut Tile<S::Floats, G, N>,
) {
    for token in 0..N {
        let step = isa.splat(activations[token].step());
        for group in 0..G {
            let factor = weights[group].factors[part].as_floats();
            let scale = if F::SHAPE.has_byte_factors() { factor } else { factor * step };
            sums[token][group] = dots[token][group].to_floats().mul_add(scale, sums[token][group]).pin();
        }
    }
}
