//! Dot products on x86 CPUs without VNNI, where `vpmaddubsw` adds pairs of products into the `i16` halves of a word.
//!
//! The products of a chain of words accumulate in those halves, and the chain is then widened to 32 bits. The narrower
//! the weights are, the longer a chain can be without overflow, and the fewer instructions a dot product takes.
//!
//! For biased weights, a chain starts at minus the bias times the sum of its activations. Its sum may wrap on the way,
//! and only the true sum at the end has to fit.

use super::{DotProduct, SubBlock, Sums, Tile, add_scaled};
use crate::isa::dot::{Basic, Halves};
use crate::isa::{Floats, Ints, Isa};
use crate::kernels::matmul::activations::{BLOCK_WORDS, Block, Corrections, Encoding};
use crate::kernels::matmul::formats::{Factors, Format, Quants, Shape, bits};
use crate::kernels::unrolled;
use std::marker::PhantomData;

pub struct HalfSums<S>(PhantomData<S>);

/// The most words whose products fit in an `i16`, two from each word, for weights up to `magnitude`.
const fn longest_chain(magnitude: u8) -> usize {
    i16::MAX as usize / (2 * 127 * magnitude as usize)
}

const fn encoding(shape: Shape) -> Encoding {
    let Shape { max, bias, parts, factors } = shape;
    let longest = longest_chain(if bias > max - bias { bias } else { max - bias });
    let (words, is_guarded) = (BLOCK_WORDS / parts, longest < 2);
    let length = if is_guarded { 2 } else { 1 << longest.ilog2() };
    let chains = if length < words { words / length } else { 1 };
    if shape.has_mins() {
        Encoding { parts, chains: 1, corrections: Corrections::Floats(1), is_guarded }
    } else if matches!(factors, Factors::None) && longest_chain(max) >= BLOCK_WORDS {
        // The biased sum fits too, and the bias then costs nothing: it turns a multiplication into a multiply-add.
        Encoding { parts, chains, corrections: Corrections::Floats(-(bias as i16)), is_guarded }
    } else {
        Encoding { parts, chains, corrections: Corrections::Halves(-(bias as i16)), is_guarded }
    }
}

/// The chains in each part of a sub-block.
const fn chains(shape: Shape) -> usize {
    if shape.has_mins() {
        (BLOCK_WORDS / shape.parts).div_ceil(longest_chain(shape.max))
    } else {
        encoding(shape).chains
    }
}

