//! What turns a block's integer sums into floats: its scales and minimums, for each row of a group.

use super::inputs::{ByteBlock, GuardedBlock};
use super::units::Dots;
use crate::isa::{Floats, Ints, Isa};

/// A vector of results for each of `N` inputs and `G` groups.
pub type Sums<S, const G: usize, const N: usize> = [[<S as Isa>::Floats; G]; N];

pub trait Scales<S: Isa, B>: Copy {
    /// Adds one block's products of `G` groups with `N` inputs. An input has a `B` for each run, all with one scale.
    fn apply<const G: usize, const N: usize>(
        isa: S,
        scales: &[Self; G],
        inputs: [&[B]; N],
        dots: &Dots<S, G, N>,
        sums: &mut Sums<S, G, N>,
    );
}

/// `scale * q`
#[derive(Clone, Copy)]
pub struct Linear<S: Isa>(pub S::Floats);

macro_rules! linear {
    ($($block:ty),*) => {$(
        impl<S: Isa> Scales<S, $block> for Linear<S> {
            #[inline(always)]
            fn apply<const G: usize, const N: usize>(
                isa: S,
                scales: &[Self; G],
                inputs: [&[$block]; N],
                dots: &Dots<S, G, N>,
                sums: &mut Sums<S, G, N>,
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
    )*};
}
linear!(ByteBlock, GuardedBlock);

/// `scale * (q - 8 * EIGHTS)`, for a block of one run.
#[derive(Clone, Copy)]
pub struct Centred<S: Isa, const EIGHTS: u8>(pub S::Floats);

impl<S: Isa, const EIGHTS: u8> Scales<S, ByteBlock> for Centred<S, EIGHTS> {
    #[inline(always)]
    fn apply<const G: usize, const N: usize>(
        isa: S,
        scales: &[Self; G],
        inputs: [&[ByteBlock]; N],
        dots: &Dots<S, G, N>,
        sums: &mut Sums<S, G, N>,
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

/// `scale * q - min`, with a minimum for each of eight runs.
#[derive(Clone, Copy)]
pub struct Affine<S: Isa> {
    pub scale: S::Floats,
    pub eighths_of_mins: [S::Floats; 8],
}

impl<S: Isa> Scales<S, ByteBlock> for Affine<S> {
    #[inline(always)]
    fn apply<const G: usize, const N: usize>(
        isa: S,
        scales: &[Self; G],
        inputs: [&[ByteBlock]; N],
        dots: &Dots<S, G, N>,
        sums: &mut Sums<S, G, N>,
    ) {
        let mut linear = [Linear::<S>(scales[0].scale); G];
        for group in 0..G {
            linear[group] = Linear(scales[group].scale);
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
