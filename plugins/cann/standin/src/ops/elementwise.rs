//! Element-wise operators: add, multiply, scale, cast, copy, SiLU and SwiGLU.

use super::{require_contiguous, require_like, require_shape};
use crate::error::Result;
use crate::nn::{Arguments, Number, Plan, Tensor, Type, View, broadcast, round_to};
use crate::state::Handle;

#[derive(Clone, Copy)]
enum Arithmetic {
    AddScaled,
    Multiply,
    Scale,
}

impl Arithmetic {
    fn apply<N: Number>(self, inputs: &[View], scalar: N, shape: &[usize]) -> Vec<N> {
        let load = |index: usize| N::load(&inputs[index].stretch(shape));
        let mut values = load(0);
        match self {
            Self::AddScaled => values.iter_mut().zip(load(1)).for_each(|(a, b)| *a = *a + scalar * b),
            Self::Multiply => values.iter_mut().zip(load(1)).for_each(|(a, b)| *a = *a * b),
            Self::Scale => values.iter_mut().for_each(|a| *a = *a * scalar),
        }
        values
    }

    fn plan(self, arguments: &mut Arguments, inputs: &[Handle], scalar: f64, out: Handle) -> Result<Plan> {
        let inputs = inputs.iter().map(|&input| arguments.tensor(input)).collect::<Result<Vec<_>>>()?;
        let (a, b, out) = (&inputs[0], &inputs[inputs.len() - 1], arguments.tensor(out)?);
        require_shape("the output", &out, &broadcast(&a.shape, &b.shape)?)?;
        let kind = a.kind.promote(b.kind);
        require!(kind.is_integer() || !out.kind.is_integer(), Operation, "a {kind:?} result into {:?}", out.kind);
        let plan = Plan::new(inputs, vec![out], move |inputs, outputs| {
            let out = &outputs[0];
            if kind.is_float() {
                let mut values = self.apply(inputs, scalar as f32, &out.shape);
                round_to(kind, &mut values);
                f32::store(out, &values);
            } else {
                f64::store(out, &self.apply(inputs, scalar, &out.shape));
            }
            Ok(())
        });
        Ok(plan.without_workspace_if_contiguous())
    }
}

pub fn add(arguments: &mut Arguments, a: Handle, b: Handle, alpha: Handle, out: Handle) -> Result<Plan> {
    let alpha = arguments.scalar(alpha)?;
    Arithmetic::AddScaled.plan(arguments, &[a, b], alpha, out)
}

pub fn mul(arguments: &mut Arguments, a: Handle, b: Handle, out: Handle) -> Result<Plan> {
    Arithmetic::Multiply.plan(arguments, &[a, b], 1.0, out)
}

pub fn scale(arguments: &mut Arguments, a: Handle, factor: Handle, out: Handle) -> Result<Plan> {
    let factor = arguments.scalar(factor)?;
    Arithmetic::Scale.plan(arguments, &[a], factor, out)
}

fn conversion(target: Tensor, source: Tensor) -> Plan {
    let plan = Plan::new(vec![source], vec![target], |inputs, outputs| {
        outputs[0].copy_from(&inputs[0].stretch(&outputs[0].shape));
        Ok(())
    });
    plan.without_workspace_if_contiguous()
}

pub fn cast(arguments: &mut Arguments, source: Handle, to: i32, out: Handle) -> Result<Plan> {
    let (source, out) = (arguments.tensor(source)?, arguments.tensor(out)?);
    require_like("the output", &out, Type::from_code(to)?, &source.shape)?;
    require!(out.format == source.format, Operation, "the formats differ");
    Ok(conversion(out, source))
}

pub fn copy(arguments: &mut Arguments, target: Handle, source: Handle) -> Result<Plan> {
    let (target, source) = (arguments.tensor(target)?, arguments.tensor(source)?);
    require!(target.rank() > 0 && source.rank() > 0, Operation, "a tensor has rank 0");
    require_shape("the destination", &target, &broadcast(&target.shape, &source.shape)?)?;
    Ok(conversion(target, source))
}

fn activated(x: &View) -> Vec<f32> {
    f32::load(x).into_iter().map(|x| x / (1.0 + (-x).exp())).collect()
}

pub fn silu(arguments: &mut Arguments, x: Handle, out: Handle) -> Result<Plan> {
    let (x, out) = (arguments.float(x)?, arguments.float(out)?);
    require_like("the output", &out, x.kind, &x.shape)?;
    let plan = Plan::new(vec![x], vec![out], |inputs, outputs| {
        f32::store(&outputs[0], &activated(&inputs[0]));
        Ok(())
    });
    Ok(plan.without_workspace_if_contiguous())
}

pub fn swiglu(arguments: &mut Arguments, x: Handle, dimension: i64, out: Handle) -> Result<Plan> {
    let (x, out) = (arguments.float(x)?, arguments.float(out)?);
    let dimension = x.dimension(dimension)?;
    require!(x.shape[dimension].is_multiple_of(2), Operation, "the length {} is odd", x.shape[dimension]);
    let half = x.shape[dimension] / 2;
    let mut shape = x.shape.clone();
    shape[dimension] = half;
    require_like("the output", &out, x.kind, &shape)?;
    require_contiguous("x", &x).and(require_contiguous("the output", &out))?;
    Ok(Plan::new(vec![x], vec![out], move |inputs, outputs| {
        let mut values = activated(&inputs[0].narrow(dimension, 0..half));
        let factors = f32::load(&inputs[0].narrow(dimension, half..2 * half));
        values.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
        f32::store(&outputs[0], &values);
        Ok(())
    }))
}
