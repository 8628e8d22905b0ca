//! DeepSeek V4's hyper-connections, which keep several residual streams for each token.

use super::Op;
use super::decoder::{Decode, Decoded, Decoder, require};
use crate::Tensor;

/// DSV4_HC_COMB: computes each token's doubly stochastic matrix for mixing `n` residual streams. The result is
/// `[to, from, tokens]`.
///
/// The logits are the last `n * n` elements of `mixes * scales[2] + bias`. Each row becomes its softmax plus `eps`.
/// Sinkhorn iterations then divide the columns and the rows alternately by their sum plus `eps`, starting and ending
/// with the columns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HyperMix<'a> {
    /// `[(2 + n) n, tokens]`
    pub mixes: Tensor<'a>,
    /// `[at least 3]`
    pub scales: Tensor<'a>,
    /// `[(2 + n) n]`
    pub bias: Tensor<'a>,
    /// Added to each divisor, to keep it above zero.
    pub eps: f32,
    /// How many times the columns are normalized. At least 1.
    pub iterations: usize,
}

/// DSV4_HC_PRE: `scale` times the weighted sum of each token's residual streams. The result is `[width, tokens]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HyperMerge<'a> {
    /// `[width, streams, tokens]`
    pub x: Tensor<'a>,
    /// `[streams, tokens]`, or the shape of `x` if `gated`.
    pub weights: Tensor<'a>,
    /// If true, each element of `x` is weighted by the sigmoid of the matching element of `weights`.
    pub gated: bool,
    /// The factor that multiplies the sum.
    pub scale: f32,
}

/// DSV4_HC_POST: `out[.., to, t] = x[.., t] weights[to, t] + Σ residual[.., from, t] mix[to, from, t]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HyperSpread<'a> {
    /// `[width, tokens]`
    pub x: Tensor<'a>,
    /// `[width, streams, tokens]`
    pub residual: Tensor<'a>,
    /// `[streams, tokens]`
    pub weights: Tensor<'a>,
    /// The mixing matrices, `[streams, streams, tokens]`. `None` means the identity: each stream keeps its own
    /// residual.
    pub mix: Option<Tensor<'a>>,
}

pub(super) const DECODERS: &[(&str, Decode)] =
    &[("DSV4_HC_COMB", mix), ("DSV4_HC_PRE", merge), ("DSV4_HC_POST", spread)];

fn mix<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let ([mixes, scales, bias], [streams, _, tokens, _]) = (node.sources([0, 1, 2])?, node.output.shape());
    let width = (2 + streams) * streams;
    require(node.output.shape() == [streams, streams, tokens, 1] && mixes.shape() == [width, tokens, 1, 1])?;
    require(bias.shape() == [width, 1, 1, 1] && scales.shape()[0] >= 3 && scales.shape()[1..] == [1; 3])?;
    Ok(Op::HyperMix(HyperMix { mixes, scales, bias, eps: node.float(0), iterations: node.positive(1)? }))
}

fn merge<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let ([x, weights], gated) = (node.sources([0, 1])?, node.flag(1)?);
    let [width, streams, tokens, last] = x.shape();
    require(last == 1 && node.output.shape() == [width, tokens, 1, 1])?;
    require(weights.shape() == if gated { x.shape() } else { [streams, tokens, 1, 1] })?;
    // Releases that predate the gated form write no parameters, so a scale of 0 means 1. In later releases only the
    // gated form has a scale other than 1.
    let scale = if !gated && node.int(0) == 0 { 1.0 } else { node.float(0) };
    Ok(Op::HyperMerge(HyperMerge { x, weights, gated, scale }))
}

fn spread<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (x, residual, weights, mix) = (node.source(0)?, node.same_shape(1)?, node.source(2)?, node.optional(3));
    let [width, streams, tokens, last] = residual.shape();
    require(last == 1 && x.shape() == [width, tokens, 1, 1] && weights.shape() == [streams, tokens, 1, 1])?;
    require(mix.is_none_or(|mix| mix.shape() == [streams, streams, tokens, 1]))?;
    Ok(Op::HyperSpread(HyperSpread { x, residual, weights, mix }))
}
