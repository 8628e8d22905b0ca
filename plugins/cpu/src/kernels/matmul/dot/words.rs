//! Dot products with an instruction that accumulates in 32 bits: x86's `vpdpbusd` and Arm's `sdot`. Nothing can
//! overflow, so the activations use all 8 bits.

use super::{DotProduct, SubBlock, Sums, Tile, add_scaled};
use crate::isa::dot::{DotBytes, IntsOf};
use crate::isa::{Ints, Isa};
use crate::kernels::matmul::activations::{BLOCK_WORDS, Block, Corrections, Encoding};
use crate::kernels::matmul::formats::{Format, Quants, bits};
use crate::kernels::unrolled;
use std::marker::PhantomData;

pub struct WordSums<E>(PhantomData<E>);

impl<E: DotBytes> WordSums<E> {
    /// Whether the quants must become signed, because the instruction would misread their top bit. Their bias is 128.
    const fn removes_bias<F: Format>() -> bool {
        assert!(F::SHAPE.max < 128 || F::SHAPE.bias == 128);
        E::SIGNED_WEIGHTS && F::SHAPE.max >= 128
    }

    /// The accumulators for a part, which start at minus the bias times the sum of the activations.
    #[inline(always)]
    pub(super) fn start<F: Format, const G: usize, const N: usize>(
        isa: E::Isa,
        activations: [Block<'_>; N],
        part: usize,
    ) -> Tile<IntsOf<E>, G, N> {
        let mut dots = [[isa.splat_word(0); G]; N];
        if let Corrections::Words(_) = Self::encoding::<F>().corrections {
            for token in 0..N {
                dots[token] = [isa.splat_word(activations[token].correction(part)); G];
            }
        }
        dots
    }
}

impl<E: DotBytes> DotProduct for WordSums<E> {
    type Isa = E::Isa;
    type Token = E;
    type Streamed = Self;

    const TILE_TOKENS: usize = E::TILE_TOKENS;

    #[inline(always)]
    fn encoding<F: Format>() -> Encoding {
        const {
            let is_biased = !F::SHAPE.has_mins() && !Self::removes_bias::<F>();
            let corrections =
                if is_biased { Corrections::Words(-(F::SHAPE.bias as i16)) } else { Corrections::Floats(1) };
            Encoding { parts: F::SHAPE.parts, chains: 1, corrections, is_guarded: false }
        }
    }

    #[inline(always)]
    fn prepare<F: Format>(token: E, mut quants: Quants<E::Isa>) -> Quants<E::Isa> {
        if const { Self::removes_bias::<F>() } {
            for word in 0..BLOCK_WORDS {
                quants[word] = quants[word] ^ bits::splat_byte(token.isa(), 0x80);
            }
        }
        quants
    }

    #[inline(always)]
    fn multiply<F: Format, const G: usize, const N: usize>(
        instruction: E,
        weights: &[SubBlock<E::Isa>; G],
        activations: [Block<'_>; N],
        sums: &mut Sums<Self, G, N>,
    ) {
        let (isa, words) = (instruction.isa(), BLOCK_WORDS / F::SHAPE.parts);
        let mut dots = Self::start::<F, G, N>(isa, activations, 0);
        unrolled!(word in [0, 1, 2, 3, 4, 5, 6, 7] {
            if word == words {
                add_scaled(isa, &dots, (weights, 0), activations, sums);
                dots = Self::start::<F, G, N>(isa, activations, 1);
            }
            for token in 0..N {
                let values = isa.splat_word(activations[token].word(word));
                for group in 0..G {
                    dots[token][group] = instruction.dot(dots[token][group], weights[group].quants[word], values).pin();
                }
            }
        });
        add_scaled(isa, &dots, (weights, F::SHAPE.parts - 1), activations, sums);
    }
}
