//! What turns a block's sums into results: its scales and minimums, for each row of a group.

use super::inputs::{ByteBlock, GuardedBlock};
use super::units::Tile;
use crate::isa::{Floats, Ints, Isa};

pub trait Scales<S: Isa, B>: Copy {
    type Dot;

    /// Adds one block's products of `G` groups with `N` inputs. An input has a `B` for each run.
    fn apply<const G: usize, const N: usize>(
        isa: S,
        scales: &[Self; G],
        inputs: [&[B]; N],
        dots: &Tile<Self::Dot, G, N>,
        sums: &mut Tile<S::Floats, G, N>,
    );
}

/// `scale * q`, for a block of one run.
#[derive(Clone, Copy)]
pub struct Signed<S: Isa>(pub S::Floats);

impl<S: Isa> Scales<S, GuardedBlock> for Signed<S> {
    type Dot = S::Ints;

    #[inline(always)]
    fn apply<const G: usize, const N: usize>(
        isa: S,
        scales: &[Self; G],
        inputs: [&[GuardedBlock]; N],
        dots: &Tile<S::Ints, G, N>,
        sums: &mut Tile<S::Floats, G, N>,
    ) {
        for input in 0..N {
            let step = isa.splat(inputs[input][0].scale);
            for group in 0..G {
                let sum = &mut sums[input][group];
                *sum = dots[input][group].to_floats().mul_add(scales[group].0 * step, *sum);
            }
        }
    }
}

/// `scale * (q - 8 * EIGHTS)`, for a block of one run.
#[derive(Clone, Copy)]
pub struct Centred<S: Isa, const EIGHTS: u8>(pub S::Floats);

impl<S: Isa, const EIGHTS: u8> Scales<S, ByteBlock> for Centred<S, EIGHTS> {
    type Dot = S::Ints;

    #[inline(always)]
    fn apply<const G: usize, const N: usize>(
        isa: S,
        scales: &[Self; G],
        inputs: [&[ByteBlock]; N],
        dots: &Tile<S::Ints, G, N>,
        sums: &mut Tile<S::Floats, G, N>,
    ) {
        for input in 0..N {
            let block = &inputs[input][0];
            let (step, offset) = (isa.splat(block.scale), isa.splat(block.offset) * isa.splat(EIGHTS.into()));
            for group in 0..G {
                let sum = &mut sums[input][group];
                *sum = dots[input][group].to_floats().mul_add(step, offset).mul_add(scales[group].0, *sum);
            }
        }
    }
}

/// `scale * q + min`, for a block of one run. The activations' sum stays in F32: ggml's Q8_1 keeps it in F16, which
/// overflows once 32 activations average 2048.
#[derive(Clone, Copy)]
pub struct Shifted<S: Isa> {
    scale: S::Floats,
    /// The factor of [`ByteBlock::offset`].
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
        inputs: [&[ByteBlock]; N],
        dots: &Tile<S::Ints, G, N>,
        sums: &mut Tile<S::Floats, G, N>,
    ) {
        for input in 0..N {
            let (step, offset) = (isa.splat(inputs[input][0].scale), isa.splat(inputs[input][0].offset));
            for group in 0..G {
                let Self { scale, minus_eighth_of_min } = scales[group];
                let shifted = minus_eighth_of_min.mul_add(offset, sums[input][group]);
                sums[input][group] = dots[input][group].to_floats().mul_add(scale * step, shifted);
            }
        }
    }
}

/// `scale * q`, for a block of several runs, whose sums have met the inputs' steps already.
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
        for input in 0..N {
            for group in 0..G {
                sums[input][group] = dots[input][group].mul_add(scales[group].0, sums[input][group]);
            }
        }
    }
}

/// `scale * q - min`, with a minimum for each of eight runs.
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
        inputs: [&[ByteBlock]; N],
        dots: &Tile<S::Floats, G, N>,
        sums: &mut Tile<S::Floats, G, N>,
    ) {
        let mut linear = [scales[0].linear; G];
        for group in 0..G {
            linear[group] = scales[group].linear;
        }
        Linear::apply(isa, &linear, inputs, dots, sums);
        for run in 0..8 {
            for input in 0..N {
                let offset = isa.splat(inputs[input][run].offset);
                for group in 0..G {
                    sums[input][group] = scales[group].eighths_of_mins[run].mul_add(offset, sums[input][group]);
                }
            }
        }
    }
}
