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
    /// Whether `multiply` applies byte factors as integers. If not, it takes them as F32, times the block's scale.
    const HAS_INTEGER_FACTORS: bool = false;

    /// The encoding that the activations need for weights of format `F`. It is known at compile time.
    fn encoding<F: Format>() -> Encoding;

    /// Brings quants into the form that `multiply` takes.
    fn prepare<F: Format>(token: Self::Token, quants: Quants<Self::Isa>) -> Quants<Self::Isa>;

    /// Brings byte number `byte` of each word of `factors` into the form that `multiply` takes.
    #[inline(always)]
    fn byte_factor<F: Format>(
        isa: Self::Isa,
        (factors, byte): (<Self::Isa as Isa>::Ints, usize),
        scale: <Self::Isa as Isa>::Floats,
    ) -> <Self::Isa as Isa>::Ints {
        let factors = match F::SHAPE.factors {
            Factors::Signed => factors.shift_left(24 - 8 * byte as u32).shift_right_signed(24),
            _ => bits::byte(isa, factors, byte),
        };
        (factors.to_floats() * scale).to_bits()
    }

    /// Adds to `sums` the dot products of `G` row groups with `N` tokens, times their factors and the activations'
    /// steps. It leaves out the minimums, and the block's scale if it [is deferred](defers_scale).
    fn multiply<F: Format, const G: usize, const N: usize>(
        token: Self::Token,
        weights: &[SubBlock<Self::Isa>; G],
        activations: [Block<'_>; N],
        sums: &mut Sums<Self, G, N>,
    );
}

/// Whether a block's dot products are summed first, and [`add_block`] then applies the block's scale.
#[inline(always)]
pub const fn defers_scale<D: DotProduct, F: Format>() -> bool {
    D::HAS_INTEGER_FACTORS && F::SHAPE.has_byte_factors()
}

/// Adds a block's `unscaled` sums, times its scales, to `totals`.
#[inline(always)]
pub fn add_block<V: Floats, const G: usize, const N: usize>(
    unscaled: &Tile<V, G, N>,
    scales: &[V; G],
    totals: &mut Tile<V, G, N>,
) {
    for token in 0..N {
        for group in 0..G {
            totals[token][group] = unscaled[token][group].mul_add(scales[group], totals[token][group]);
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
                factors[part] = D::byte_factor::<F>(isa, (scales.factors[index / 4], index % 4), scales.scale);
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

/// Adds `dots` times the F32 factors of a part and the activations' steps.
#[inline(always)]
fn add_scaled<S: Isa, const G: usize, const N: usize>(
    isa: S,
    dots: &Tile<S::Ints, G, N>,
    (weights, part): (&[SubBlock<S>; G], usize),
    activations: [Block<'_>; N],
    sums: &mut Tile<S::Floats, G, N>,
) {
    for token in 0..N {
        let step = isa.splat(activations[token].step());
        for group in 0..G {
            let scale = weights[group].factors[part].as_floats() * step;
            sums[token][group] = dots[token][group].to_floats().mul_add(scale, sums[token][group]).pin();
        }
    }
}
