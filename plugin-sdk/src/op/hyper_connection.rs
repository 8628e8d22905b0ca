//! DeepSeek V4's hyper-connections, which keep several residual streams for each token.

use super::Op;
use super::decoder::{Decode, Decoded, Decoder, require};
use crate::Tensor;

/// DSV4_HC_COMB: for each token a doubly stochastic matrix, `[to, from, tokens]`, of `n` streams.
///
/// Its logits are the last `n * n` elements of `mixes * scales[2] + bias`. Each row becomes its soft max plus `eps`.
/// Then the columns and the rows in turn, the columns first and last, are divided by their sum plus `eps`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HyperMix<'a> {
    /// `[(2 + n) n, tokens]`
    pub mixes: Tensor<'a>,
    /// `[at least 3]`
    pub scales: Tensor<'a>,
    /// `[(2 + n) n]`
    pub bias: Tensor<'a>,
    /// Keeps the divisors from zero.
    pub eps: f32,
    /// How often the columns are normalized. At least 1.
    pub iterations: usize,
}

/// DSV4_HC_PRE: `scale` times the weighted sum of each token's streams, `[width, tokens]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HyperMerge<'a> {
    /// `[width, streams, tokens]`
    pub x: Tensor<'a>,
    /// `[streams, tokens]`, or where `gated` shaped like `x`.
    pub weights: Tensor<'a>,
    /// Each element has its own weight: the sigmoid of that in `weights`.
    pub gated: bool,
    /// The factor for the sum.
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
    /// `[streams, streams, tokens]`. Without it each stream keeps its own residual.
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
    // Releases from before the gate write no parameters. Since then only the gated form has a scale other than 1.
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
