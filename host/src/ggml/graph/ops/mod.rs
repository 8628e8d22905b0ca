//! The builder: one file for each family of operations.
//!
//! Each method refuses what the core's builder would abort on, and also what the stock CPU claims to support and then
//! aborts on.

mod attention;
mod elementwise;
mod image;
mod layout;
mod matrix;
mod rope;
mod rows;

pub use attention::{Attention, SoftMax};
pub use elementwise::{Glu, Unary};
pub use image::{Pool, Resample, Window};
pub use rope::{Rope, RopeMode, Yarn};
pub use rows::SortOrder;

use super::{Context, Shape, Tensor};
use crate::Result;
use crate::error::require;
use ggml_plugin_abi::Type;
use ggml_plugin_abi::sys::ggml_tensor;

const F32: &[Type] = &[Type::F32];
const F32_OR_F16: &[Type] = &[Type::F32, Type::F16];
const FLOATS: &[Type] = &[Type::F32, Type::F16, Type::BF16];

/// Builds operations whose result overwrites their first operand.
#[derive(Clone, Copy, Debug)]
pub struct InPlace<'context>(&'context Context);

impl Context {
    /// The forms of operations that overwrite their first operand.
    pub fn in_place(&self) -> InPlace<'_> {
        InPlace(self)
    }
}

/// Where a result goes.
#[derive(Clone, Copy, PartialEq)]
enum Target {
    New,
    FirstOperand,
}

impl Target {
    fn symbol(self, operation: &str) -> String {
        format!("ggml_{operation}{}", if self == Self::FirstOperand { "_inplace" } else { "" })
    }
}

/// An argument of one of the core's builders.
pub(super) trait Argument: Copy {
    type Raw;

    fn raw(self) -> Self::Raw;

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

/// Calls one of the core's builders. The arguments have been checked, and their Rust types are its C signature.
macro_rules! build {
    (@infer $argument:expr) => { _ };
    ($context:expr, $symbol:expr $(, $argument:expr)*) => {{
        use $crate::ggml::graph::ops::Argument;
        use ggml_plugin_abi::sys::{ggml_context, ggml_tensor};
        let arena = &$context.arena;
        // SAFETY: the macro's contract. The arena has room, and keeps every tensor that the result points to.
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
    /// Calls one of the core's functions that set one more parameter of a node just built.
    fn amend<A: Argument>(&self, symbol: &str, argument: A) -> Result<()> {
        // SAFETY: the callers pass the function's argument type, checked; what it may return is of no use.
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

/// One of `allowed`, with contiguous rows.
fn require_rows(operation: &'static str, tensor: &Tensor, allowed: &[Type]) -> Result<()> {
    require_type(operation, tensor, allowed)?;
    require_contiguous_rows(operation, tensor)
}

/// One of `allowed`, and contiguous.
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

/// A type that stores weights: floating or quantized, but not one of the forms that only activations take.
fn require_weights(operation: &'static str, tensor: &Tensor) -> Result<()> {
    let usable = tensor.ty() == Type::F32 || tensor.type_info().can_decode();
    require!(operation, usable && tensor.ty() != Type::Q8_K, "{tensor} does not have a type of weights");
    require_contiguous_rows(operation, tensor)
}

fn divides(part: usize, whole: usize) -> bool {
    part > 0 && whole.is_multiple_of(part)
}

/// Whether copies of `tile` fill `whole`.
fn tiles(tile: Shape, whole: Shape) -> bool {
    if tile.contains(&0) {
        whole.contains(&0)
    } else {
        tile.into_iter().zip(whole).all(|(part, all)| divides(part, all))
    }
}

/// A count for a C `int`, with room left for the core's sums and products of two.
fn small(operation: &'static str, value: usize) -> Result<i32> {
    require!(operation, value < 1 << 30, "{value} is too large");
    Ok(value as i32)
}
