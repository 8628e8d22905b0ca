//! Unpacks ggml's quantized block formats into bytes and scales, for all rows of a row group at once. A format knows
//! nothing of how they are multiplied.
//!
//! A sub-block is 32 weights, and has one or two parts that are scaled separately. Every weight is
//! `scale * factor * (quant - bias) + min_scale * min`, where `factor` and `min` belong to its part.

pub mod bits;
pub mod codebook;
mod four_bit_tables;
mod iq1;
mod iq2;
mod iq3;
mod k_quants;
mod short_blocks;

pub use four_bit_tables::{Iq4Nl, Iq4Xs, MxFp4, NvFp4};
pub use iq1::{Iq1M, Iq1S};
pub use iq2::{Iq2S, Iq2Xs, Iq2Xxs};
pub use iq3::{Iq3S, Iq3Xxs};
pub use k_quants::{Q2K, Q3K, Q4K, Q5K, Q6K};
pub use short_blocks::{Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, SmallIntegers};

use super::activations::BLOCK_WORDS;
use super::sources::Blocks;
use crate::isa::Isa;
use codebook::{Entries, Recipe};

/// The quants of a sub-block, as unsigned bytes: vector `w` holds weights `4 * w` to `4 * w + 3` of every row.
pub type Quants<S> = [<S as Isa>::Ints; BLOCK_WORDS];

/// A quantized weight type.
pub trait Format: 'static {
    const LAYOUT: Layout;
    const SHAPE: Shape;
    /// After this many sub-blocks, [`quants`](Self::quants) shifts by the same amounts again: 1, 2, 4 or 8. Kernels unroll
    /// their loops that far.
    const PERIOD: usize = 1;
    /// How to get the codebook, if the quants index one.
    const CODEBOOK: Option<Recipe> = None;

    fn scales<S: Isa>(blocks: Blocks<'_, S>) -> Scales<S>;

    /// Codebook index number `at` of sub-block number `sub`, in the low bits of each word.
    #[inline(always)]
    fn index<S: Isa>(blocks: Blocks<'_, S>, _sub: usize, _at: usize) -> S::Ints {
        blocks.isa.splat_word(0)
    }

    /// The quants of sub-block number `sub`.
    fn quants<S: Isa>(blocks: Blocks<'_, S>, sub: usize, entries: Entries<'_, S>) -> Quants<S>;
}

/// How a block is stored: whole words, and perhaps a shorter scale beside them.
#[derive(Clone, Copy)]
pub struct Layout {
    pub sub_blocks: usize,
    pub words: usize,
    pub loose_scale: LooseScale,
}

#[derive(Clone, Copy)]
pub enum LooseScale {
    None,
    F16First,
    F16Last,
    /// One byte, with a power of two.
    ExponentFirst,
}

impl Layout {
    /// A block of 32 weights.
    const fn short(loose_scale: LooseScale, words: usize) -> Self {
        Self { sub_blocks: 1, words, loose_scale }
    }

    /// A block of 256 weights.
    const fn long(loose_scale: LooseScale, words: usize) -> Self {
        Self { sub_blocks: 8, words, loose_scale }
    }

    /// The offset of the first word.
    #[inline(always)]
    pub const fn words_at(self) -> usize {
        match self.loose_scale {
            LooseScale::None | LooseScale::F16Last => 0,
            LooseScale::ExponentFirst => 1,
            LooseScale::F16First => 2,
        }
    }

    #[inline(always)]
    pub const fn bytes(self) -> usize {
        self.words_at() + 4 * self.words + if matches!(self.loose_scale, LooseScale::F16Last) { 2 } else { 0 }
    }
}

/// What a dot product needs to know about a format's numbers.
#[derive(Clone, Copy)]
pub struct Shape {
    /// The largest quant.
    pub max: u8,
    /// The quant that stands for zero. It is 0 in a format with minimums.
    pub bias: u8,
    /// The parts of a sub-block: 1 or 2.
    pub parts: usize,
    pub factors: Factors,
}

/// What [`Scales::factors`] holds.
#[derive(Clone, Copy)]
pub enum Factors {
    /// Nothing: the block has a single part, whose factor and minimum are 1.
    None,
    /// A byte for each part, in order.
    Unsigned,
    Signed,
    /// A vector of F32 for each part, which includes the block's scale.
    Floats,
}

impl Shape {
    /// One part in each sub-block, with quants from `0` to `max` and minimums.
    const fn with_mins(max: u8, factors: Factors) -> Self {
        Self { max, bias: 0, parts: 1, factors }
    }

    /// One part in each sub-block, with weights from `lowest` to `highest` times its scale.
    const fn centred(lowest: i8, highest: u8, factors: Factors) -> Self {
        Self { max: lowest.unsigned_abs() + highest, bias: lowest.unsigned_abs(), parts: 1, factors }
    }

    const fn in_two_parts(self) -> Self {
        Self { parts: 2, ..self }
    }

    #[inline(always)]
    pub const fn has_mins(self) -> bool {
        self.bias == 0
    }

    /// Whether the factors are integers, so that the block's scale remains to be applied to its sums.
    #[inline(always)]
    pub const fn has_byte_factors(self) -> bool {
        matches!(self.factors, Factors::Unsigned | Factors::Signed)
    }
}

/// A block's scales. A format fills in only the fields that its [`Shape`] calls for.
#[derive(Clone, Copy)]
pub struct Scales<S: Isa> {
    pub scale: S::Floats,
    pub factors: [S::Ints; 4],
    pub min_scale: S::Floats,
    /// An unsigned byte for each part, in order, if the factors are bytes.
    pub mins: [S::Ints; 4],
}

impl<S: Isa> Scales<S> {
    #[inline(always)]
    fn new<const N: usize>(isa: S, scale: S::Floats, factors: [S::Ints; N]) -> Self {
        let zeros = [isa.splat_word(0); 4];
        let mut scales = Self { scale, factors: zeros, min_scale: isa.splat(0.0), mins: zeros };
        scales.factors[..N].copy_from_slice(&factors);
        scales
    }

    #[inline(always)]
    fn with_mins<const N: usize>(mut self, min_scale: S::Floats, mins: [S::Ints; N]) -> Self {
        self.min_scale = min_scale;
        self.mins[..N].copy_from_slice(&mins);
        self
    }
}

/// An array with `$value` for each `$index`. Unlike `array::from_fn`, it is always inlined.
macro_rules! vectors {
    ($index:ident in [$($number:literal),*] => $value:expr) => {
        [$({
            let $index: usize = $number;
            $value
        }),*]
    };
}
use vectors;

/// [`Quants`] with `$value` for each `$word`.
macro_rules! each_word {
    ($word:ident => $value:expr) => {
        super::vectors!($word in [0, 1, 2, 3, 4, 5, 6, 7] => $value)
    };
}
use each_word;
