//! Bindings for aclnn's operators.
//!
//! Each operator `aclnnX` takes two calls. `aclnnXGetWorkspaceSize` validates the arguments, and returns a workspace
//! size and an executor. `aclnnX` then takes the workspace and the executor, and enqueues the kernel on a stream.

use super::arguments::{Argument, Descriptors, Scalar};
use super::library::Libraries;
use super::sys::{Handle, Status};
use super::{Address, Array, DataType, Queue, log_failed_release};
use ggml_plugin_sdk::{Error, Result};
use std::ffi::{CStr, c_void};

/// The second call of every operator. Its arguments are the workspace, its size, the executor and the stream.
type Launch = unsafe extern "C" fn(*mut c_void, u64, Handle, Handle) -> Status;

/// An operator whose `GetWorkspaceSize` call has succeeded, and which is ready to launch.
pub struct Prepared {
    name: &'static str,
    launch: Launch,
    /// Null after the launch, which consumes the executor.
    executor: Handle,
    workspace_size: u64,
    descriptors: Descriptors,
}

impl Prepared {
    /// The bytes of scratch device memory that the operator needs while it runs.
    pub fn workspace_size(&self) -> usize {
        self.workspace_size as usize
    }

    /// Enqueues the operator. Later work on the same queue may reuse the workspace at once, since a queue runs in
    /// order.
    pub fn launch(mut self, queue: &Queue, workspace: Option<Address>) -> Result<()> {
        let (acl, workspace) = (queue.npu.enter()?, workspace.unwrap_or_default().as_ptr());
        let executor = std::mem::take(&mut self.executor);
        // SAFETY: the executor came from this operator's first call, and is unused because `launch` consumes `self`.
        // The descriptors that it refers to are dropped only after the call, and the stream is borrowed.
        acl.check(self.name, unsafe { (self.launch)(workspace, self.workspace_size, executor, queue.raw) })
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        let (acl, executor) = (self.descriptors.acl, self.executor);
        if !executor.is_null() {
            // SAFETY: a non-null executor was never launched, so it is still live.
            log_failed_release(unsafe {
                // Huawei documents destroying only repeatable executors. Some cannot become so, and its source
                // destroys those just the same.
                let _ = call!(acl, acl.objects, aclSetAclOpExecutorRepeatable(executor));
                call!(acl, acl.objects, aclDestroyAclOpExecutor(executor))
            });
        }
    }
}

