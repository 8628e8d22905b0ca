//! Matmul kernels. Each call multiplies a strip of weight rows by some rows of activations, which are called tokens
//! here.
//!
//! The quantized kernels work on row groups, with one weight row in each SIMD lane. A vector holds four adjacent
//! weights of each row, and is multiplied by a broadcast word of four activations. So each lane accumulates one result:
//! there are no horizontal sums, and one instruction applies the scales of a whole group.
//!
//! `formats` unpacks each weight type to bytes and scales, `dot` multiplies those with each instruction set, and
//! `stream` and `tile` are the loops around the two.

pub mod activations;
#[cfg(target_arch = "x86_64")]
mod bf16;
pub mod dot;
pub mod float;
mod formats;
mod prefetch;
mod sources;
mod stock;
mod stream;
mod table;
mod tile;
mod tokens;

use crate::isa::Isa;
use activations::Encoding;
use ggml_plugin_sdk::{RowDot, TypeInfo};
pub use prefetch::Prefetch;
pub use table::Kernels;

/// Bytes of scratch memory that a kernel needs for its panel, the tile of weights that it has unpacked.
pub const PANEL_BYTES: usize = 96 << 10;

/// The most tokens that a kernel multiplies at once.
pub const MAX_TILE_TOKENS: usize = 6;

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
    /// The results. Kernels write whole tiles, so there is room for [`MAX_TILE_TOKENS`] more tokens, and the rows are
    /// padded to a multiple of two row groups.
    pub sums: *mut f32,
    /// Floats from one token's sums to the next token's.
    pub sums_stride: usize,
    /// Scratch memory of [`PANEL_BYTES`], aligned to a cache line.
    pub panel: *mut u8,
    /// The kernel's [`codebook`](OwnKernel::codebook).
    pub codebook: &'a [u32],
}

/// The form in which a kernel takes its activations.
#[derive(Clone, Copy)]
pub enum Input {
    Floats,
    Quantized(Encoding),
    #[cfg(target_arch = "x86_64")]
    Bf16,
}

/// The matmul kernel for one type and layout of weights.
#[derive(Clone, Copy)]
pub enum Kernel<S> {
    Own(OwnKernel<S>),
    /// The stock plugin's dot-product kernel, which can only stream.
    Stock(RowDot),
}

#[derive(Clone, Copy)]
pub struct OwnKernel<S> {
    pub input: Input,
    /// If set, the kernel reads F32 weights, which the core must first decode from this type.
    decoder: Option<TypeInfo>,
    /// The entries that the quants index, in the types that have a codebook.
    codebook: &'static [u32],
    /// Up to this many tokens, streaming is faster than tiling.
    max_streamed: usize,
    /// Multiplies the weights as they are read from memory.
    stream: unsafe fn(S, &Strip<'_>),
    /// Unpacks a panel of weights into the L1 cache, and multiplies it by every token.
    tile: unsafe fn(S, &Strip<'_>),
}

impl<S> OwnKernel<S> {
    /// A kernel that never streams.
    fn tiled(input: Input, tile: unsafe fn(S, &Strip<'_>)) -> Self {
        Self { input, decoder: None, codebook: &[], max_streamed: 0, stream: tile, tile }
    }
}

impl<S: Isa> Kernel<S> {
    pub fn streams(&self, tokens: usize) -> bool {
        match self {
            Self::Own(kernel) => tokens <= kernel.max_streamed,
            Self::Stock(_) => true,
        }
    }

    /// The type from which the core must decode the weights to F32 for this kernel, if it cannot read them itself.
    pub fn decoder(&self) -> Option<TypeInfo> {
        match self {
            Self::Own(kernel) => kernel.decoder,
            Self::Stock(_) => None,
        }
    }

    /// Streams or tiles, whichever is faster for the strip's number of tokens. It fills in the strip's codebook.
    ///
    /// # Safety
    /// `strip` must be valid, as [`Strip`] defines, with the weight type, layout and activation encoding of this
    /// kernel.
    pub unsafe fn multiply(&self, isa: S, strip: &Strip<'_>) {
        // SAFETY: each of these functions needs a valid strip in this kernel's formats, which the caller guarantees.
        // `Kernels` hands out only those whose instructions the CPU has.
        unsafe {
            match self {
                Self::Own(kernel) => {
                    let multiply = if self.streams(strip.activations.len()) { kernel.stream } else { kernel.tile };
                    multiply(isa, &Strip { codebook: kernel.codebook, ..*strip });
                }
                Self::Stock(kernel) => stock::stream(isa, kernel, strip),
            }
        }
    }
}
