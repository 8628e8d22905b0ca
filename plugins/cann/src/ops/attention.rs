//! FLASH_ATTN_EXT, with `aclnnFusedInferAttentionScoreV2` in F16. ggml's additive mask becomes the operator's position
//! bias, as in ggml's own CANN backend.

use super::layout::{padded, write_tiled};
use super::operand::{COLUMNS, is_float};
use super::softmax::with_alibi;
use super::{Kernel, Launcher, kernel};
use crate::acl::{Array, DataType, Operator, Operators, Scalar};
use ggml_plugin_sdk::half::f16;
use ggml_plugin_sdk::op::FlashAttention;
use ggml_plugin_sdk::{Result, Tensor, Type};

/// The operator takes one head size for keys and values, a multiple of this. Other sizes are padded with zeros.
const HEAD_SIZE_MULTIPLE: usize = 16;
const MAX_HEAD_SIZE: usize = 512;
const MAX_HEADS: usize = 256;
const MAX_HEADS_PER_KV_HEAD: usize = 64;
/// The most elements in all of a token's heads that Huawei advises for the layout used here.
const MAX_TOKEN_LEN: usize = 65_534;
const MAX_SEQUENCES: usize = 65_536;
const MAX_TOKENS: usize = 20 << 20;
/// The bias has a copy of the mask for every head. A batch whose bias would be larger than this takes several calls.
const MAX_BIAS_BYTES: usize = 128 << 20;
/// Swaps a tensor's tokens and heads, which gives the operator's layout `[sequences, tokens, heads, head size]`.
const TOKENS_BEFORE_HEADS: &[usize] = &[0, 2, 1, 3];

const NEEDS: &[Operator] = &[
    Operator::FusedInferAttentionScoreV2,
    Operator::InplaceFillScalar,
    Operator::Mul,
    Operator::Amax,
    Operator::LtScalar,
    Operator::InplaceMaskedFillScalar,
];

pub fn flash_attention<'g>(op: FlashAttention<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    if !fits_operator(&op) || !is_float(out) {
        return None;
    }
    let ([_, queries, heads, sequences], keys) = (op.q.shape(), op.k.shape()[1]);
    let queries_at_once = (MAX_BIAS_BYTES / DataType::F16.bytes(sequences * heads * keys)).max(1);
    kernel(NEEDS, move |launcher| {
        let (q, k, v, out) =
            (launcher.array(op.q)?, launcher.array(op.k)?, launcher.array(op.v)?, launcher.array(out)?);
        let mask = op.mask.map(|mask| launcher.array(mask)).transpose()?;
        let (k, v) = (operand(launcher, &k, head_size(&op))?, operand(launcher, &v, head_size(&op))?);
        (0..queries).step_by(queries_at_once).try_for_each(|first| {
            let count = queries_at_once.min(queries - first);
            let mask = mask.as_ref().map(|mask| mask.narrow(2, first, count));
            launcher.scoped(|launcher| {
                let q = operand(launcher, &q.narrow(2, first, count), head_size(&op))?;
                let result = attend(launcher, &op, [&q, &k, &v], mask.as_ref())?;
                launcher.store(&out.narrow(1, first, count), &result.narrow(COLUMNS, 0, op.v.shape()[0]))
            })
        })
    })
}

fn head_size(op: &FlashAttention<'_>) -> usize {
    op.k.shape()[0].max(op.v.shape()[0]).next_multiple_of(HEAD_SIZE_MULTIPLE)
}

fn fits_operator(op: &FlashAttention<'_>) -> bool {
    let ([_, queries, heads, sequences], [_, keys, kv_heads, _]) = (op.q.shape(), op.k.shape());
    let is_plain = op.sinks.is_none() && op.kv_rows.is_none() && op.soft_cap == 0.0;
    is_plain
        && is_float(op.q)
        && [op.k, op.v].into_iter().chain(op.mask).all(|tensor| tensor.ty() == Type::F16)
        && op.v.shape()[2] == kv_heads
        && head_size(op) <= MAX_HEAD_SIZE
        && heads <= MAX_HEADS.min(kv_heads * MAX_HEADS_PER_KV_HEAD)
        && heads * head_size(op) <= MAX_TOKEN_LEN
        && sequences <= MAX_SEQUENCES
        && queries.max(keys) <= MAX_TOKENS
}

