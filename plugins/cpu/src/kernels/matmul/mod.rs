//! Matrix products: a strip of rows of weights times some inputs.
//!
//! The quantized kernels work on groups of as many rows as a vector has lanes. One vector holds four neighbouring
//! weights of each row, and meets one broadcast word of an input. So a lane is a result: nothing is summed across lanes,
//! and one instruction scales a whole group.

pub mod float;
mod formats;
pub mod inputs;
mod quantized;
mod reading;
mod scales;
mod sources;
mod stock;
mod units;

use super::convert::{Bf16, F16, F32};
use crate::isa::Isa;
use formats::{Format, Iq4Nl, Q4_0, Q4_1, Q4K, Q5_0, Q5_1, Q5K, Q6K, Q8_0};
use ggml_plugin_sdk::{RowDot, Type};
use inputs::Encoding;
pub use reading::Fetch;
use sources::{Interleaved, Plain, Source};

/// Bytes of scratch memory that a kernel needs for its panel.
pub const PANEL_BYTES: usize = 96 << 10;

/// Inputs that the quantized kernels take at once.
pub const INPUTS: usize = 4;

/// One call's work: `sums[input][row] = dot(weights[row], inputs[input])`.
#[derive(Clone, Copy)]
pub struct Strip<'a> {
    pub weights: *const u8,
    /// Bytes from one row to the next. Interleaved rows have their own length here.
    pub row_stride: usize,
    /// A multiple of the lanes.
    pub rows: usize,
    /// The rows that this thread goes on to read, these included.
    pub rows_ahead: usize,
    /// How a stream reads them.
    pub fetch: Fetch,
    /// Elements in a row.
    pub depth: usize,
    /// At least one, in the kernel's encoding.
    pub inputs: &'a [*const u8],
    /// With room for a multiple of [`INPUTS`] inputs, and of two groups of rows.
    pub sums: *mut f32,
    /// Floats from one input's sums to the next's.
    pub sums_stride: usize,
    /// [`PANEL_BYTES`], aligned to a cache line.
    pub panel: *mut u8,
}

/// The products for one type and layout of weights.
#[derive(Clone, Copy)]
pub enum Kernel<S> {
    Own {
        /// How it wants its inputs. `None` is F32.
        encoding: Option<Encoding>,
        /// Up to this many inputs, streaming is faster than tiling.
        max_streamed: usize,
        /// Multiplies the weights as they are read.
        stream: unsafe fn(S, &Strip<'_>),
        /// Unpacks a panel of weights into the nearest cache, and runs every input over it.
        tile: unsafe fn(S, &Strip<'_>),
    },
    /// The stock plugin's, which only streams.
    Stock(RowDot),
}

impl<S: Isa> Kernel<S> {
    pub fn streams(&self, inputs: usize) -> bool {
        match *self {
            Self::Own { max_streamed, .. } => inputs <= max_streamed,
            Self::Stock(_) => true,
        }
    }

    /// # Safety
    /// The strip's pointers are valid.
    pub unsafe fn multiply(&self, isa: S, strip: &Strip<'_>) {
        // SAFETY: the caller's contract.
        unsafe {
            match self {
                Self::Own { stream, .. } if self.streams(strip.inputs.len()) => stream(isa, strip),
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