impl<S: Isa<Ints: Halves>> HalfSums<S> {
    /// Adds the widened sums of one chain to `dots`, times the part's factors if those are bytes. The chain is every
    /// `chains`th word of its part, from word `chain` on.
    #[inline(always)]
    fn add_chain<F: Format, const G: usize, const N: usize>(
        isa: S,
        (weights, part, chain): (&[SubBlock<S>; G], usize, usize),
        activations: [Block<'_>; N],
        dots: &mut Tile<S::Ints, G, N>,
    ) {
        let (chains, words) = (const { chains(F::SHAPE) }, BLOCK_WORDS / F::SHAPE.parts);
        let mut halves = [[isa.splat_word(0); G]; N];
        if let Corrections::Halves(_) = Self::encoding::<F>().corrections {
            for token in 0..N {
                halves[token] = [isa.splat_word(activations[token].correction(part * chains + chain)); G];
            }
        }
        unrolled!(link in [0, 1, 2, 3, 4, 5, 6, 7] {
            if link * chains < words {
                let word = part * words + link * chains + chain;
                for token in 0..N {
                    let values = isa.splat_word(activations[token].word(word));
                    for group in 0..G {
                        let products = weights[group].quants[word].dot_bytes(values);
                        halves[token][group] = halves[token][group].add_halves(products).pin();
                    }
                }
            }
        });
        for token in 0..N {
            for group in 0..G {
                let factor = if F::SHAPE.has_byte_factors() {
                    weights[group].factors[part]
                } else {
                    isa.splat_word(0x0001_0001)
                };
                dots[token][group] = dots[token][group].add_words(halves[token][group].dot_halves(factor)).pin();
            }
        }
    }

    /// Scales the dot products of a whole sub-block, and adds them to `sums`.
    #[inline(always)]
    fn finish<F: Format, const G: usize, const N: usize>(
        isa: S,
        (dots, weights): (&Tile<S::Ints, G, N>, &[SubBlock<S>; G]),
        activations: [Block<'_>; N],
        sums: &mut Sums<Self, G, N>,
    ) {
        let corrects_bias = matches!(Self::encoding::<F>().corrections, Corrections::Floats(..0));
        if !F::SHAPE.has_byte_factors() && !corrects_bias {
            return add_scaled(isa, dots, (weights, F::SHAPE.parts - 1), activations, sums);
        }
        for token in 0..N {
            let step = isa.splat(activations[token].step());
            let correction = isa.splat_word(activations[token].correction(0)).as_floats();
            for group in 0..G {
                let (dot, sum) = (dots[token][group].to_floats(), sums[token][group]);
                let scale = weights[group].factors[0].as_floats();
                let sum = if corrects_bias {
                    dot.mul_add(step, correction).mul_add(scale, sum)
                } else {
                    dot.mul_add(step, sum)
                };
                sums[token][group] = sum.pin();
            }
        }
    }
}

impl<S: Isa<Ints: Halves>> DotProduct for HalfSums<S> {
    type Isa = S;
    type Token = Basic<S>;
    type Streamed = Self;

    /// With 16 registers: 8 accumulators, 2 vectors of weights, a broadcast and a product.
    const TILE_TOKENS: usize = if S::REGISTERS < 32 { 4 } else { 6 };
    const HAS_INTEGER_FACTORS: bool = true;

    #[inline(always)]
    fn encoding<F: Format>() -> Encoding {
        const { encoding(F::SHAPE) }
    }

    #[inline(always)]
    fn prepare<F: Format>(_: Basic<S>, quants: Quants<S>) -> Quants<S> {
        quants
    }

    /// The factor is in both halves of each word, so that widening a chain applies it for free.
    #[inline(always)]
    fn byte_factor<F: Format>(isa: S, (factors, byte): (S::Ints, usize), _: S::Floats) -> S::Ints {
        const TO_LOW_BYTES: [[u8; 16]; 4] = bits::for_each_byte([true, false, true, false]);
        const TO_HIGH_BYTES: [[u8; 16]; 4] = bits::for_each_byte([false, true, false, true]);
        match F::SHAPE.factors {
            Factors::Signed => factors.shuffle(isa.repeat(&TO_HIGH_BYTES[byte])).high_bytes(),
            _ => factors.shuffle(isa.repeat(&TO_LOW_BYTES[byte])),
        }
    }

    #[inline(always)]
    fn multiply<F: Format, const G: usize, const N: usize>(
        Basic(isa): Basic<S>,
        weights: &[SubBlock<S>; G],
        activations: [Block<'_>; N],
        sums: &mut Sums<Self, G, N>,
    ) {
        let (chains, zeros) = (const { chains(F::SHAPE) }, [[isa.splat_word(0); G]; N]);
        let mut dots = zeros;
        unrolled!(index in [0, 1, 2, 3] {
            if index < F::SHAPE.parts * chains {
                let chain = (weights, index / chains, index % chains);
                if index == chains && matches!(F::SHAPE.factors, Factors::Floats) {
                    add_scaled(isa, &dots, (weights, 0), activations, sums);
                    dots = zeros;
                }
                if F::SHAPE.parts * chains < 4 {
                    Self::add_chain::<F, G, N>(isa, chain, activations, &mut dots);
                } else {
                    // The weights of so short a chain fit in registers, and one token at a time leaves room for `dots`.
                    for token in 0..N {
                        let dots = std::array::from_mut(&mut dots[token]);
                        Self::add_chain::<F, G, 1>(isa, chain, [activations[token]], dots);
                    }
                }
            }
        });
        Self::finish::<F, G, N>(isa, (&dots, weights), activations, sums);
    }
}
