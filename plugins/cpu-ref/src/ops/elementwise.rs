//! Elementwise operations: unary, binary with broadcasting, ADD_ID, GLU and FILL.

use super::undefined;
use crate::job::Job;
use crate::math::{add_scaled, sigmoid, softplus};
use crate::values::{Read, optional_index_below};
use ggml_plugin_sdk::op::{BinaryOp, Glu, GluOp, UnaryOp};
use ggml_plugin_sdk::{Result, Tensor};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

/// The rough cost of a function such as `exp`, in arithmetic operations.
const FUNCTION_COST: usize = 8;

fn relu(x: f64) -> f64 {
    if x > 0.0 { x } else { 0.0 }
}

fn silu(x: f64) -> f64 {
    x * sigmoid(x)
}

/// GELU's tanh approximation. It uses `(1 + tanh(y)) / 2 = sigmoid(2y)`, which avoids cancellation for negative `x`.
fn gelu(x: f64) -> f64 {
    x * sigmoid(2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x))
}

fn gelu_erf(x: f64) -> f64 {
    0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2)
}

fn gelu_quick(x: f64) -> f64 {
    x * sigmoid(1.702 * x)
}

fn hard_sigmoid(x: f64) -> f64 {
    ((x + 3.0) / 6.0).clamp(0.0, 1.0)
}

/// Unlike `f64::clamp`, this does not panic if `min > max` or a bound is NaN.
fn clamp(x: f64, min: f32, max: f32) -> f64 {
    x.min(max.into()).max(min.into())
}

pub fn unary<'g>(job: Job<'_, 'g>, op: UnaryOp, x: Tensor<'g>) -> Result<()> {
    let (out, x) = job.open(x)?;
    let map = |function: &(dyn Fn(f64) -> f64 + Sync)| {
        out.fill_rows(FUNCTION_COST, |row, values| {
            x.read(row, values);
            values.iter_mut().for_each(|value| *value = function(*value));
        })
    };
    match op {
        UnaryOp::Abs => map(&f64::abs),
        UnaryOp::Sign => map(&|x| f64::from(x > 0.0) - f64::from(x < 0.0)),
        UnaryOp::Neg => map(&|x| -x),
        UnaryOp::Step => map(&|x| f64::from(x > 0.0)),
        UnaryOp::Tanh => map(&f64::tanh),
        UnaryOp::Elu => map(&|x| if x > 0.0 { x } else { x.exp_m1() }),
        UnaryOp::Relu => map(&relu),
        UnaryOp::Sigmoid => map(&sigmoid),
        UnaryOp::Gelu => map(&gelu),
        UnaryOp::GeluQuick => map(&gelu_quick),
        UnaryOp::GeluErf => map(&gelu_erf),
        UnaryOp::Silu => map(&silu),
        UnaryOp::HardSwish => map(&|x| x * hard_sigmoid(x)),
        UnaryOp::HardSigmoid => map(&hard_sigmoid),
        UnaryOp::Exp => map(&f64::exp),
        UnaryOp::ExpM1 => map(&f64::exp_m1),
        UnaryOp::Softplus => map(&softplus),
        UnaryOp::Xielu { alpha_n, alpha_p, beta, eps } => {
            let [alpha_n, alpha_p, beta, eps] = [alpha_n, alpha_p, beta, eps].map(f64::from);
            map(&|x| beta * x + if x > 0.0 { alpha_p * x * x } else { alpha_n * (x.min(eps).exp_m1() - x) })
        }
        UnaryOp::Floor => map(&f64::floor),
        UnaryOp::Ceil => map(&f64::ceil),
        UnaryOp::Round => map(&f64::round),
        UnaryOp::Trunc => map(&f64::trunc),
        UnaryOp::Square => map(&|x| x * x),
        UnaryOp::Sqrt => map(&f64::sqrt),
        UnaryOp::Log => map(&f64::ln),
        UnaryOp::Sin => map(&f64::sin),
        UnaryOp::Cos => map(&f64::cos),
        UnaryOp::Scale { scale, bias } => map(&|x| x * f64::from(scale) + f64::from(bias)),
        UnaryOp::Clamp { min, max } => map(&|x| clamp(x, min, max)),
        UnaryOp::LeakyRelu { slope } => map(&|x| if x > 0.0 { x } else { x * f64::from(slope) }),
        _ => Err(undefined(op)),
    }
}

pub fn binary<'g>(job: Job<'_, 'g>, op: BinaryOp, a: Tensor<'g>, b: Tensor<'g>) -> Result<()> {
    match op {
        BinaryOp::Add => combine(job, a, b, |a, b| a + b),
        BinaryOp::Sub => combine(job, a, b, |a, b| a - b),
        BinaryOp::Mul => combine(job, a, b, |a, b| a * b),
        BinaryOp::Div => combine(job, a, b, |a, b| a / b),
        _ => Err(undefined(op)),
    }
}

/// Applies `function` elementwise to `a` and `b`, broadcasting `b` to the shape of `a`.
pub fn combine<'g>(
    job: Job<'_, 'g>,
    a: Tensor<'g>,
    b: Tensor<'g>,
    function: impl Fn(f64, f64) -> f64 + Sync,
) -> Result<()> {
    let (out, (a, b)) = job.open((a, b))?;
    out.fill_rows(2, |row, values| {
        a.read(row, values);
        let b = b.values(b.wrap(row));
        for run in values.chunks_mut(b.len()) {
            run.iter_mut().zip(&b).for_each(|(a, &b)| *a = function(*a, b));
        }
    })
}

pub fn add_id<'g>(job: Job<'_, 'g>, a: Tensor<'g>, rows: Tensor<'g>, ids: Tensor<'g>) -> Result<()> {
    let (out, [a, rows, ids]) = job.open([a, rows, ids])?;
    out.try_rows(2, |row @ [slot, token, _], values| {
        a.read(row, values);
        if let Some(id) = optional_index_below(ids.integer([slot, token, 0, 0]), rows.shape()[1])? {
            add_scaled(values, 1.0, &rows.values([id, 0, 0]));
        }
        Ok(())
    })
}

pub fn glu<'g>(job: Job<'_, 'g>, glu: Glu<'g>) -> Result<()> {
    let (out, (gate, up)) = job.open((glu.gate, glu.up))?;
    let map = |function: &(dyn Fn(f64, f64) -> f64 + Sync)| {
        out.fill_rows(FUNCTION_COST, |row, values| {
            let (gate, up) = (gate.values(row), up.values(row));
            for (column, value) in values.iter_mut().enumerate() {
                *value = function(gate[glu.gate_column + column], up[glu.up_column + column]);
            }
        })
    };
    match glu.op {
        GluOp::Reglu => map(&|gate, up| relu(gate) * up),
        GluOp::Geglu => map(&|gate, up| gelu(gate) * up),
        GluOp::GegluErf => map(&|gate, up| gelu_erf(gate) * up),
        GluOp::GegluQuick => map(&|gate, up| gelu_quick(gate) * up),
        GluOp::Swiglu => map(&|gate, up| silu(gate) * up),
        GluOp::SwigluOai { alpha, limit } => map(&|gate, up| {
            let gate = gate.min(limit.into());
            gate * sigmoid(f64::from(alpha) * gate) * (clamp(up, -limit, limit) + 1.0)
        }),
        GluOp::SwigluClamp { limit } => map(&|gate, up| silu(gate.min(limit.into())) * clamp(up, -limit, limit)),
        _ => Err(undefined(glu.op)),
    }
}

pub fn fill(job: Job<'_, '_>, value: f32) -> Result<()> {
    job.open(())?.0.fill(1, |_| value.into())
}
