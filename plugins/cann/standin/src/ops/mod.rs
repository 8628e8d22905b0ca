//! The aclnn operators. Each is implemented by a function that validates its arguments and returns a `Plan`.

mod attention;
mod elementwise;
mod gemm;
mod index;
mod matmul;
mod norm;
mod quantized;
mod reduce;
mod rows;
mod unary;

use crate::error::Result;
use crate::gate::Out;
use crate::nn::{Arguments, Layout, Type};
use crate::state::Handle;
use elementwise::{add, cast, compare, copy, mul, scale};
use matmul::{Flavour, matmul};
use std::ffi::c_char;
use unary::{map, map_with};

/// The operators that a 310P refuses. `README.md` says how they were chosen.
const NOT_ON_310P: [&str; 5] =
    ["aclnnFloor", "aclnnFusedInferAttentionScoreV2", "aclnnGather", "aclnnLtScalar", "aclnnRotaryPositionEmbedding"];

/// Exports both steps of each operator. In `run, prepare(parameters) = planner[arguments];`, step 1 calls `planner`
/// with an `Arguments` for resolving handles, followed by the arguments in brackets.
macro_rules! operations {
    ($group:literal: $($run:ident, $prepare:ident($($arg:ident: $type:ty),*) = $plan:path[$($passed:expr),*];)*) => {
        export! { $group: $(
            fn $prepare($($arg: $type,)* workspace: Out<u64>, executor: Out<Handle>) = attempt(|state| {
                state.prepare(stringify!($run), workspace, executor, |arguments| {
                    require_on_chip(arguments, stringify!($run))?;
                    $plan(arguments, $($passed),*)
                })
            });

            fn $run(workspace: usize, size: u64, executor: Handle, stream: Handle) = partial(|state, injected| {
                let executor = state.take_executor(stringify!($run), executor)?;
                injected?;
                state.launch(executor, workspace, size, stream)
            });
        )* }
    };
}

operations! { "math":
    aclnnAdd, aclnnAddGetWorkspaceSize(a: Handle, b: Handle, alpha: Handle, out: Handle) = add[a, b, alpha, out];
    aclnnInplaceAdd, aclnnInplaceAddGetWorkspaceSize(a: Handle, b: Handle, alpha: Handle) = add[a, b, alpha, a];
    aclnnMul, aclnnMulGetWorkspaceSize(a: Handle, b: Handle, out: Handle) = mul[a, b, out];
    aclnnInplaceMul, aclnnInplaceMulGetWorkspaceSize(a: Handle, b: Handle) = mul[a, b, a];
    aclnnMuls, aclnnMulsGetWorkspaceSize(a: Handle, factor: Handle, out: Handle) = scale[a, factor, out];
    aclnnInplaceMuls, aclnnInplaceMulsGetWorkspaceSize(a: Handle, factor: Handle) = scale[a, factor, a];
    aclnnCast, aclnnCastGetWorkspaceSize(source: Handle, to: i32, out: Handle) = cast[source, to, out];
    aclnnInplaceCopy, aclnnInplaceCopyGetWorkspaceSize(target: Handle, source: Handle) = copy[target, source];
    aclnnDiv, aclnnDivGetWorkspaceSize(a: Handle, b: Handle, out: Handle) = elementwise::div[a, b, out];
    aclnnGtScalar, aclnnGtScalarGetWorkspaceSize(x: Handle, limit: Handle, out: Handle)
        = compare[x, limit, out, f64::gt];
    aclnnLtScalar, aclnnLtScalarGetWorkspaceSize(x: Handle, limit: Handle, out: Handle)
        = compare[x, limit, out, f64::lt];
    aclnnInplaceFillScalar, aclnnInplaceFillScalarGetWorkspaceSize(target: Handle, value: Handle)
        = elementwise::fill[target, value];
    aclnnInplaceMaskedFillScalar, aclnnInplaceMaskedFillScalarGetWorkspaceSize(to: Handle, mask: Handle, value: Handle)
        = elementwise::masked_fill[to, mask, value];

    aclnnAbs, aclnnAbsGetWorkspaceSize(x: Handle, out: Handle) = map[x, out, f32::abs];
    aclnnCeil, aclnnCeilGetWorkspaceSize(x: Handle, out: Handle) = map[x, out, f32::ceil];
    aclnnCos, aclnnCosGetWorkspaceSize(x: Handle, out: Handle) = map[x, out, f32::cos];
    aclnnExp, aclnnExpGetWorkspaceSize(x: Handle, out: Handle) = map[x, out, f32::exp];
    aclnnExpm1, aclnnExpm1GetWorkspaceSize(x: Handle, out: Handle) = map[x, out, f32::exp_m1];
    aclnnFloor, aclnnFloorGetWorkspaceSize(x: Handle, out: Handle) = map[x, out, f32::floor];
    aclnnLog, aclnnLogGetWorkspaceSize(x: Handle, out: Handle) = map[x, out, f32::ln];
    aclnnSign, aclnnSignGetWorkspaceSize(x: Handle, out: Handle) = map[x, out, unary::sign];
    aclnnSin, aclnnSinGetWorkspaceSize(x: Handle, out: Handle) = map[x, out, f32::sin];
    aclnnSqrt, aclnnSqrtGetWorkspaceSize(x: Handle, out: Handle) = map[x, out, f32::sqrt];
    aclnnTanh, aclnnTanhGetWorkspaceSize(x: Handle, out: Handle) = map[x, out, f32::tanh];
    aclnnTrunc, aclnnTruncGetWorkspaceSize(x: Handle, out: Handle) = map[x, out, f32::trunc];
    aclnnClamp, aclnnClampGetWorkspaceSize(x: Handle, min: Handle, max: Handle, out: Handle)
        = map_with[x, [min, max], out, unary::clamp];

    aclnnReduceSum, aclnnReduceSumGetWorkspaceSize(x: Handle, dims: Handle, keep: bool, kind: i32, out: Handle)
        = reduce::typed[x, dims, keep, kind, out, reduce::sum];
    aclnnMean, aclnnMeanGetWorkspaceSize(x: Handle, dims: Handle, keep: bool, kind: i32, out: Handle)
        = reduce::typed[x, dims, keep, kind, out, reduce::mean];
    aclnnAmax, aclnnAmaxGetWorkspaceSize(x: Handle, dims: Handle, keep: bool, out: Handle)
        = reduce::maximum[x, dims, keep, out];
    aclnnCumsum, aclnnCumsumGetWorkspaceSize(x: Handle, dim: i64, kind: i32, out: Handle)
        = reduce::cumulative_sum[x, dim, kind, out];
    aclnnArgsort, aclnnArgsortGetWorkspaceSize(x: Handle, dim: i64, descending: bool, out: Handle)
        = reduce::argsort[x, dim, descending, out];
}

