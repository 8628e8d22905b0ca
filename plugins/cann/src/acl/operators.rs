//! Bindings for aclnn's operators.
//!
//! Each operator `aclnnX` takes two calls. `aclnnXGetWorkspaceSize` validates the arguments, and returns a workspace
//! size and an executor. `aclnnX` then takes the workspace and the executor, and enqueues the kernel on a stream.

use super::library::{Libraries, Part};
use super::sys::{self, Handle, Status};
use super::{Acl, Address, Array, DataType, Queue, log_failed_release};
use ggml_plugin_sdk::Result;
use std::ffi::{c_int, c_void};

/// The alignment in bytes that `aclCreateTensor` requires of `data`. An unaligned view is passed as the aligned address
/// below it, plus an offset in elements.
const DATA_ALIGNMENT: usize = 32;

/// The second call of every operator. Its arguments are the workspace, its size, the executor and the stream.
type Launch = unsafe extern "C" fn(*mut c_void, u64, Handle, Handle) -> Status;

/// An operator argument that is passed as an F32 `aclScalar`.
#[derive(Clone, Copy)]
pub struct Scalar(pub f32);

/// Owns the `aclTensor` and `aclScalar` objects that were created for one operator call.
pub struct Descriptors {
    acl: &'static Acl,
    tensors: Vec<Handle>,
    scalars: Vec<Handle>,
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        let Self { acl, tensors, scalars } = self;
        for &tensor in &*tensors {
            // SAFETY: the handle came from `aclCreateTensor` and is destroyed only here, after its operator has been
            // launched or abandoned.
            log_failed_release(unsafe { call!(acl, acl.objects, aclDestroyTensor(tensor)) });
        }
        for &scalar in &*scalars {
            // SAFETY: the handle came from `aclCreateScalar` and is destroyed only here, after its operator has been
            // launched or abandoned.
            log_failed_release(unsafe { call!(acl, acl.objects, aclDestroyScalar(scalar)) });
        }
    }
}

/// A Rust value that can be passed to an operator. `lower` converts it to its C type, `Raw`, and adds any object that
/// it creates to `descriptors`.
trait Argument {
    type Raw;

    fn lower(self, descriptors: &mut Descriptors) -> Result<Self::Raw>;
}

impl Argument for &Array {
    type Raw = Handle;

    fn lower(self, Descriptors { acl, tensors, .. }: &mut Descriptors) -> Result<Handle> {
        let skipped_bytes = self.address.0 % DATA_ALIGNMENT;
        let offset = skipped_bytes * 8 / self.ty.bits();
        let storage = (offset + self.extent()) as i64;
        let signed = |values: &[usize]| values.iter().map(|&value| value as i64).collect::<Vec<_>>();
        let (shape, strides) = (signed(&self.shape), signed(&self.strides));
        // SAFETY: `shape` and `strides` have one entry per axis, and the storage shape has the one entry that its rank
        // of 1 says. The call copies all three, and does not dereference the device address.
        let tensor = unsafe {
            (acl.objects.aclCreateTensor)(
                shape.as_ptr(),
                shape.len() as u64,
                self.ty as c_int,
                strides.as_ptr(),
                offset as i64,
                sys::FORMAT_ND,
                &storage,
                1,
                Address(self.address.0 - skipped_bytes).as_ptr(),
            )
        };
        keep(acl, "aclCreateTensor", tensor, tensors)
    }
}

impl Argument for Option<&Array> {
    type Raw = Handle;

    fn lower(self, descriptors: &mut Descriptors) -> Result<Handle> {
        self.map_or(Ok(Handle::default()), |array| array.lower(descriptors))
    }
}

impl Argument for Scalar {
    type Raw = Handle;

    fn lower(mut self, Descriptors { acl, scalars, .. }: &mut Descriptors) -> Result<Handle> {
        // SAFETY: the pointer refers to an `f32`, as the type argument says, and the call copies the value.
        let scalar = unsafe { (acl.objects.aclCreateScalar)((&raw mut self.0).cast(), DataType::F32 as c_int) };
        keep(acl, "aclCreateScalar", scalar, scalars)
    }
}

/// Adds a newly created object to `list` for later destruction. Fails if `constructor` returned null.
fn keep(acl: &Acl, constructor: &str, object: Handle, list: &mut Vec<Handle>) -> Result<Handle> {
    if object.is_null() {
        return Err(acl.no_result(constructor));
    }
    list.push(object);
    Ok(object)
}

