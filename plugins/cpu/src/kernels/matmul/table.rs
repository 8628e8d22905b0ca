//! Chooses the matmul kernel for a type of weights.

use super::dot::DotProduct;
use super::formats::*;
use super::sources::{Interleaved, Plain, Source};
use super::{Input, Kernel, OwnKernel, float, stream, tile};
use crate::isa::Isa;
use crate::kernels::convert::{Bf16, F16, F32};
use ggml_plugin_sdk::{Type, TypeInfo};

/// The matmul kernels of one instruction set.
#[derive(Clone, Copy)]
pub struct Kernels<S> {
    quantized: fn(TypeInfo, bool) -> Option<OwnKernel<S>>,
    small_integers: OwnKernel<S>,
    /// For BF16 weights and many tokens, if the CPU multiplies BF16.
    bf16: Option<OwnKernel<S>>,
}

impl<S: Isa> Kernels<S> {
    /// The token proves that the CPU has the instructions that the kernels assume.
    pub fn new<D: DotProduct<Isa = S>>(_: D::Token) -> Self {
        let input = Input::Quantized(D::encoding::<SmallIntegers>());
        let small_integers = OwnKernel::tiled(input, tile::tile::<D, SmallIntegers, Plain>);
        Self { quantized: quantized::<D>, small_integers, bf16: None }
    }

    #[cfg(target_arch = "x86_64")]
    pub fn with_bf16<E: crate::isa::dot::DotBf16<Isa = S>>(self, _: E) -> Self {
        Self { bf16: Some(OwnKernel::tiled(Input::Bf16, super::bf16::tile::<E>)), ..self }
    }

    /// The kernel that reads this type, for about `tokens` tokens. Repacked weights have the layout of
    /// [`Interleaving`](crate::interleave::Interleaving).
    pub fn direct(&self, weights: TypeInfo, is_repacked: bool, tokens: usize) -> Option<Kernel<S>> {
        let kernel = match weights.ty() {
            Type::F32 => float::kernel::<S, F32>(),
            Type::F16 => float::kernel::<S, F16>(),
            Type::BF16 => self.bf16.filter(|_| tokens > float::MAX_STREAMED).unwrap_or(float::kernel::<S, Bf16>()),
            _ => (self.quantized)(weights, is_repacked)?,
        };
        Some(Kernel::Own(kernel))
    }

    /// A kernel for any type that the core can decode to F32.
    pub fn decoding(&self, weights: TypeInfo) -> Option<Kernel<S>> {
        let kernel = match weights.ty() {
            Type::TQ1_0 | Type::TQ2_0 | Type::Q1_0 | Type::Q2_0 => self.small_integers,
            _ => OwnKernel { max_streamed: 0, ..float::kernel::<S, F32>() },
        };
        weights.can_decode().then_some(Kernel::Own(OwnKernel { decoder: Some(weights), ..kernel }))
    }
}

fn quantized<D: DotProduct>(weights: TypeInfo, is_repacked: bool) -> Option<OwnKernel<D::Isa>> {
    let kernel = match weights.ty() {
        Type::Q4_0 if is_repacked => kernel::<D, Q4_0, Interleaved>,
        Type::Q4_K if is_repacked => kernel::<D, Q4K, Interleaved>,
        Type::IQ4_NL if is_repacked => kernel::<D, Iq4Nl, Interleaved>,
        Type::MXFP4 if is_repacked => kernel::<D, MxFp4, Interleaved>,
        _ if is_repacked => return None,
        Type::Q4_0 => kernel::<D, Q4_0, Plain>,
        Type::Q4_1 => kernel::<D, Q4_1, Plain>,
        Type::Q5_0 => kernel::<D, Q5_0, Plain>,
        Type::Q5_1 => kernel::<D, Q5_1, Plain>,
        Type::Q8_0 => kernel::<D, Q8_0, Plain>,
        Type::Q2_K => kernel::<D, Q2K, Plain>,
        Type::Q3_K => kernel::<D, Q3K, Plain>,
        Type::Q4_K => kernel::<D, Q4K, Plain>,
        Type::Q5_K => kernel::<D, Q5K, Plain>,
        Type::Q6_K => kernel::<D, Q6K, Plain>,
        Type::IQ4_NL => kernel::<D, Iq4Nl, Plain>,
        Type::IQ4_XS => kernel::<D, Iq4Xs, Plain>,
        Type::MXFP4 => kernel::<D, MxFp4, Plain>,
        Type::NVFP4 => kernel::<D, NvFp4, Plain>,
        Type::IQ1_S => kernel::<D, Iq1S, Plain>,
        Type::IQ1_M => kernel::<D, Iq1M, Plain>,
        Type::IQ2_XXS => kernel::<D, Iq2Xxs, Plain>,
        Type::IQ2_XS => kernel::<D, Iq2Xs, Plain>,
        Type::IQ2_S => kernel::<D, Iq2S, Plain>,
        Type::IQ3_XXS => kernel::<D, Iq3Xxs, Plain>,
        Type::IQ3_S => kernel::<D, Iq3S, Plain>,
        _ => return None,
    };
    kernel(weights)
}

/// `None` if the core's type is not the one that `F` describes, as in a fork that uses its number for another.
fn kernel<D: DotProduct, F: Format, L: Source>(weights: TypeInfo) -> Option<OwnKernel<D::Isa>> {
    if (weights.block_len(), weights.block_bytes()) != (32 * F::LAYOUT.sub_blocks, F::LAYOUT.bytes()) {
        return None;
    }
    Some(OwnKernel {
        max_streamed: stream::max_tokens::<F>(),
        stream: stream::stream::<D::Streamed, F, L>,
        codebook: F::CODEBOOK.map_or(Some(&[][..]), |recipe| recipe.codebook(weights))?,
        ..OwnKernel::tiled(Input::Quantized(D::encoding::<F>()), tile::tile::<D, F, L>)
    })
}
