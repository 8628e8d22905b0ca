//! aclnn's operators. Each is two calls: one checks the arguments and sizes a workspace, the other queues the work.

use super::library::{Libraries, Part};
use super::sys::{self, Handle, Status};
use super::{Acl, Address, Array, DataType, Queue, log_failed_release};
use ggml_plugin_sdk::Result;
use std::ffi::{c_int, c_void};

/// What a tensor's `data` must be a multiple of. A view that starts elsewhere is reached through its offset.
const DATA_ALIGNMENT: usize = 32;

type Launch = unsafe extern "C" fn(*mut c_void, u64, Handle, Handle) -> Status;

/// An `aclScalar`.
#[derive(Clone, Copy)]
pub struct Scalar(pub f32);

/// The objects that were made for one operator's arguments.
pub struct Descriptors {
    acl: &'static Acl,
    tensors: Vec<Handle>,
    scalars: Vec<Handle>,
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        let Self { acl, tensors, scalars } = self;
        for &tensor in &*tensors {
            // SAFETY: it was made for this operator, which has been queued or given up.
            log_failed_release(unsafe { call!(acl, acl.objects, aclDestroyTensor(tensor)) });
        }
        for &scalar in &*scalars {
            // SAFETY: as above.
            log_failed_release(unsafe { call!(acl, acl.objects, aclDestroyScalar(scalar)) });
        }
    }
}

/// A value that an operator takes, and its form in C.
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
        // SAFETY: each list is as long as its rank says, and is copied.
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
        // SAFETY: the value has this type, and is copied.
        let scalar = unsafe { (acl.objects.aclCreateScalar)((&raw mut self.0).cast(), DataType::F32 as c_int) };
        keep(acl, "aclCreateScalar", scalar, scalars)
    }
}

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

/// An operator between its two calls.
pub struct Prepared {
    name: &'static str,
    launch: Launch,
    /// Null once it is used: an executor serves one launch.
    executor: Handle,
    workspace_size: u64,
    descriptors: Descriptors,
}

impl Prepared {
    /// The bytes of device memory that it needs while it runs.
    pub fn workspace_size(&self) -> usize {
        self.workspace_size as usize
    }

    /// Queues it. Later work on the same queue may reuse the workspace.
    pub fn launch(mut self, queue: &Queue, workspace: Option<Address>) -> Result<()> {
        let (acl, workspace) = (queue.npu.enter()?, workspace.unwrap_or_default().as_ptr());
        let executor = std::mem::take(&mut self.executor);
        // SAFETY: the executor is this operator's and unused, and its descriptors are live.
        acl.check(self.name, unsafe { (self.launch)(workspace, self.workspace_size, executor, queue.raw) })
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        let (acl, executor) = (self.descriptors.acl, self.executor);
        if !executor.is_null() {
            // SAFETY: the executor is unused. Only a repeatable one can be destroyed.
            log_failed_release(unsafe {
                call!(acl, acl.objects, aclSetAclOpExecutorRepeatable(executor))
                    .and_then(|()| call!(acl, acl.objects, aclDestroyAclOpExecutor(executor)))
            });
        }
    }
}

macro_rules! operators {
    ($($(#[$doc:meta])* $part:ident $symbol:ident => fn $name:ident($($argument:ident: $ty:ty),*);)*) => {
        /// Both functions of each operator.
        pub(super) struct Table {
            $($name: (
                unsafe extern "C" fn($(<$ty as Argument>::Raw,)* *mut u64, *mut Handle) -> Status,
                Launch,
            ),)*
        }

        impl Table {
            pub fn find(libraries: &Libraries) -> Result<Self, String> {
                // SAFETY: these are the signatures that Huawei documents.
                unsafe {
                    Ok(Self {$($name: (
                        libraries.function(Part::$part, concat!(stringify!($symbol), "GetWorkspaceSize"))?,
                        libraries.function(Part::$part, stringify!($symbol))?,
                    ),)*})
                }
            }
        }

        /// The operators, for something that can find a workspace. No result may overlap an input.
        pub trait Operators {
            /// Where the work goes.
            fn queue(&self) -> &Queue;

            /// Gives an operator its workspace and launches it.
            fn submit(&mut self, operator: Prepared) -> Result<()>;

            $($(#[$doc])*
            #[allow(clippy::too_many_arguments)]
            fn $name(&mut self, $($argument: $ty),*) -> Result<()> {
                let acl = self.queue().npu.enter()?;
                let (prepare, launch) = acl.operators.$name;
                let mut descriptors = Descriptors { acl, tensors: Vec::new(), scalars: Vec::new() };
                $(let $argument = $argument.lower(&mut descriptors)?;)*
                let (mut workspace_size, mut executor) = (0, Handle::default());
                // SAFETY: the descriptors are live, and it writes a number and a handle.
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
    /// Converts and broadcasts, and either side may have gaps.
    Math aclnnInplaceCopy => fn assign(target: &Array, source: &Array);
    Nn aclnnSoftmax => fn softmax(x: &Array, axis: i64, out: &Array);
    Nn aclnnSilu => fn silu(x: &Array, out: &Array);
    /// SiLU of the first half of an axis, times the second half. `x` has no gaps.
    Nn aclnnSwiGlu => fn swiglu(x: &Array, axis: i64, out: &Array);
    Nn aclnnRmsNorm => fn rms_norm(x: &Array, gamma: &Array, eps: f64, out: &Array, inverse_rms: &Array);
    Nn aclnnIndexSelect => fn index_select(x: &Array, axis: i64, indices: &Array, out: &Array);
    Nn aclnnInplaceIndexCopy => fn index_copy(target: &Array, axis: i64, indices: &Array, source: &Array);
    Nn aclnnMatmul => fn matmul(a: &Array, b: &Array, out: &Array, math: i8);
    /// `out = x * (weights * scales)`, with one scale for each `group` rows of the weights.
    Nn aclnnWeightQuantBatchMatmulV2 => fn quantized_matmul(
        x: &Array, weights: &Array, scales: &Array, offsets: Option<&Array>, out_scales: Option<&Array>,
        out_offsets: Option<&Array>, bias: Option<&Array>, group: i32, out: &Array
    );
    Transformer aclnnRotaryPositionEmbedding => fn rotate(x: &Array, cos: &Array, sin: &Array, mode: i64, out: &Array);
}