operations! { "nn":
    aclnnSilu, aclnnSiluGetWorkspaceSize(x: Handle, out: Handle) = map[x, out, unary::silu];
    aclnnRelu, aclnnReluGetWorkspaceSize(x: Handle, out: Handle) = map[x, out, unary::relu];
    aclnnSigmoid, aclnnSigmoidGetWorkspaceSize(x: Handle, out: Handle) = map[x, out, unary::sigmoid];
    aclnnHardsigmoid, aclnnHardsigmoidGetWorkspaceSize(x: Handle, out: Handle) = map[x, out, unary::hard_sigmoid];
    aclnnHardswish, aclnnHardswishGetWorkspaceSize(x: Handle, out: Handle) = map[x, out, unary::hard_swish];
    aclnnGeluV2, aclnnGeluV2GetWorkspaceSize(x: Handle, approximate: i64, y: Handle) = unary::gelu[x, approximate, y];
    aclnnElu, aclnnEluGetWorkspaceSize(x: Handle, alpha: Handle, scale: Handle, input_scale: Handle, out: Handle)
        = map_with[x, [alpha, scale, input_scale], out, unary::elu];
    aclnnLeakyRelu, aclnnLeakyReluGetWorkspaceSize(x: Handle, slope: Handle, out: Handle)
        = map_with[x, [slope], out, unary::leaky_relu];
    aclnnSoftplus, aclnnSoftplusGetWorkspaceSize(x: Handle, beta: Handle, threshold: Handle, out: Handle)
        = map_with[x, [beta, threshold], out, unary::softplus];

    aclnnSoftmax, aclnnSoftmaxGetWorkspaceSize(x: Handle, dim: i64, out: Handle) = rows::softmax[x, dim, out];
    aclnnSwiGlu, aclnnSwiGluGetWorkspaceSize(x: Handle, dim: i64, out: Handle) = elementwise::swiglu[x, dim, out];
    aclnnRmsNorm, aclnnRmsNormGetWorkspaceSize(x: Handle, gamma: Handle, eps: f64, y: Handle, rstd: Handle)
        = norm::rms[x, gamma, eps, y, rstd];
    aclnnAddRmsNorm, aclnnAddRmsNormGetWorkspaceSize(
        x1: Handle, x2: Handle, gamma: Handle, eps: f64, y: Handle, rstd: Handle, sum: Handle
    ) = norm::add_rms[[x1, x2, gamma], eps, [y, rstd, sum]];
    aclnnLayerNorm, aclnnLayerNormGetWorkspaceSize(
        x: Handle, shape: Handle, weight: Handle, bias: Handle, eps: f64, out: Handle, mean: Handle, rstd: Handle
    ) = norm::layer[x, shape, eps, out, [weight, bias, mean, rstd]];
    aclnnNorm, aclnnNormGetWorkspaceSize(x: Handle, p: Handle, dims: Handle, keep: bool, out: Handle)
        = reduce::norm[x, p, dims, keep, out];

    aclnnGather, aclnnGatherGetWorkspaceSize(x: Handle, dim: i64, indices: Handle, out: Handle)
        = index::gather_elements[x, dim, indices, out];
    aclnnIndexSelect, aclnnIndexSelectGetWorkspaceSize(x: Handle, dim: i64, indices: Handle, out: Handle)
        = index::select[x, dim, indices, out];
    aclnnGatherV2, aclnnGatherV2GetWorkspaceSize(x: Handle, dim: i64, indices: Handle, out: Handle)
        = index::gather[x, dim, indices, out];
    aclnnInplaceIndexCopy, aclnnInplaceIndexCopyGetWorkspaceSize(to: Handle, dim: i64, indices: Handle, from: Handle)
        = index::scatter[to, dim, indices, from];
    aclnnMm, aclnnMmGetWorkspaceSize(a: Handle, b: Handle, out: Handle, math: i8)
        = matmul[Flavour::Plain, [a, b, out], math];
    aclnnBatchMatMul, aclnnBatchMatMulGetWorkspaceSize(a: Handle, b: Handle, out: Handle, math: i8)
        = matmul[Flavour::Batched, [a, b, out], math];
    aclnnMatmul, aclnnMatmulGetWorkspaceSize(a: Handle, b: Handle, out: Handle, math: i8)
        = matmul[Flavour::General, [a, b, out], math];
    aclnnWeightQuantBatchMatmulV2, aclnnWeightQuantBatchMatmulV2GetWorkspaceSize(
        x: Handle, w: Handle, scale: Handle, offset: Handle, out_scale: Handle, out_offset: Handle, bias: Handle,
        group: i32, y: Handle
    ) = quantized::matmul[[x, w, scale, y], [offset, out_scale, out_offset, bias], group];
}

