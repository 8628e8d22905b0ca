//! State space models and linear attention.
//!
//! In every operation here but SSM_CONV, each head of each sequence has a state, which the tokens update one after
//! another. The result is contiguous, and holds the outputs `[width, heads, tokens, sequences]` followed by the states.

use super::Op;
use super::decoder::{Decode, Decoded, Decoder, Unknown, require};
use crate::{Tensor, Type};

/// SSM_SCAN, Mamba's selective scan. With `t = softplus(dt)`, each token updates
/// `state[n, i] = state[n, i] exp(t a[n]) + t b[n] x[i]` and outputs `y[i] = Σₙ state[n, i] c[n]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SsmScan<'a> {
    /// `[state size, width, heads, stored states]`
    pub states: Tensor<'a>,
    /// `[sequences]`, I32: the stored state that each sequence starts from.
    pub ids: Tensor<'a>,
    /// `[width, heads, tokens, sequences]`
    pub x: Tensor<'a>,
    /// `[heads, tokens, sequences]`
    pub dt: Tensor<'a>,
    /// `[state size or 1, heads]`
    pub a: Tensor<'a>,
    /// `[state size, groups, tokens, sequences]`. Consecutive heads share a group.
    pub b: Tensor<'a>,
    /// Shaped like `b`.
    pub c: Tensor<'a>,
    /// How many snapshots of the states follow the outputs. Snapshot `s` is taken `s` tokens before the end, if the
    /// sequence has that many.
    pub snapshots: usize,
}

/// RWKV_WKV6, RWKV_WKV7 and GATED_LINEAR_ATTN. Each head's state is a `width` by `width` matrix.
///
/// Unless a field says otherwise, its shape is `[width, heads, all tokens]`. Every sequence has the same number of
/// tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LinearAttention<'a> {
    /// How each token updates the state and computes its output.
    pub rule: LinearRule<'a>,
    /// Queries, which RWKV calls receptance.
    pub q: Tensor<'a>,
    /// Keys.
    pub k: Tensor<'a>,
    /// Values.
    pub v: Tensor<'a>,
    /// The factor by which the state decays at each token, for each element of a key.
    pub decay: Tensor<'a>,
    /// The initial states, `[width * width * heads, sequences]`.
    pub state: Tensor<'a>,
}

/// The update of [`LinearAttention`] for one token, where `i` indexes a key's elements and `j` a value's.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum LinearRule<'a> {
    /// `y[j] = Σᵢ q[i] (state[j, i] + bonus[i] k[i] v[j])`, then `state[j, i] = state[j, i] decay[i] + k[i] v[j]`.
    /// `bonus` holds `width` elements for each head.
    Rwkv6 { bonus: Tensor<'a> },
    /// `state[j, i] = state[j, i] decay[i] + k[i] v[j]`, then `y[j] = scale Σᵢ q[i] state[j, i]`.
    Gated { scale: f32 },
    /// `state[i, j] = state[i, j] decay[i] + k[i] v[j] + b[i] Σₙ a[n] state[n, j]`, then `y[j] = Σᵢ q[i] state[i, j]`.
    Rwkv7 { a: Tensor<'a>, b: Tensor<'a> },
}

/// GATED_DELTA_NET. Each token updates `state[i, j] *= exp(gate[i])`, then
/// `state[i, j] += beta k[i] (v[j] - Σₙ k[n] state[n, j])`, and outputs `y[j] = Σᵢ q[i] state[i, j] / sqrt(width)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GatedDeltaNet<'a> {
    /// The queries, `[width, query heads, tokens, query sequences]`. The heads repeat cyclically over those of `v`, and
    /// consecutive sequences of `v` share one query sequence.
    pub q: Tensor<'a>,
    /// The keys, which have the same form and are broadcast in the same way as `q`.
    pub k: Tensor<'a>,
    /// `[width, heads, tokens, sequences]`
    pub v: Tensor<'a>,
    /// `[width or 1, heads, tokens, sequences]`
    pub gate: Tensor<'a>,
    /// `[1, heads, tokens, sequences]`
    pub beta: Tensor<'a>,
    /// The initial states: the elements of `[width, width, heads, sequences]`, in a tensor of any shape.
    pub state: Tensor<'a>,
    /// How many snapshots of the states follow the outputs, as in [`SsmScan::snapshots`]. From ggml 0.29 on, only the
    /// first must be written if there are more tokens than snapshots.
    pub snapshots: usize,
}

