//! The `Context` methods that build operations, with one file for each family of operations.
//!
//! Each method returns an error for arguments that ggml's builder function would abort on. It also rejects arguments
//! that upstream's CPU backend claims to support but aborts on.

mod attention;
mod elementwise;
mod image;
mod layout;
mod matrix;
mod rope;
mod rows;

pub use attention::{Attention, SoftMax};
pub use elementwise::{Glu, Unary};
pub use ggml_plugin_sdk::op::SortOrder;
pub use image::{Pool, Resample, Window};
pub use rope::{Rope, RopeMode, Yarn};

use super::{Context, Shape, Tensor};
use crate::Result;
use crate::error::require;
use ggml_plugin_abi::Type;
use ggml_plugin_abi::sys::ggml_tensor;

const F32: &[Type] = &[Type::F32];
const F32_OR_F16: &[Type] = &[Type::F32, Type::F16];
const FLOATS: &[Type] = &[Type::F32, Type::F16, Type::BF16];

/// Builds in-place operations, whose result overwrites their first operand.
#[derive(Clone, Copy, Debug)]
pub struct InPlace<'context>(&'context Context);

impl Context {
    /// Gives access to the in-place variants of operations, which overwrite their first operand.
    pub fn in_place(&self) -> InPlace<'_> {
        InPlace(self)
    }
}

/// Whether an operation writes to a new tensor or in place.
#[derive(Clone, Copy, PartialEq)]
enum Target {
    New,
    FirstOperand,
}

impl Target {
    /// The name of ggml's builder function, such as `ggml_add` or `ggml_add_inplace`.
    fn symbol(self, operation: &str) -> String {
        format!("ggml_{operation}{}", if self == Self::FirstOperand { "_inplace" } else { "" })
    }
}

/// A Rust value that can be passed to a ggml builder function.
pub(super) trait Argument: Copy {
    /// The type of the C parameter.
    type Raw;

    fn raw(self) -> Self::Raw;

    /// The tensor that this argument refers to, which the result must keep alive.
    fn tensor(&self) -> Option<&Tensor> {
        None
    }
}

macro_rules! plain_arguments {
    ($($ty:ty),*) => { $(impl Argument for $ty {
        type Raw = Self;

        fn raw(self) -> Self {
            self
        }
    })* };
}

plain_arguments!(bool, i32, u32, i64, usize, f32, *const i32, *const i64);

impl Argument for &Tensor {
    type Raw = *mut ggml_tensor;

    fn raw(self) -> Self::Raw {
        self.as_raw()
    }

    fn tensor(&self) -> Option<&Tensor> {
        Some(self)
    }
}

impl Argument for Option<&Tensor> {
    type Raw = *mut ggml_tensor;

    fn raw(self) -> Self::Raw {
        self.map_or(std::ptr::null_mut(), Tensor::as_raw)
    }

    fn tensor(&self) -> Option<&Tensor> {
        *self
    }
}

/// Calls the ggml builder function named `$symbol` in a context, and returns the resulting `Tensor`.
///
/// The C signature is inferred from the Rust types of the arguments, so they must match it exactly. The caller must
/// also have validated the arguments, because ggml aborts on invalid ones.
macro_rules! build {
    (@infer $argument:expr) => { _ };
    ($context:expr, $symbol:expr $(, $argument:expr)*) => {{
        use $crate::ggml::graph::ops::Argument;
        use ggml_plugin_abi::sys::{ggml_context, ggml_tensor};
        let arena = &$context.arena;
        // SAFETY: every use of this macro passes validated arguments of the builder's C parameter types. `room` returns
        // a context with space for the call. The result points only to the tensor arguments and to tensors that the
        // call created, as `adopt` requires.
        unsafe {
            let builder: unsafe extern "C-unwind" fn(*mut ggml_context $(, build!(@infer $argument))*) -> _ =
                $crate::ggml::runtime::core_function(arena.core, &$symbol)?;
            let raw: *mut ggml_tensor = builder(arena.room()? $(, Argument::raw($argument))*);
            $crate::Result::<$crate::Tensor>::Ok(
                arena.adopt(raw, &[$(Argument::tensor(&$argument)),*].into_iter().flatten().collect::<Vec<_>>()),
            )
        }
    }};
}
pub(super) use build;

impl Tensor {
    /// Calls a ggml setter, such as `ggml_soft_max_add_sinks`, on a node that was just built. `argument` must be valid
    /// for the node and have the setter's C parameter type.
    fn amend<A: Argument>(&self, symbol: &str, argument: A) -> Result<()> {
        // SAFETY: every caller names a setter that takes a tensor and one `A::Raw`, and has validated the argument. A
        // setter returns nothing or a scalar, which the C ABI lets a caller ignore.
        unsafe {
            let amend: unsafe extern "C-unwind" fn(*mut ggml_tensor, A::Raw) =
                crate::ggml::runtime::core_function(self.core(), symbol)?;
            amend(self.as_raw(), argument.raw());
        }
        argument.tensor().into_iter().for_each(|source| self.arena.depend_on(source));
        Ok(())
    }
}

fn require_type(operation: &'static str, tensor: &Tensor, allowed: &[Type]) -> Result<()> {
    require!(operation, allowed.contains(&tensor.ty()), "{tensor} must have a type of {allowed:?}");
    Ok(())
}

/// Requires one of the `allowed` types, and contiguous rows.
fn require_rows(operation: &'static str, tensor: &Tensor, allowed: &[Type]) -> Result<()> {
    require_type(operation, tensor, allowed)?;
    require_contiguous_rows(operation, tensor)
}

/// Requires one of the `allowed` types, and a fully contiguous tensor.
fn require_packed(operation: &'static str, tensor: &Tensor, allowed: &[Type]) -> Result<()> {
    require_type(operation, tensor, allowed)?;
    require!(operation, tensor.is_contiguous(), "{tensor} must be contiguous: pass it through `cont` first");
    Ok(())
}

fn require_contiguous_rows(operation: &'static str, tensor: &Tensor) -> Result<()> {
    let contiguous = tensor.has_contiguous_rows();
    require!(operation, contiguous, "the rows of {tensor} must be contiguous: pass it through `cont` first");
    Ok(())
}

/// Requires contiguous rows and a weight type: floating-point or quantized, but not an activation-only format such as
/// Q8_K.
fn require_weights(operation: &'static str, tensor: &Tensor) -> Result<()> {
    let usable = tensor.ty() == Type::F32 || tensor.type_info().can_decode();
    require!(operation, usable && tensor.ty() != Type::Q8_K, "{tensor} does not have a type of weights");
    require_contiguous_rows(operation, tensor)
}

fn divides(part: usize, whole: usize) -> bool {
    part > 0 && whole.is_multiple_of(part)
}

/// Whether the shape `tile` can be broadcast to `whole` by repetition, as in `ggml_can_repeat`.
fn tiles(tile: Shape, whole: Shape) -> bool {
    if tile.contains(&0) {
        whole.contains(&0)
    } else {
        tile.into_iter().zip(whole).all(|(part, all)| divides(part, all))
    }
}

/// Converts a count to a C `int`. The limit of 2^30 lets ggml double a count or add two without overflow.
fn small(operation: &'static str, value: usize) -> Result<i32> {
    require!(operation, value < 1 << 30, "{value} is too large");
    Ok(value as i32)
}
