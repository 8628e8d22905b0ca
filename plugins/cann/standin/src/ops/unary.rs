//! Functions of one element, with the formulas that Huawei documents.

use super::require_like;
use crate::error::{Result, Rule};
use crate::nn::{Arguments, Number, Plan};
use crate::state::Handle;
use std::f32::consts::{FRAC_1_SQRT_2, PI};

pub fn map(
    arguments: &mut Arguments,
    x: Handle,
    out: Handle,
    function: impl Fn(f32) -> f32 + Send + Sync + 'static,
) -> Result<Plan> {
    let (x, out) = (arguments.float(x)?, arguments.float(out)?);
    require_like("the output", &out, x.kind, &x.shape)?;
    let plan = Plan::new(vec![x], vec![out], move |inputs, outputs| {
        let values: Vec<_> = f32::load(&inputs[0]).into_iter().map(&function).collect();
        f32::store(&outputs[0], &values);
        Ok(())
    });
    Ok(plan.without_workspace_if_contiguous())
}

/// Like [`map`], for a function with scalar parameters.
pub fn map_with<const N: usize>(
    arguments: &mut Arguments,
    x: Handle,
    scalars: [Handle; N],
    out: Handle,
    function: fn(f32, [f32; N]) -> f32,
) -> Result<Plan> {
    let mut parameters = [0.0; N];
    for (parameter, scalar) in parameters.iter_mut().zip(scalars) {
        *parameter = arguments.scalar(scalar)? as f32;
    }
    map(arguments, x, out, move |x| function(x, parameters))
}

pub fn gelu(arguments: &mut Arguments, x: Handle, approximate: i64, out: Handle) -> Result<Plan> {
    match approximate {
        0 => map(arguments, x, out, |x| 0.5 * x * (1.0 + libm::erff(x * FRAC_1_SQRT_2))),
        1 => map(arguments, x, out, |x| 0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())),
        _ => Err(Rule::Operation.broken(format!("unknown approximation {approximate}"))),
    }
}

pub fn sign(x: f32) -> f32 {
    if x == 0.0 { 0.0 } else { x.signum() }
}

pub fn relu(x: f32) -> f32 {
    if x <= 0.0 { 0.0 } else { x }
}

pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

pub fn silu(x: f32) -> f32 {
    x / (1.0 + (-x).exp())
}

pub fn hard_sigmoid(x: f32) -> f32 {
    (x / 6.0 + 0.5).clamp(0.0, 1.0)
}

pub fn hard_swish(x: f32) -> f32 {
    x * hard_sigmoid(x)
}

/// The lower limit wins if the two cross.
pub fn clamp(x: f32, [min, max]: [f32; 2]) -> f32 {
    if x.is_nan() { x } else { x.min(max).max(min) }
}

pub fn elu(x: f32, [alpha, scale, input_scale]: [f32; 3]) -> f32 {
    if x > 0.0 { scale * x } else { alpha * scale * (x * input_scale).exp_m1() }
}

pub fn leaky_relu(x: f32, [slope]: [f32; 1]) -> f32 {
    if x > 0.0 { x } else { slope * x }
}

pub fn softplus(x: f32, [beta, threshold]: [f32; 2]) -> f32 {
    if beta * x > threshold { x } else { (beta * x).exp().ln_1p() / beta }
}
