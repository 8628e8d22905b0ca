//! Element-wise operations: arithmetic, activation functions and GLUs.

use super::{F32, F32_OR_F16, FLOATS, InPlace, Target, build, require_packed, require_rows, tiles};
use crate::error::require;
use crate::{Context, Result, Tensor};
use ggml_plugin_abi::Type;

macro_rules! functions {
    ($(#[$attribute:meta])* $kind:ident { $($variant:ident = $symbol:literal),* $(,)? }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $kind {
            $(#[doc = concat!("`ggml_", $symbol, "`")] $variant),*
        }

        impl $kind {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The function's name in ggml, in lower case.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $symbol),*
                }
            }
        }
    };
}

functions! {
    /// An element-wise function. The variants from `Expm1` on are not available in ggml 0.9.4.
    Unary {
        Abs = "abs", Sgn = "sgn", Neg = "neg", Step = "step", Tanh = "tanh", Elu = "elu", Relu = "relu",
        Sigmoid = "sigmoid", Gelu = "gelu", GeluErf = "gelu_erf", GeluQuick = "gelu_quick", Silu = "silu",
        HardSwish = "hardswish", HardSigmoid = "hardsigmoid", Exp = "exp", Sqr = "sqr", Sqrt = "sqrt", Log = "log",
        Sin = "sin", Cos = "cos", Expm1 = "expm1", Softplus = "softplus", Floor = "floor", Ceil = "ceil",
        Round = "round", Trunc = "trunc",
    }
}

functions! {
    /// A gated linear unit (GLU): an activation function of the gate, multiplied by a second operand.
    Glu { Reglu = "reglu", Geglu = "geglu", GegluErf = "geglu_erf", GegluQuick = "geglu_quick", Swiglu = "swiglu" }
}

macro_rules! arithmetic {
    ($($name:ident $sign:literal),*) => {
        impl Context {$(
            #[doc = concat!("`a ", $sign, " b`, with `b` repeated to the shape of `a`.")]
            pub fn $name(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
                self.binary(stringify!($name), a, b, Target::New)
            }
        )*}

        impl InPlace<'_> {$(
            #[doc = concat!("`a ", $sign, "= b`, with `b` repeated to the shape of `a`.")]
            pub fn $name(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
                self.0.binary(stringify!($name), a, b, Target::FirstOperand)
            }
        )*}
    };
}

arithmetic!(add "+", sub "-", mul "*", div "/");

impl Context {
    fn binary(&self, operation: &'static str, a: &Tensor, b: &Tensor, target: Target) -> Result<Tensor> {
        require_rows(operation, a, FLOATS)?;
        require_rows(operation, b, &[a.ty(), Type::F32])?;
        require!(operation, tiles(b.shape(), a.shape()), "{b} cannot be repeated to the shape of {a}");
        build!(self, target.symbol(operation), a, b)
    }

    /// Applies `function` to each element.
    pub fn unary(&self, function: Unary, a: &Tensor) -> Result<Tensor> {
        self.unary_into(function, a, Target::New)
    }

    fn unary_into(&self, function: Unary, a: &Tensor, target: Target) -> Result<Tensor> {
        require_even_rows(function.name(), a)?;
        build!(self, target.symbol(function.name()), a)
    }

    /// `a * factor + bias`.
    pub fn scale(&self, a: &Tensor, factor: f32, bias: f32) -> Result<Tensor> {
        require_packed("scale", a, F32)?;
        build!(self, "ggml_scale_bias", a, factor, bias)
    }

    /// Clamps each element to the range from `min` to `max`.
    pub fn clamp(&self, a: &Tensor, min: f32, max: f32) -> Result<Tensor> {
        require_packed("clamp", a, F32_OR_F16)?;
        // In releases without `ggml_clamp_inplace`, `ggml_clamp` overwrites its operand, so clamp a copy.
        let operand = if self.core().has(c"ggml_clamp_inplace") { a.clone() } else { self.cont(a)? };
        build!(self, "ggml_clamp", &operand, min, max)
    }

    /// Leaky ReLU: multiplies each negative element by `slope`.
    pub fn leaky_relu(&self, a: &Tensor, slope: f32) -> Result<Tensor> {
        require_packed("leaky_relu", a, F32_OR_F16)?;
        build!(self, "ggml_leaky_relu", a, slope, false)
    }

    /// A GLU with separate operands: `activation(gate) * up`.
    pub fn glu(&self, function: Glu, gate: &Tensor, up: &Tensor) -> Result<Tensor> {
        require_gate_pair(function.name(), gate, up)?;
        build!(self, format!("ggml_{}_split", function.name()), gate, up)
    }

    /// A GLU over the two halves of each row. The gate is the first half, or the second if `swapped` is set.
    pub fn glu_halves(&self, function: Glu, a: &Tensor, swapped: bool) -> Result<Tensor> {
        require_even_rows(function.name(), a)?;
        require!(function.name(), a.shape()[0].is_multiple_of(2), "the rows of {a} have no halves");
        build!(self, format!("ggml_{}{}", function.name(), if swapped { "_swapped" } else { "" }), a)
    }

    /// The SwiGLU variant of gpt-oss, which clamps both operands to at most `limit`.
    pub fn swiglu_oai(&self, gate: &Tensor, up: &Tensor, alpha: f32, limit: f32) -> Result<Tensor> {
        require_rows("swiglu_oai", gate, F32)?;
        require_gate_pair("swiglu_oai", gate, up)?;
        build!(self, "ggml_swiglu_oai", gate, up, alpha, limit)
    }
}

impl InPlace<'_> {
    /// The in-place variant of [`Context::unary`]. ggml has none for `HardSwish` and `HardSigmoid`.
    pub fn unary(&self, function: Unary, a: &Tensor) -> Result<Tensor> {
        self.0.unary_into(function, a, Target::FirstOperand)
    }

    /// The in-place variant of [`Context::scale`].
    pub fn scale(&self, a: &Tensor, factor: f32, bias: f32) -> Result<Tensor> {
        require_packed("scale", a, F32)?;
        build!(self.0, "ggml_scale_bias_inplace", a, factor, bias)
    }
}

/// Requires F32 or F16, and contiguous rows that are all the same distance apart.
fn require_even_rows(operation: &'static str, a: &Tensor) -> Result<()> {
    require_rows(operation, a, F32_OR_F16)?;
    require!(
        operation,
        a.has_evenly_spaced_rows(),
        "the rows of {a} must be evenly spaced: pass it through `cont` first"
    );
    Ok(())
}

fn require_gate_pair(operation: &'static str, gate: &Tensor, up: &Tensor) -> Result<()> {
    require_even_rows(operation, gate)?;
    require_even_rows(operation, up)?;
    require!(operation, (gate.ty(), gate.shape()) == (up.ty(), up.shape()), "{gate} and {up} must be alike");
    Ok(())
}