pub(super) const DECODERS: &[(&str, Decode)] = &[
    ("SSM_CONV", ssm_conv),
    ("SSM_SCAN", ssm_scan),
    ("RWKV_WKV6", |node| {
        let bonus = node.source(3)?;
        linear_attention(LinearRule::Rwkv6 { bonus }, node, [2, 0, 1, 4, 5])
    }),
    ("GATED_LINEAR_ATTN", |node| linear_attention(LinearRule::Gated { scale: node.float(0) }, node, [2, 0, 1, 3, 4])),
    ("RWKV_WKV7", |node| {
        let (a, b) = (node.source(4)?, node.source(5)?);
        linear_attention(LinearRule::Rwkv7 { a, b }, node, [0, 2, 3, 1, 6])
    }),
    ("GATED_DELTA_NET", gated_delta_net),
];

/// Reads the snapshot count. Releases that predate the parameter leave it 0, and write one snapshot.
fn snapshots(node: &mut Decoder<'_>) -> Result<usize, Unknown> {
    Ok(node.count(0)?.max(1))
}

fn require_result(node: &Decoder<'_>, outputs: usize, states: usize) -> Result<(), Unknown> {
    require(node.output.is_contiguous() && node.output.len() == outputs + states)
}

fn ssm_conv<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (x, kernel, [channels, tokens, sequences, last]) = (node.source(0)?, node.source(1)?, node.output.shape());
    let ([taps, ..], [length, rest @ ..]) = (kernel.shape(), x.shape());
    require(kernel.shape() == [taps, channels, 1, 1] && last == 1)?;
    require(length + 1 == tokens + taps && rest == [channels, sequences, 1])?;
    Ok(Op::SsmConv { x, kernel })
}

fn ssm_scan<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let [states, x, dt, a, b, c, ids] = node.sources([0, 1, 2, 3, 4, 5, 6])?;
    let ([width, heads, tokens, sequences], [size, groups, ..], snapshots) = (x.shape(), b.shape(), snapshots(node)?);
    require(states.shape()[..3] == [size, width, heads] && dt.shape() == [heads, tokens, sequences, 1])?;
    require(a.shape() == [1, heads, 1, 1] || a.shape() == [size, heads, 1, 1])?;
    require(b.shape() == [size, groups, tokens, sequences] && c.shape() == b.shape() && heads.is_multiple_of(groups))?;
    require(ids.ty() == Type::I32 && ids.shape() == [sequences, 1, 1, 1])?;
    require_result(node, x.len(), snapshots * size * width * heads * sequences)?;
    Ok(Op::SsmScan(SsmScan { states, ids, x, dt, a, b, c, snapshots }))
}

fn linear_attention<'a>(rule: LinearRule<'a>, node: &mut Decoder<'a>, source_indices: [usize; 5]) -> Decoded<'a> {
    let [q, k, v, decay, state] = node.sources(source_indices)?;
    let ([width, heads, tokens, _], sequences) = (k.shape(), state.shape()[1]);
    let per_token = |tensor: Tensor<'_>| tensor.shape() == [width, heads, tokens, 1];
    require([q, k, v, decay].into_iter().all(per_token) && tokens.is_multiple_of(sequences))?;
    require(state.len() == width * width * heads * sequences)?;
    require(match rule {
        LinearRule::Rwkv6 { bonus } => bonus.len() == width * heads,
        LinearRule::Gated { .. } => true,
        LinearRule::Rwkv7 { a, b } => per_token(a) && per_token(b),
    })?;
    require_result(node, v.len(), state.len())?;
    Ok(Op::LinearAttention(LinearAttention { rule, q, k, v, decay, state }))
}

fn gated_delta_net<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let [q, k, v, gate, beta, state] = node.sources([0, 1, 2, 3, 4, 5])?;
    let ([width, heads, tokens, sequences], snapshots) = (v.shape(), snapshots(node)?);
    let is_shared = |tensor: Tensor<'_>| {
        let [own_width, own_heads, own_tokens, own_sequences] = tensor.shape();
        (own_width, own_tokens) == (width, tokens)
            && heads.is_multiple_of(own_heads)
            && sequences.is_multiple_of(own_sequences)
    };
    require(is_shared(q) && is_shared(k) && beta.shape() == [1, heads, tokens, sequences])?;
    require(gate.shape() == beta.shape() || gate.shape() == v.shape())?;
    // This declines the snapshots of ggml 0.12 to 0.14, where a larger state tensor gives their count and their order
    // differs.
    require(state.len() == width * width * heads * sequences)?;
    require_result(node, v.len(), snapshots * state.len())?;
    Ok(Op::GatedDeltaNet(GatedDeltaNet { q, k, v, gate, beta, state, snapshots }))
}
