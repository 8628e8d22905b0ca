//! Applies a weight block's scales and minimums to its dot products. Each vector has one lane for each row of a group.

use super::activations::{ByteBlock, GuardedBlock};
use super::units::Tile;
use crate::isa::{Floats, Ints, Isa};

/// The scales of one weight block, for activation blocks of type `B`.
pub trait Scales<S: Isa, B>: Copy {
    type Dot;

    /// Scales one block's `dots`, for `G` row groups and `N` tokens, and adds them to `sums`. Each token has one
    /// activation block for each sub-block of the weights.
    fn apply<const G: usize, const N: usize>(
        isa: S,
        scales: &[Self; G],
        activations: [&[B]; N],
        dots: &Tile<Self::Dot, G, N>,
        sums: &mut Tile<S::Floats, G, N>,
    );
}

/// For Q8_0 and IQ4_NL, whose weights are `scale * q`.
#[derive(Clone, Copy)]
pub struct Signed<S: Isa>(pub S::Floats);

impl<S: Isa> Scales<S, GuardedBlock> for Signed<S> {
    type Dot = S::Ints;

    #[inline(always)]
    fn apply<const G: usize, const N: usize>(
        isa: S,
        scales: &[Self; G],
        activations: [&[GuardedBlock]; N],
        dots: &Tile<S::Ints, G, N>,
        sums: &mut Tile<S::Floats, G, N>,
    ) {
        for token in 0..N {
            let step = isa.splat(activations[token][0].scale);
            for group in 0..G {
                let sum = &mut sums[token][group];
                *sum = dots[token][group].to_floats().mul_add(scales[group].0 * step, *sum);
            }
        }
    }
}

/// For Q4_0 and Q5_0, whose weights are `scale * (q - 8 * EIGHTS)`.
#[derive(Clone, Copy)]
pub struct Centred<S: Isa, const EIGHTS: u8>(pub S::Floats);

impl<S: Isa, const EIGHTS: u8> Scales<S, ByteBlock> for Centred<S, EIGHTS> {
    type Dot = S::Ints;

    #[inline(always)]
    fn apply<const G: usize, const N: usize>(
        isa: S,
        scales: &[Self; G],
        activations: [&[ByteBlock]; N],
        dots: &Tile<S::Ints, G, N>,
        sums: &mut Tile<S::Floats, G, N>,
    ) {
        for token in 0..N {
            let block = &activations[token][0];
            let (step, offset) = (isa.splat(block.scale), isa.splat(block.offset) * isa.splat(EIGHTS.into()));
            for group in 0..G {
                let sum = &mut sums[token][group];
                *sum = dots[token][group].to_floats().mul_add(step, offset).mul_add(scales[group].0, *sum);
            }
        }
    }
}

/// For Q4_1 and Q5_1, whose weights are `scale * q + min`. The activations' sum stays in F32: ggml's Q8_1 keeps it in
/// F16, which overflows once 32 activations average 2048.
#[derive(Clone, Copy)]
pub struct Shifted<S: Isa> {
    scale: S::Floats,
    /// Multiplied by [`ByteBlock::offset`], this gives `min` times the sum of the activations.
    minus_eighth_of_min: S::Floats,
}

impl<S: Isa> Shifted<S> {
    #[inline(always)]
    pub fn new(isa: S, scale: S::Floats, min: S::Floats) -> Self {
        Self { scale, minus_eighth_of_min: min * isa.splat(-0.125) }
    }
}

impl<S: Isa> Scales<S, ByteBlock> for Shifted<S> {
    type Dot = S::Ints;

    #[inline(always)]
    fn apply<const G: usize, const N: usize>(
        isa: S,
        scales: &[Self; G],
        activations: [&[ByteBlock]; N],
        dots: &Tile<S::Ints, G, N>,
        sums: &mut Tile<S::Floats, G, N>,
    ) {
        for token in 0..N {
            let (step, offset) = (isa.splat(activations[token][0].scale), isa.splat(activations[token][0].offset));
            for group in 0..G {
                let Self { scale, minus_eighth_of_min } = scales[group];
                let shifted = minus_eighth_of_min.mul_add(offset, sums[token][group]);
                sums[token][group] = dots[token][group].to_floats().mul_add(scale * step, shifted);
            }
        }
    }
}

/// The super-block scale of a K-quant. The dot products already include the sub-block and activation scales.
#[derive(Clone, Copy)]
pub struct Linear<S: Isa>(pub S::Floats);

impl<S: Isa> Scales<S, ByteBlock> for Linear<S> {
    type Dot = S::Floats;

    #[inline(always)]
    fn apply<const G: usize, const N: usize>(
        _: S,
        scales: &[Self; G],
        _: [&[ByteBlock]; N],
        dots: &Tile<S::Floats, G, N>,
        sums: &mut Tile<S::Floats, G, N>,
    ) {
        for token in 0..N {
            for group in 0..G {
                sums[token][group] = dots[token][group].mul_add(scales[group].0, sums[token][group]);
            }
        }
    }
}

/// For Q4_K and Q5_K, whose weights are `scale * q - min`, with a minimum for each of the eight sub-blocks.
#[derive(Clone, Copy)]
pub struct Affine<S: Isa> {
    pub linear: Linear<S>,
    pub eighths_of_mins: [S::Floats; 8],
}

impl<S: Isa> Scales<S, ByteBlock> for Affine<S> {
    type Dot = S::Floats;

    #[inline(always)]
    fn apply<const G: usize, const N: usize>(
        isa: S,
        scales: &[Self; G],
        activations: [&[ByteBlock]; N],
        dots: &Tile<S::Floats, G, N>,
        sums: &mut Tile<S::Floats, G, N>,
    ) {
        let mut linear = [scales[0].linear; G];
        for group in 0..G {
            linear[group] = scales[group].linear;
        }
        Linear::apply(isa, &linear, activations, dots, sums);
        for sub in 0..8 {
            for token in 0..N {
                let offset = isa.splat(activations[token][sub].offset);
                for group in 0..G {
                    sums[token][group] = scales[group].eighths_of_mins[sub].mul_add(offset, sums[token][group]);
                }
            }
        }
    }
}