macro_rules! operators {
    ($($(#[$doc:meta])* $operator:ident => fn $name:ident($($argument:ident: $ty:ty),*);)*) => {
        /// An aclnn operator, named without the prefix `aclnn`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Operator {
            $($operator,)*
        }

        impl Operator {
            pub const ALL: &[Self] = &[$(Self::$operator),*];

            pub fn symbol(self) -> &'static str {
                match self {
                    $(Self::$operator => concat!("aclnn", stringify!($operator)),)*
                }
            }
        }

        /// For each operator that the toolkit has, its `GetWorkspaceSize` function and its launch function.
        pub(super) struct Table {
            $($name: Option<(
                unsafe extern "C" fn($(<$ty as Argument>::Raw,)* *mut u64, *mut Handle) -> Status,
                Launch,
            )>,)*
        }

        impl Table {
            pub fn find(libraries: &Libraries) -> Self {
                // SAFETY: the `operators!` list below follows the signatures in Huawei's headers. The table is stored
                // in `Acl` beside the libraries, so it is never used after they close.
                unsafe { Self { $($name: libraries.operator(Operator::$operator.symbol()),)* } }
            }

            pub fn has(&self, operator: Operator) -> bool {
                match operator {
                    $(Operator::$operator => self.$name.is_some(),)*
                }
            }
        }

        /// aclnn's operators as methods, for a type that can supply workspaces. An `out` argument must not overlap any
        /// input.
        pub trait Operators {
            /// The queue that operators are launched on.
            fn queue(&self) -> &Queue;

            /// Allocates the operator's workspace and launches it.
            fn submit(&mut self, operator: Prepared) -> Result<()>;

            $($(#[$doc])*
            #[allow(clippy::too_many_arguments)]
            fn $name(&mut self, $($argument: $ty),*) -> Result<()> {
                let (acl, name) = (self.queue().npu.enter()?, Operator::$operator.symbol());
                let (prepare, launch) =
                    acl.operators.$name.ok_or_else(|| Error::Failed(format!("the toolkit lacks {name}")))?;
                let mut descriptors = Descriptors::new(acl);
                $(let $argument = $argument.lower(&mut descriptors)?;)*
                let (mut workspace_size, mut executor) = (0, Handle::default());
                // SAFETY: `descriptors` keeps every object among the arguments alive, and both output pointers refer to
                // locals.
                let status = unsafe { prepare($($argument,)* &mut workspace_size, &mut executor) };
                acl.check(concat!("aclnn", stringify!($operator), "GetWorkspaceSize"), status)?;
                self.submit(Prepared { name, launch, executor, workspace_size, descriptors })
            })*
        }
    };
}

operators! {
    Cast => fn cast(x: &Array, ty: DataType, out: &Array);
    /// Copies `source` to `target`, converting the type and broadcasting. Either array may be strided.
    InplaceCopy => fn assign(target: &Array, source: &Array);
    InplaceFillScalar => fn fill(target: &Array, value: Scalar);
    /// Writes `value` where `mask` is true. The mask broadcasts, and must be contiguous.
    InplaceMaskedFillScalar => fn fill_where(target: &Array, mask: &Array, value: Scalar);
    IndexSelect => fn index_select(x: &Array, axis: i64, indices: &Array, out: &Array);
    /// Like `index_select`, but with an index for each element of `out`.
    Gather => fn gather(x: &Array, axis: i64, indices: &Array, out: &Array);
    InplaceIndexCopy => fn index_copy(target: &Array, axis: i64, indices: &Array, source: &Array);

    /// `out = a + alpha * b`
    Add => fn add(a: &Array, b: &Array, alpha: Scalar, out: &Array);
    /// `a += alpha * b`
    InplaceAdd => fn add_in_place(a: &Array, b: &Array, alpha: Scalar);
    Mul => fn mul(a: &Array, b: &Array, out: &Array);
    InplaceMul => fn mul_in_place(a: &Array, b: &Array);
    Muls => fn scale(x: &Array, factor: Scalar, out: &Array);
    InplaceMuls => fn scale_in_place(x: &Array, factor: Scalar);
    Div => fn div(a: &Array, b: &Array, out: &Array);
    GtScalar => fn is_above(x: &Array, limit: Scalar, out: &Array);
    LtScalar => fn is_below(x: &Array, limit: Scalar, out: &Array);

    Abs => fn abs(x: &Array, out: &Array);
    Ceil => fn ceil(x: &Array, out: &Array);
    Clamp => fn clamp(x: &Array, min: Scalar, max: Scalar, out: &Array);
    Cos => fn cos(x: &Array, out: &Array);
    Elu => fn elu(x: &Array, alpha: Scalar, scale: Scalar, input_scale: Scalar, out: &Array);
    Exp => fn exp(x: &Array, out: &Array);
    Expm1 => fn exp_m1(x: &Array, out: &Array);
    Floor => fn floor(x: &Array, out: &Array);
    /// `approximation` is 0 for the exact function, and 1 for the approximation with `tanh`.
    GeluV2 => fn gelu(x: &Array, approximation: i64, out: &Array);
    Hardsigmoid => fn hard_sigmoid(x: &Array, out: &Array);
    Hardswish => fn hard_swish(x: &Array, out: &Array);
    LeakyRelu => fn leaky_relu(x: &Array, slope: Scalar, out: &Array);
    Log => fn log(x: &Array, out: &Array);
    Relu => fn relu(x: &Array, out: &Array);
    Sigmoid => fn sigmoid(x: &Array, out: &Array);
    Sign => fn sign(x: &Array, out: &Array);
    Silu => fn silu(x: &Array, out: &Array);
    Sin => fn sin(x: &Array, out: &Array);
    /// `ln(1 + exp(beta x)) / beta`, or `x` where `beta x` is above `threshold`.
    Softplus => fn softplus(x: &Array, beta: Scalar, threshold: Scalar, out: &Array);
    Sqrt => fn sqrt(x: &Array, out: &Array);
    Tanh => fn tanh(x: &Array, out: &Array);
    Trunc => fn trunc(x: &Array, out: &Array);
    /// Splits `axis` in half and computes `silu(first) * second`. `x` must be contiguous, and of odd rank.
    SwiGlu => fn swiglu(x: &Array, axis: i64, out: &Array);

    ReduceSum => fn sum(x: &Array, axes: &[i64], keep_axes: bool, ty: DataType, out: &Array);
    Mean => fn mean(x: &Array, axes: &[i64], keep_axes: bool, ty: DataType, out: &Array);
    Amax => fn maximum(x: &Array, axes: &[i64], keep_axes: bool, out: &Array);
    Norm => fn p_norm(x: &Array, p: Scalar, axes: &[i64], keep_axes: bool, out: &Array);
    Cumsum => fn cumulative_sum(x: &Array, axis: i64, ty: DataType, out: &Array);
    /// `out` must be I64.
    Argsort => fn argsort(x: &Array, axis: i64, descending: bool, out: &Array);

    Softmax => fn softmax(x: &Array, axis: i64, out: &Array);
    RmsNorm => fn rms_norm(x: &Array, gamma: &Array, eps: f64, out: &Array, inverse_rms: &Array);
    /// `sum = a + b`, and `out` is its RMS norm. Huawei does not say whether a result may be the very same array as `a`
    /// or `b`, but ggml's own CANN backend passes such arrays.
    AddRmsNorm => fn add_rms_norm(
        a: &Array, b: &Array, gamma: &Array, eps: f64, out: &Array, inverse_rms: &Array, sum: &Array
    );
    LayerNorm => fn layer_norm(
        x: &Array, normalized_shape: &[i64], weights: Option<&Array>, bias: Option<&Array>, eps: f64, out: &Array,
        mean: Option<&Array>, inverse_deviation: Option<&Array>
    );

    Matmul => fn matmul(a: &Array, b: &Array, out: &Array, math: i8);
    /// The matmul of `x`, of shape `(m, k)`, with quantized `weights` of shape `(k, n)`. Each run of `group` weights
    /// along `k` shares one scale.
    WeightQuantBatchMatmulV2 => fn quantized_matmul(
        x: &Array, weights: &Array, scales: &Array, offsets: Option<&Array>, out_scales: Option<&Array>,
        out_offsets: Option<&Array>, bias: Option<&Array>, group: i32, out: &Array
    );
    RotaryPositionEmbedding => fn rotate(x: &Array, cos: &Array, sin: &Array, mode: i64, out: &Array);
    /// `softmax(q·k * scale + bias) · v`. Every array must be contiguous.
    FusedInferAttentionScoreV2 => fn attention(
        q: &Array, k: [&Array; 1], v: [&Array; 1], bias: Option<&Array>, boolean_mask: Option<&Array>,
        query_counts: Option<&[i64]>, key_counts: Option<&[i64]>,
        dequant_scale_1: Option<&Array>, quant_scale_1: Option<&Array>, dequant_scale_2: Option<&Array>,
        quant_scale_2: Option<&Array>, quant_offset_2: Option<&Array>,
        cache_scale: Option<&Array>, cache_offset: Option<&Array>,
        block_table: Option<&Array>, query_padding: Option<&Array>, key_padding: Option<&Array>,
        key_scale: Option<&Array>, key_offset: Option<&Array>, value_scale: Option<&Array>,
        value_offset: Option<&Array>,
        key_prefix: Option<&Array>, value_prefix: Option<&Array>, prefix_len: Option<&[i64]>,
        heads: i64, scale: f64, tokens_before: i64, tokens_after: i64, layout: &'static CStr, kv_heads: i64,
        sparse_mode: i64, precision: i64, block_size: i64, cache_quant_mode: i64, wants_log_sum_exp: bool,
        key_quant_mode: i64, value_quant_mode: i64, out: &Array, log_sum_exp: Option<&Array>
    );
}