operations! { "transformer":
    aclnnRotaryPositionEmbedding, aclnnRotaryPositionEmbeddingGetWorkspaceSize(
        x: Handle, cos: Handle, sin: Handle, mode: i64, out: Handle
    ) = rows::rope[x, cos, sin, mode, out];
    aclnnFusedInferAttentionScoreV2, aclnnFusedInferAttentionScoreV2GetWorkspaceSize(
        query: Handle, key: Handle, value: Handle, pse_shift: Handle, mask: Handle, lengths: Handle, kv_lengths: Handle,
        deq_scale_1: Handle, quant_scale_1: Handle, deq_scale_2: Handle, quant_scale_2: Handle, quant_offset_2: Handle,
        antiquant_scale: Handle, antiquant_offset: Handle, block_table: Handle, query_padding: Handle,
        kv_padding: Handle, key_scale: Handle, key_offset: Handle, value_scale: Handle, value_offset: Handle,
        key_prefix: Handle, value_prefix: Handle, prefix_length: Handle, heads: i64, scale: f64, _pre_tokens: i64,
        _next_tokens: i64, layout: *const c_char, kv_heads: i64, sparse_mode: i64, inner_precise: i64, block_size: i64,
        antiquant_mode: i64, lse_flag: bool, key_mode: i64, value_mode: i64, out: Handle, _lse: Handle
    ) = attention::attention[[query, key, value, pse_shift, out], attention::Options {
        heads,
        kv_heads,
        scale,
        inner_precise,
        // SAFETY: the operator requires `inputLayout` to be a C string.
        layout: unsafe { crate::control::text(layout) },
        uses_other_features: lse_flag
            || [sparse_mode, block_size, antiquant_mode, key_mode, value_mode] != [0; 5]
            || [
                mask, lengths, kv_lengths, deq_scale_1, quant_scale_1, deq_scale_2, quant_scale_2, quant_offset_2,
                antiquant_scale, antiquant_offset, block_table, query_padding, kv_padding, key_scale, key_offset,
                value_scale, value_offset, key_prefix, value_prefix, prefix_length,
            ] != [0; 20],
    }];
}

fn require_on_chip(arguments: &Arguments, operator: &str) -> Result {
    require!(!arguments.is_310p() || !NOT_ON_310P.contains(&operator), Operation, "a 310P has no {operator}");
    Ok(())
}

fn require_shape(name: &str, tensor: &Layout, shape: &[usize]) -> Result {
    require!(tensor.shape == shape, Operation, "{name} has shape {:?}, not {shape:?}", tensor.shape);
    Ok(())
}

fn require_type(name: &str, tensor: &Layout, kind: Type) -> Result {
    require!(tensor.kind == kind, Operation, "{name} is {:?}, not {kind:?}", tensor.kind);
    Ok(())
}

fn require_contiguous(name: &str, tensor: &Layout) -> Result {
    require!(tensor.is_contiguous(), Operation, "{name} is not contiguous: {:?} by {:?}", tensor.shape, tensor.strides);
    Ok(())
}

fn require_like(name: &str, tensor: &Layout, kind: Type, shape: &[usize]) -> Result {
    require_type(name, tensor, kind).and(require_shape(name, tensor, shape))
}
