//! Operations on each element alone.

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
            /// All of them.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// ggml's name for it, in lower case.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $symbol),*
                }
            }
        }
    };
}

functions! {
    /// A function of one number. Those from `Expm1` on came after ggml 0.9.4.
    Unary {
        Abs = "abs", Sgn = "sgn", Neg = "neg", Step = "step", Tanh = "tanh", Elu = "elu", Relu = "relu",
        Sigmoid = "sigmoid", Gelu = "gelu", GeluErf = "gelu_erf", GeluQuick = "gelu_quick", Silu = "silu",
        HardSwish = "hardswish", HardSigmoid = "hardsigmoid", Exp = "exp", Sqr = "sqr", Sqrt = "sqrt", Log = "log",
        Sin = "sin", Cos = "cos", Expm1 = "expm1", Softplus = "softplus", Floor = "floor", Ceil = "ceil",
        Round = "round", Trunc = "trunc",
    }
}

functions! {
    /// A gated unit: an activation of the gate, times a second operand.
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

    /// A function of each element.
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

    /// Each element held between two bounds.
    pub fn clamp(&self, a: &Tensor, min: f32, max: f32) -> Result<Tensor> {
        require_packed("clamp", a, F32_OR_F16)?;
        // Until the in-place form got a name of its own, this one overwrote its operand.
        let operand = if self.core().has(c"ggml_clamp_inplace") { a.clone() } else { self.cont(a)? };
        build!(self, "ggml_clamp", &operand, min, max)
    }

    /// Each negative element times `slope`.
    pub fn leaky_relu(&self, a: &Tensor, slope: f32) -> Result<Tensor> {
        require_packed("leaky_relu", a, F32_OR_F16)?;
        build!(self, "ggml_leaky_relu", a, slope, false)
    }

    /// `function(gate) * up`.
    pub fn glu(&self, function: Glu, gate: &Tensor, up: &Tensor) -> Result<Tensor> {
        require_gate_pair(function.name(), gate, up)?;
        build!(self, format!("ggml_{}_split", function.name()), gate, up)
    }

    /// A gated unit over the halves of each row. The gate is the first half, or the second when `swapped`.
    pub fn glu_halves(&self, function: Glu, a: &Tensor, swapped: bool) -> Result<Tensor> {
        require_even_rows(function.name(), a)?;
        require!(function.name(), a.shape()[0].is_multiple_of(2), "the rows of {a} have no halves");
        build!(self, format!("ggml_{}{}", function.name(), if swapped { "_swapped" } else { "" }), a)
    }

    /// The gated unit of gpt-oss, with both operands held below `limit`.
    pub fn swiglu_oai(&self, gate: &Tensor, up: &Tensor, alpha: f32, limit: f32) -> Result<Tensor> {
        require_rows("swiglu_oai", gate, F32)?;
        require_gate_pair("swiglu_oai", gate, up)?;
        build!(self, "ggml_swiglu_oai", gate, up, alpha, limit)
    }
}

impl InPlace<'_> {
    /// [`Context::unary`]. ggml has no such form of `HardSwish` and `HardSigmoid`.
    pub fn unary(&self, function: Unary, a: &Tensor) -> Result<Tensor> {
        self.0.unary_into(function, a, Target::FirstOperand)
    }

    /// [`Context::scale`].
    pub fn scale(&self, a: &Tensor, factor: f32, bias: f32) -> Result<Tensor> {
        require_packed("scale", a, F32)?;
        build!(self.0, "ggml_scale_bias_inplace", a, factor, bias)
    }
}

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