macro_rules! plain_arguments {
    ($($ty:ty as $raw:ty),*) => {$(
        impl Argument for $ty {
            type Raw = $raw;

            fn lower(self, _: &mut Descriptors) -> Result<$raw> {
                Ok(self as $raw)
            }
        }
    )*};
}
plain_arguments!(i8 as i8, i32 as i32, i64 as i64, f64 as f64, DataType as c_int);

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
            // SAFETY: a non-null executor was never launched, so it is still live. aclnn can destroy only an executor
            // that is marked repeatable, hence the first call.
            log_failed_release(unsafe {
                call!(acl, acl.objects, aclSetAclOpExecutorRepeatable(executor))
                    .and_then(|()| call!(acl, acl.objects, aclDestroyAclOpExecutor(executor)))
            });
        }
    }
}

macro_rules! operators {
    ($($(#[$doc:meta])* $part:ident $symbol:ident => fn $name:ident($($argument:ident: $ty:ty),*);)*) => {
        /// For each operator, its `GetWorkspaceSize` function and its launch function.
        pub(super) struct Table {
            $($name: (
                unsafe extern "C" fn($(<$ty as Argument>::Raw,)* *mut u64, *mut Handle) -> Status,
                Launch,
            ),)*
        }

        impl Table {
            pub fn find(libraries: &Libraries) -> Result<Self, String> {
                // SAFETY: the `operators!` list below follows the signatures that Huawei documents. The table is stored
                // in `Acl` beside the libraries, so it is never used after they close.
                unsafe {
                    Ok(Self {$($name: (
                        libraries.function(Part::$part, concat!(stringify!($symbol), "GetWorkspaceSize"))?,
                        libraries.function(Part::$part, stringify!($symbol))?,
                    ),)*})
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
                let acl = self.queue().npu.enter()?;
                let (prepare, launch) = acl.operators.$name;
                let mut descriptors = Descriptors { acl, tensors: Vec::new(), scalars: Vec::new() };
                $(let $argument = $argument.lower(&mut descriptors)?;)*
                let (mut workspace_size, mut executor) = (0, Handle::default());
                // SAFETY: `descriptors` keeps every tensor and scalar argument alive, and both output pointers refer to
                // locals.
                let status = unsafe { prepare($($argument,)* &mut workspace_size, &mut executor) };
                acl.check(concat!(stringify!($symbol), "GetWorkspaceSize"), status)?;
                self.submit(Prepared { name: stringify!($symbol), launch, executor, workspace_size, descriptors })
            })*
        }
    };
}

operators! {
    /// `out = a + alpha * b`
    Math aclnnAdd => fn add(a: &Array, b: &Array, alpha: Scalar, out: &Array);
    /// `a += alpha * b`
    Math aclnnInplaceAdd => fn add_in_place(a: &Array, b: &Array, alpha: Scalar);
    Math aclnnMul => fn mul(a: &Array, b: &Array, out: &Array);
    Math aclnnInplaceMul => fn mul_in_place(a: &Array, b: &Array);
    Math aclnnMuls => fn scale(x: &Array, factor: Scalar, out: &Array);
    Math aclnnInplaceMuls => fn scale_in_place(x: &Array, factor: Scalar);
    Math aclnnCast => fn cast(x: &Array, ty: DataType, out: &Array);
    /// Copies `source` to `target`, converting the type and broadcasting. Either array may be strided.
    Math aclnnInplaceCopy => fn assign(target: &Array, source: &Array);
    Nn aclnnSoftmax => fn softmax(x: &Array, axis: i64, out: &Array);
    Nn aclnnSilu => fn silu(x: &Array, out: &Array);
    /// Splits `axis` in half and computes `silu(first) * second`. `x` must be contiguous.
    Nn aclnnSwiGlu => fn swiglu(x: &Array, axis: i64, out: &Array);
    Nn aclnnRmsNorm => fn rms_norm(x: &Array, gamma: &Array, eps: f64, out: &Array, inverse_rms: &Array);
    Nn aclnnIndexSelect => fn index_select(x: &Array, axis: i64, indices: &Array, out: &Array);
    Nn aclnnInplaceIndexCopy => fn index_copy(target: &Array, axis: i64, indices: &Array, source: &Array);
    Nn aclnnMatmul => fn matmul(a: &Array, b: &Array, out: &Array, math: i8);
    /// The matmul of `x`, of shape `(m, k)`, with quantized `weights` of shape `(k, n)`. Each run of `group` weights
    /// along `k` shares one scale.
    Nn aclnnWeightQuantBatchMatmulV2 => fn quantized_matmul(
        x: &Array, weights: &Array, scales: &Array, offsets: Option<&Array>, out_scales: Option<&Array>,
        out_offsets: Option<&Array>, bias: Option<&Array>, group: i32, out: &Array
    );
    Transformer aclnnRotaryPositionEmbedding => fn rotate(x: &Array, cos: &Array, sin: &Array, mode: i64, out: &Array);
}
