//! Matmul kernels. Each call multiplies a strip of weight rows by some rows of activations, which are called tokens
//! here.
//!
//! The quantized kernels work on row groups, with one weight row in each SIMD lane. A vector holds four adjacent
//! weights of each row, and is multiplied by a broadcast word of four activations. So each lane accumulates one result:
//! there are no horizontal sums, and one instruction applies the scales of a whole group.

pub mod activations;
pub mod float;
mod formats;
mod prefetch;
mod quantized;
mod scales;
mod sources;
mod stock;
mod units;

use super::convert::{Bf16, F16, F32};
use crate::isa::Isa;
use activations::Encoding;
use formats::{Format, Iq4Nl, Q4_0, Q4_1, Q4K, Q5_0, Q5_1, Q5K, Q6K, Q8_0};
use ggml_plugin_sdk::{RowDot, Type};
pub use prefetch::Prefetch;
use sources::{Interleaved, Plain, Source};

/// Bytes of scratch memory that a kernel needs for its panel, the tile of weights that it has unpacked.
pub const PANEL_BYTES: usize = 96 << 10;

/// Tokens that the quantized kernels multiply at once.
pub const TILE_TOKENS: usize = 4;

/// The work of one kernel call: `sums[token][row] = dot(weights[row], activations[token])`.
///
/// A strip is valid if `weights` is readable for `rows` rows of `depth` elements, each of `activations` is readable for
/// `depth` elements, and every field meets its description. Nothing else may access `sums` or `panel` during the call.
#[derive(Clone, Copy)]
pub struct Strip<'a> {
    pub weights: *const u8,
    /// Bytes from one weight row to the next. For interleaved weights, the size of a row.
    pub row_stride: usize,
    /// The number of weight rows: a nonzero multiple of the SIMD lanes.
    pub rows: usize,
    /// The rows that this thread will read from `weights` on, including this strip's. It limits prefetching.
    pub rows_ahead: usize,
    /// The streaming kernels' prefetch strategy.
    pub prefetch: Prefetch,
    /// Elements in a row: whole blocks of the weights' type.
    pub depth: usize,
    /// One aligned row for each token, in the kernel's encoding. There is at least one.
    pub activations: &'a [*const u8],
    /// The results. Kernels write whole tiles, so the tokens are padded to a multiple of [`TILE_TOKENS`], and the rows
    /// to a multiple of two row groups.
    pub sums: *mut f32,
    /// Floats from one token's sums to the next token's.
    pub sums_stride: usize,
    /// Scratch memory of [`PANEL_BYTES`], aligned to a cache line.
    pub panel: *mut u8,
}

/// The matmul kernel for one type and layout of weights.
#[derive(Clone, Copy)]
pub enum Kernel<S> {
    Own {
        /// How the activations must be quantized. `None` means that they stay F32.
        encoding: Option<Encoding>,
        /// Up to this many tokens, streaming is faster than tiling.
        max_streamed: usize,
        /// Multiplies the weights as they are read from memory.
        stream: unsafe fn(S, &Strip<'_>),
        /// Unpacks a panel of weights into the L1 cache, and multiplies it by every token.
        tile: unsafe fn(S, &Strip<'_>),
    },
    /// The stock plugin's dot-product kernel, which can only stream.
    Stock(RowDot),
}

impl<S: Isa> Kernel<S> {
    pub fn streams(&self, tokens: usize) -> bool {
        match *self {
            Self::Own { max_streamed, .. } => tokens <= max_streamed,
            Self::Stock(_) => true,
        }
    }

    /// Streams or tiles, whichever is faster for the strip's number of tokens.
    ///
    /// # Safety
    /// `strip` must be valid, as [`Strip`] defines, with the weight type, layout and activation encoding of this
    /// kernel.
    pub unsafe fn multiply(&self, isa: S, strip: &Strip<'_>) {
        // SAFETY: each of these functions needs a valid strip in this kernel's formats, which the caller guarantees.
        unsafe {
            match self {
                Self::Own { stream, .. } if self.streams(strip.activations.len()) => stream(isa, strip),
                Self::Own { tile, .. } => tile(isa, strip),
                Self::Stock(kernel) => stock::stream(isa, kernel, strip),
            }
        }
    }

    /// For weights in ggml's layout.
    pub fn plain(ty: Type) -> Option<Self> {
        Some(match ty {
            Type::F32 => float::kernel::<S, F32>(),
            Type::F16 => float::kernel::<S, F16>(),
            Type::BF16 => float::kernel::<S, Bf16>(),
            Type::Q4_0 => Self::quantized::<Q4_0, Plain>(),
            Type::Q5_0 => Self::quantized::<Q5_0, Plain>(),
            Type::Q4_1 => Self::quantized::<Q4_1, Plain>(),
            Type::Q5_1 => Self::quantized::<Q5_1, Plain>(),
            Type::Q8_0 => Self::quantized::<Q8_0, Plain>(),
            Type::IQ4_NL => Self::quantized::<Iq4Nl, Plain>(),
            Type::Q4_K => Self::quantized::<Q4K, Plain>(),
            Type::Q5_K => Self::quantized::<Q5K, Plain>(),
            Type::Q6_K => Self::quantized::<Q6K, Plain>(),
            _ => return None,
        })
    }

    /// For weights in the layout of [`Interleaving`](crate::interleave::Interleaving).
    pub fn interleaved(ty: Type) -> Option<Self> {
        match ty {
            Type::Q4_0 => Some(Self::quantized::<Q4_0, Interleaved>()),
            Type::IQ4_NL => Some(Self::quantized::<Iq4Nl, Interleaved>()),
            Type::Q4_K => Some(Self::quantized::<Q4K, Interleaved>()),
            _ => None,
        }
    }

    fn quantized<F: Format, L: Source>() -> Self {
        Self::Own {
            encoding: Some(F::ENCODING),
            max_streamed: 8,
            stream: quantized::stream::<S, F, L>,
            tile: quantized::tile::<S, F, L>,
        }
    }
}