/// Brings queries, keys or values into the operator's layout and type. llama.cpp's KV cache already has both.
fn operand(launcher: &mut Launcher<'_>, x: &Array, head_size: usize) -> Result<Array> {
    let &[sequences, heads, tokens, _] = x.shape() else { unreachable!("a tensor has four axes") };
    padded(
        launcher,
        &x.permuted(TOKENS_BEFORE_HEADS),
        DataType::F16,
        [sequences, tokens, heads, head_size],
        [0; 4],
        0.0,
    )
}

/// Computes attention into a new temporary of the shape of `q`.
fn attend(
    launcher: &mut Launcher<'_>,
    op: &FlashAttention<'_>,
    [q, k, v]: [&Array; 3],
    mask: Option<&Array>,
) -> Result<Array> {
    let result = launcher.temporary(DataType::F16, q.shape())?;
    let bias = mask.map(|mask| bias_of(launcher, op, mask)).transpose()?;
    launch(launcher, [q, k, v], bias.as_ref(), op.scale, &result)?;
    mask.map_or(Ok(()), |mask| zero_fully_masked(launcher, mask, &result))?;
    Ok(result)
}

/// The mask as `[1 or sequences, heads, queries, keys]`, with ALiBi's slopes applied.
fn bias_of(launcher: &mut Launcher<'_>, op: &FlashAttention<'_>, mask: &Array) -> Result<Array> {
    let [_, _, heads, sequences] = op.q.shape();
    let &[mask_sequences, _, queries, keys] = mask.shape() else { unreachable!("a tensor has four axes") };
    let bias =
        launcher.temporary(DataType::F16, &[if mask_sequences == 1 { 1 } else { sequences }, heads, queries, keys])?;
    launcher.scoped(|launcher| {
        let mask = with_alibi(launcher, mask, heads, op.max_bias, |head| op.slope(head))?;
        write_tiled(launcher, &bias, &mask)
    })?;
    Ok(bias)
}

/// ggml gives zeros for a query whose keys are all masked, while the operator's result for one is undefined.
fn zero_fully_masked(launcher: &mut Launcher<'_>, mask: &Array, result: &Array) -> Result<()> {
    let &[sequences, heads, queries, _] = mask.shape() else { unreachable!("a tensor has four axes") };
    let largest = launcher.temporary(DataType::F16, &[sequences, queries, heads, 1])?;
    launcher.maximum(&mask.permuted(TOKENS_BEFORE_HEADS), &[COLUMNS as i64], true, &largest)?;
    let is_masked = launcher.temporary(DataType::Bool, largest.shape())?;
    launcher.is_below(&largest, Scalar(f16::MIN.to_f32()), &is_masked)?;
    let [result, is_masked] = [result, &is_masked].map(|array| array.split(2, heads).split(0, sequences));
    launcher.fill_where(&result, &is_masked, Scalar(0.0))
}

#[rustfmt::skip]
fn launch(
    launcher: &mut Launcher<'_>,
    [q, k, v]: [&Array; 3],
    bias: Option<&Array>,
    scale: f32,
    out: &Array,
) -> Result<()> {
    const UNLIMITED: i64 = i32::MAX as i64;
    let (heads, kv_heads) = (q.shape()[2] as i64, k.shape()[2] as i64);
    // Both modes are of high precision. For a batch, ggml's own CANN backend takes the one that guards masked rows.
    let precision = if q.shape()[1] == 1 { 0 } else { 2 };
    launcher.attention(
        q, [k], [v], bias,
        // There is no boolean mask, and no sequence lengths, quantization, paging, padding or shared prefix.
        None, None, None, None, None, None, None, None, None, None,
        None, None, None, None, None, None, None, None, None, None,
        heads, scale.into(), UNLIMITED, UNLIMITED, c"BSND", kv_heads, 0, precision, 0, 0, false, 0, 0, out, None,
    )
}
