//! Dot products with Arm's `smmla`, which does the work of two `sdot`s on two tokens at once.

use super::{DotProduct, SubBlock, Sums, WordSums, add_scaled};
use crate::isa::dot::DotMatrices;
use crate::kernels::matmul::activations::{BLOCK_WORDS, Block, Encoding};
use crate::kernels::matmul::formats::{Format, Quants};
use crate::kernels::unrolled;
use std::marker::PhantomData;

pub struct MatrixSums<E>(PhantomData<E>);

impl<E: DotMatrices> DotProduct for MatrixSums<E> {
    type Isa = E::Isa;
    type Token = E;
    type Streamed = WordSums<E>;

    const TILE_TOKENS: usize = E::TILE_TOKENS;

    #[inline(always)]
    fn encoding<F: Format>() -> Encoding {
        WordSums::<E>::encoding::<F>()
    }

    #[inline(always)]
    fn prepare<F: Format>(token: E, quants: Quants<E::Isa>) -> Quants<E::Isa> {
        let mut quants = WordSums::prepare::<F>(token, quants);
        for pair in quants.as_chunks_mut().0 {
            *pair = token.arrange(*pair);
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
        const { assert!(N.is_multiple_of(2)) };
        let (isa, words) = (instruction.isa(), BLOCK_WORDS / F::SHAPE.parts);
        for part in 0..F::SHAPE.parts {
            let mut dots = WordSums::<E>::start::<F, G, N>(isa, activations, part);
            let mut pairs = [[[dots[0][0]; 2]; G]; N];
            for pair in 0..N / 2 {
                for group in 0..G {
                    pairs[pair][group] = instruction.swap_sums([dots[2 * pair][group], dots[2 * pair + 1][group]]);
                }
            }
            unrolled!(word in [0, 2, 4, 6] {
                for pair in 0..if word < words { N / 2 } else { 0 } {
                    let word = part * words + word;
                    let eight = |block: Block<'_>| u64::from(block.word(word)) | u64::from(block.word(word + 1)) << 32;
                    let tokens = [eight(activations[2 * pair]), eight(activations[2 * pair + 1])];
                    for group in 0..G {
                        let quants = [weights[group].quants[word], weights[group].quants[word + 1]];
                        pairs[pair][group] = instruction.dot_matrices(pairs[pair][group], quants, tokens);
                    }
                }
            });
            for pair in 0..N / 2 {
                for group in 0..G {
                    [dots[2 * pair][group], dots[2 * pair + 1][group]] = instruction.swap_sums(pairs[pair][group]);
                }
            }
            add_scaled(isa, &dots, (weights, part), activations, sums);
        }
    }
}
