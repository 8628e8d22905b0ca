//! `aclnnFusedInferAttentionScoreV2`, in the layout BSND (batch, sequence, heads, head size) and with a position bias.

use super::rows::apply_softmax;
use super::{gemm, require_contiguous, require_like, require_type};
use crate::error::Result;
use crate::nn::{Arguments, Number, Plan, Tensor, Type, View, round_to};
use crate::state::Handle;

pub struct Options {
    pub heads: i64,
    /// 0 means as many as `heads`.
    pub kv_heads: i64,
    pub scale: f64,
    pub inner_precise: i64,
    pub layout: String,
    /// Whether any argument asks for a boolean mask, quantization, paging, padding, a prefix or the log-sum-exp.
    pub uses_other_features: bool,
}

pub fn attention(arguments: &mut Arguments, [q, k, v, bias, out]: [Handle; 5], options: Options) -> Result<Plan> {
    require!(options.layout == "BSND", NotModelled, "the layout {:?}", options.layout);
    require!(!options.uses_other_features, NotModelled, "attention with more than a position bias");
    require!((0..=3).contains(&options.inner_precise), Operation, "unknown innerPrecise {}", options.inner_precise);
    let (q, k, v) = (arguments.float(q)?, only_tensor(arguments, k)?, only_tensor(arguments, v)?);
    let (bias, out) = ((bias != 0).then(|| arguments.float(bias)).transpose()?, arguments.float(out)?);
    check_operands([&q, &k, &v, &out], &options)?;
    bias.as_ref().map_or(Ok(()), |bias| check_bias(bias, &q, k.shape[1]))?;

    let (batch, kv_heads, group) = (q.shape[0], k.shape[2], q.shape[2] / k.shape[2]);
    let scale = options.scale as f32;
    Ok(Plan::new([q, k, v].into_iter().chain(bias).collect(), vec![out], move |inputs, outputs| {
        let (queries, keys) = (inputs[0].shape[1], inputs[1].shape[1]);
        let bias = inputs.get(3).map(|bias| bias.narrow(2, 0..queries).narrow(3, 0..keys).swap(1, 2));
        for (sequence, kv_head) in (0..batch * kv_heads).map(|index| (index / kv_heads, index % kv_heads)) {
            // A bias with a batch of 1 serves every sequence.
            let of_group = |view: &View| {
                view.select(0..1, sequence % view.shape[0]).narrow(1, kv_head * group..(kv_head + 1) * group)
            };
            let [k, v] = [&inputs[1], &inputs[2]].map(|view| view.select(2..3, kv_head).select(0..1, sequence));
            let results = attend(&of_group(&inputs[0]), &k, &v, bias.as_ref().map(of_group), scale);
            f32::store(&of_group(&outputs[0]), &results);
        }
        Ok(())
    }))
}

fn only_tensor(arguments: &mut Arguments, list: Handle) -> Result<Tensor> {
    let tensors = arguments.list(list)?;
    require!(tensors.len() == 1, NotModelled, "a list of {} keys or values", tensors.len());
    arguments.float(tensors[0])
}

fn check_operands([q, k, v, out]: [&Tensor; 4], options: &Options) -> Result {
    for (name, tensor) in [("the query", q), ("the key", k), ("the value", v), ("the output", out)] {
        require!(tensor.rank() == 4 && tensor.count() > 0, Operation, "{name} has shape {:?}", tensor.shape);
        require_contiguous(name, tensor)?;
    }
    require!(q.kind != Type::F32, Operation, "the query must be f16 or bf16");
    let (batch, heads, size) = (q.shape[0], q.shape[2], q.shape[3]);
    let kv_heads = if options.kv_heads == 0 { options.heads } else { options.kv_heads } as usize;
    require!(options.heads == heads as i64, Operation, "numHeads is {}, but N is {heads}", options.heads);
    require_like("the key", k, q.kind, &[batch, k.shape[1], kv_heads, size])?;
    require_like("the value", v, q.kind, &k.shape)?;
    require_like("the output", out, q.kind, &q.shape)?;
    require!(size.is_multiple_of(16) && size <= 512, Operation, "D is {size}, but must be a multiple of 16 up to 512");
    let is_grouped = heads <= 256 && heads.is_multiple_of(kv_heads) && heads / kv_heads <= 64;
    require!(is_grouped, Operation, "{heads} heads on {kv_heads} KV heads");
    require!(batch <= 65536 && q.shape[1].max(k.shape[1]) <= 20_971_520, Operation, "B or S is too large");
    Ok(())
}

fn check_bias(bias: &Tensor, q: &Tensor, keys: usize) -> Result {
    require_type("pseShift", bias, q.kind).and(require_contiguous("pseShift", bias))?;
    let fits = match bias.shape[..] {
        [batch, heads, rows, columns] => {
            let has_rows = if q.shape[1] == 1 { rows == 1 } else { rows >= q.shape[1] };
            (batch == 1 || batch == q.shape[0]) && heads == q.shape[2] && has_rows && columns >= keys
        }
        _ => false,
    };
    require!(fits, Operation, "pseShift has shape {:?}, for a query of {:?} and {keys} keys", bias.shape, q.shape);
    Ok(())
}

/// Attention for the query heads that share one KV head. `q` and `bias` are `[queries, heads, ..]`, and `k` and `v` are
/// `[keys, head size]`. A row that the bias hides completely gives NaN, since Huawei defines no result for it.
fn attend(q: &View, k: &View, v: &View, bias: Option<View>, scale: f32) -> Vec<f32> {
    let (rows, keys, size) = (q.shape[0] * q.shape[1], k.shape[0], k.shape[1]);
    let mut scores = gemm::multiply(&f32::load(q), rows, keys, |range| f32::load(&k.narrow(0, range)));
    scores.iter_mut().for_each(|score| *score *= scale);
    if let Some(bias) = bias {
        scores.iter_mut().zip(f32::load(&bias)).for_each(|(score, bias)| *score += bias);
    }
    scores.chunks_mut(keys).for_each(apply_softmax);
    round_to(q.kind, &mut scores);
    gemm::multiply(&scores, rows, size, |range| f32::load(&v.swap(0, 1).narrow(0, range)))
}
