//! Functions of one element. A table gives the aclnn calls for each, and the GLUs use it too.

use super::operand::is_float;
use super::{Kernel, Launcher, kernel};
use crate::acl::{Array, DataType, Operator, Operators, Scalar};
use ggml_plugin_sdk::op::UnaryOp;
use ggml_plugin_sdk::{Result, Tensor};

/// `aclnnGeluV2`'s choices of approximation.
const GELU_WITH_ERF: i64 = 0;
const GELU_WITH_TANH: i64 = 1;
/// The quick GELU is `x * sigmoid(QUICK_GELU_FACTOR * x)`.
const QUICK_GELU_FACTOR: f32 = 1.702;
/// Above this, ggml's softplus is the identity.
const SOFTPLUS_THRESHOLD: Scalar = Scalar(20.0);
const ONE: Scalar = Scalar(1.0);

type Apply = Box<dyn Fn(&mut Launcher<'_>, &Array, &Array) -> Result<()>>;

/// A function from one F32 array to a contiguous one that does not overlap it.
pub struct Function {
    pub needs: &'static [Operator],
    pub apply: Apply,
}

impl Function {
    pub fn new(
        needs: &'static [Operator],
        apply: impl Fn(&mut Launcher<'_>, &Array, &Array) -> Result<()> + 'static,
    ) -> Self {
        Self { needs, apply: Box::new(apply) }
    }

    /// `None` for ROUND, because aclnn rounds halves to even, and for XIELU, which aclnn lacks.
    pub fn of(op: UnaryOp) -> Option<Self> {
        use Operator::*;
        Some(match op {
            UnaryOp::Abs => Self::new(&[Abs], |l, x, out| l.abs(x, out)),
            UnaryOp::Ceil => Self::new(&[Ceil], |l, x, out| l.ceil(x, out)),
            UnaryOp::Clamp { min, max } => Self::new(&[Clamp], move |l, x, y| l.clamp(x, Scalar(min), Scalar(max), y)),
            UnaryOp::Cos => Self::new(&[Cos], |l, x, out| l.cos(x, out)),
            UnaryOp::Elu => Self::new(&[Elu], |l, x, out| l.elu(x, ONE, ONE, ONE, out)),
            UnaryOp::Exp => Self::new(&[Exp], |l, x, out| l.exp(x, out)),
            UnaryOp::ExpM1 => Self::new(&[Expm1], |l, x, out| l.exp_m1(x, out)),
            UnaryOp::Floor => Self::new(&[Floor], |l, x, out| l.floor(x, out)),
            UnaryOp::Gelu => Self::new(&[GeluV2], |l, x, out| l.gelu(x, GELU_WITH_TANH, out)),
            UnaryOp::GeluErf => Self::new(&[GeluV2], |l, x, out| l.gelu(x, GELU_WITH_ERF, out)),
            UnaryOp::GeluQuick => Self::swish(QUICK_GELU_FACTOR),
            UnaryOp::HardSigmoid => Self::new(&[Hardsigmoid], |l, x, out| l.hard_sigmoid(x, out)),
            UnaryOp::HardSwish => Self::new(&[Hardswish], |l, x, out| l.hard_swish(x, out)),
            UnaryOp::LeakyRelu { slope } => Self::new(&[LeakyRelu], move |l, x, y| l.leaky_relu(x, Scalar(slope), y)),
            UnaryOp::Log => Self::new(&[Log], |l, x, out| l.log(x, out)),
            UnaryOp::Neg => Self::new(&[Muls], |l, x, out| l.scale(x, Scalar(-1.0), out)),
            UnaryOp::Relu => Self::new(&[Relu], |l, x, out| l.relu(x, out)),
            UnaryOp::Sigmoid => Self::new(&[Sigmoid], |l, x, out| l.sigmoid(x, out)),
            UnaryOp::Sign => Self::new(&[Sign], |l, x, out| l.sign(x, out)),
            UnaryOp::Silu => Self::new(&[Silu], |l, x, out| l.silu(x, out)),
            UnaryOp::Sin => Self::new(&[Sin], |l, x, out| l.sin(x, out)),
            UnaryOp::Softplus => Self::new(&[Softplus], |l, x, out| l.softplus(x, ONE, SOFTPLUS_THRESHOLD, out)),
            UnaryOp::Sqrt => Self::new(&[Sqrt], |l, x, out| l.sqrt(x, out)),
            UnaryOp::Square => Self::new(&[Mul], |l, x, out| l.mul(x, x, out)),
            UnaryOp::Step => Self::new(&[GtScalar], |l, x, out| l.is_above(x, Scalar(0.0), out)),
            UnaryOp::Tanh => Self::new(&[Tanh], |l, x, out| l.tanh(x, out)),
            UnaryOp::Trunc => Self::new(&[Trunc], |l, x, out| l.trunc(x, out)),
            _ => return None,
        })
    }

    /// `x * sigmoid(factor * x)`
    pub fn swish(factor: f32) -> Self {
        Self::new(&[Operator::Muls, Operator::Sigmoid, Operator::InplaceMul], move |launcher, x, out| {
            let scaled = launcher.temporary(DataType::F32, x.shape())?;
            launcher.scale(x, Scalar(factor), &scaled)?;
            launcher.sigmoid(&scaled, out)?;
            launcher.mul_in_place(out, x)
        })
    }

    /// The kernel that applies the function to `x`. It computes in F32, so a narrower result is rounded only once.
    pub fn into_kernel<'g>(self, x: Tensor<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
        if !is_float(x) || !is_float(out) {
            return None;
        }
        kernel(self.needs, move |launcher| {
            let (x, out) = (launcher.array(x)?, launcher.array(out)?);
            let x = launcher.converted(&x, DataType::F32)?;
            launcher.with_output(&out, DataType::F32, &[&x], |launcher, out| (self.apply)(launcher, &x, out))
        })
    }
}

pub fn unary<'g>(op: UnaryOp, x: Tensor<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    Function::of(op)?.into_kernel(x, out)
}

/// A new F32 temporary with the values of `x`, limited to `min..=max`.
pub fn clamped(launcher: &mut Launcher<'_>, x: &Array, min: f32, max: f32) -> Result<Array> {
    let clamped = launcher.temporary(DataType::F32, x.shape())?;
    launcher.clamp(x, Scalar(min), Scalar(max), &clamped)?;
    Ok(clamped)
}
