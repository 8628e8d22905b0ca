//! Softmax and flash attention.

use super::decoder::{Decode, Decoded, Decoder, require};
use super::{Op, Precision};
use crate::{Tensor, Type};

/// SOFT_MAX: the softmax of each row of `x * scale + mask * slope`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SoftMax<'a> {
    /// The logits, `[keys, queries, heads, sequences]`.
    pub x: Tensor<'a>,
    /// An additive mask, `[keys, at least queries, ..]` in F16 or F32, broadcast over heads and sequences.
    pub mask: Option<Tensor<'a>>,
    /// Attention sinks, `[heads]` in F32: one extra logit per head, which counts only in the softmax's denominator.
    pub sinks: Option<Tensor<'a>>,
    /// The factor that multiplies `x`.
    pub scale: f32,
    /// ALiBi's maximum bias. A value above 0 enables ALiBi: see [`slope`](Self::slope).
    pub max_bias: f32,
}

/// FLASH_ATTN_EXT: `softmax(q·k * scale + mask * slope) · v`. The result is `[value width, heads, queries, sequences]`.
///
/// Consecutive query heads share a key or value head (grouped-query attention). A query whose keys are all masked gives
/// zeros.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FlashAttention<'a> {
    /// The queries, `[width, queries, heads, sequences]`.
    pub q: Tensor<'a>,
    /// The keys, `[width, keys, key heads, sequences]`.
    pub k: Tensor<'a>,
    /// The values, `[value width, keys, value heads, sequences]`.
    pub v: Tensor<'a>,
    /// An additive mask, `[keys, at least queries, ..]` in F16, broadcast over heads and sequences.
    pub mask: Option<Tensor<'a>>,
    /// Attention sinks, `[heads]` in F32: one extra logit per head, which counts only in the softmax's denominator.
    pub sinks: Option<Tensor<'a>>,
    /// Indices into the KV cache, `[keys, sequences]` in I32. If present, all sequences share one `k` and `v`, and mask
    /// column `i` of sequence `s` refers to row `kv_rows[i, s]` of both. A negative index is masked out. A backend that
    /// does not implement this must decline the node.
    pub kv_rows: Option<Tensor<'a>>,
    /// The factor that multiplies each dot product of a query and a key.
    pub scale: f32,
    /// ALiBi's maximum bias. A value above 0 enables ALiBi: see [`slope`](Self::slope).
    pub max_bias: f32,
    /// Logit soft-capping. Unless it is 0, a scaled logit `s` becomes `soft_cap * tanh(s / soft_cap)` before the mask
    /// is added.
    pub soft_cap: f32,
    /// The lowest precision allowed for accumulating the sums.
    pub accumulator: Precision,
    /// A hint: unless it is 0, no row of the mask has more finite entries than this. It does not change the result.
    pub max_unmasked: usize,
}

impl SoftMax<'_> {
    /// The ALiBi slope that multiplies the mask in one head, or 1 without ALiBi.
    pub fn slope(&self, head: usize) -> f32 {
        alibi_slope(self.max_bias, head, self.x.shape()[2])
    }
}

impl FlashAttention<'_> {
    /// The ALiBi slope that multiplies the mask in one head, or 1 without ALiBi.
    pub fn slope(&self, head: usize) -> f32 {
        alibi_slope(self.max_bias, head, self.q.shape()[2])
    }
}

/// With `n` the largest power of two that is at most `heads`, the first `n` slopes form a geometric series, and the
/// other heads' slopes fall between its terms.
fn alibi_slope(max_bias: f32, head: usize, heads: usize) -> f32 {
    if max_bias <= 0.0 {
        return 1.0;
    }
    let series = 1 << heads.max(1).ilog2();
    let step = if head < series { (head + 1) as f32 } else { (head - series) as f32 + 0.5 };
    (-max_bias * step / series as f32).exp2()
}

pub(super) const DECODERS: &[(&str, Decode)] = &[("SOFT_MAX", soft_max), ("FLASH_ATTN_EXT", flash_attention)];

fn mask_covers(mask: Tensor<'_>, [keys, queries, heads, sequences]: [usize; 4]) -> bool {
    let [columns, rows, mask_heads, mask_sequences] = mask.shape();
    columns == keys && rows >= queries && heads.is_multiple_of(mask_heads) && sequences.is_multiple_of(mask_sequences)
}

fn sinks_fit(sinks: Option<Tensor<'_>>, heads: usize) -> bool {
    sinks.is_none_or(|sinks| sinks.ty() == Type::F32 && sinks.shape()[0] == heads)
}

fn soft_max<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (x, mask, sinks) = (node.same_shape(0)?, node.optional(1), node.optional(2));
    require(mask.is_none_or(|mask| mask_covers(mask, x.shape())) && sinks_fit(sinks, x.shape()[2]))?;
    Ok(Op::SoftMax(SoftMax { x, mask, sinks, scale: node.float(0), max_bias: node.float(1) }))
}

fn flash_attention<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (q, k, v) = (node.source(0)?, node.source(1)?, node.source(2)?);
    let (mask, sinks, kv_rows) = (node.optional(3), node.optional(4), node.optional(5));
    let [width, queries, heads, sequences] = q.shape();
    let keys = kv_rows.map_or(k.shape()[1], |rows| rows.shape()[0]);
    let cache_sequences = if kv_rows.is_some() { 1 } else { sequences };
    require(k.shape()[0] == width && k.shape()[1] == v.shape()[1])?;
    require([k, v].iter().all(|cache| heads.is_multiple_of(cache.shape()[2]) && cache.shape()[3] == cache_sequences))?;
    require(mask.is_none_or(|mask| mask_covers(mask, [keys, queries, heads, sequences])) && sinks_fit(sinks, heads))?;
    require(kv_rows.is_none_or(|rows| rows.ty() == Type::I32 && rows.shape() == [keys, sequences, 1, 1]))?;
    require(node.output.shape() == [v.shape()[0], heads, queries, sequences])?;
    Ok(Op::FlashAttention(FlashAttention {
        q,
        k,
        v,
        mask,
        sinks,
        kv_rows,
        scale: node.float(0),
        max_bias: node.float(1),
        soft_cap: node.float(2),
        accumulator: node.precision(3)?,
        max_unmasked: node.count(4)?,
    }))
}
