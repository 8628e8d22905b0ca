//! The aclnn operators. Each is implemented by a function that validates its arguments and returns a `Plan`.

mod elementwise;
mod gemm;
mod index;
mod matmul;
mod quantized;
mod rows;

use crate::error::Result;
use crate::gate::Out;
use crate::nn::{Layout, Type};
use crate::state::Handle;
use elementwise::{add, cast, copy, mul, scale, silu};
use matmul::{Flavour, matmul};

/// Exports both steps of each operator. In `run, prepare(parameters) = planner[arguments];`, step 1 calls `planner`
/// with an `Arguments` for resolving handles, followed by the arguments in brackets.
macro_rules! operations {
    ($group:literal: $($run:ident, $prepare:ident($($arg:ident: $type:ty),*) = $plan:path[$($passed:expr),*];)*) => {
        export! { $group: $(
            fn $prepare($($arg: $type,)* workspace: Out<u64>, executor: Out<Handle>) = attempt(|state| {
                state.prepare(stringify!($run), workspace, executor, |arguments| $plan(arguments, $($passed),*))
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
}

operations! { "nn":
    aclnnSilu, aclnnSiluGetWorkspaceSize(x: Handle, out: Handle) = silu[x, out];
    aclnnSoftmax, aclnnSoftmaxGetWorkspaceSize(x: Handle, dim: i64, out: Handle) = rows::softmax[x, dim, out];
    aclnnSwiGlu, aclnnSwiGluGetWorkspaceSize(x: Handle, dim: i64, out: Handle) = elementwise::swiglu[x, dim, out];
    aclnnRmsNorm, aclnnRmsNormGetWorkspaceSize(x: Handle, gamma: Handle, eps: f64, y: Handle, rstd: Handle)
        = rows::rms_norm[x, gamma, eps, y, rstd];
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
