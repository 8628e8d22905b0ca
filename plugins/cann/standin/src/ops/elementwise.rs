//! Element-wise operators other than the functions in `unary`: arithmetic, comparisons, copies, fills and SwiGLU.

use super::{require_contiguous, require_like, require_shape, require_type, unary};
use crate::error::Result;
use crate::nn::{Arguments, Number, Plan, Tensor, Type, View, broadcast, round_to};
use crate::state::Handle;

#[derive(Clone, Copy)]
enum Arithmetic {
    AddScaled,
    Multiply,
    Divide,
    Scale,
}

impl Arithmetic {
    fn apply<N: Number>(self, inputs: &[View], scalar: N, shape: &[usize]) -> Vec<N> {
        let load = |index: usize| N::load(&inputs[index].stretch(shape));
        let mut values = load(0);
        match self {
            Self::AddScaled => values.iter_mut().zip(load(1)).for_each(|(a, b)| *a = *a + scalar * b),
            Self::Multiply => values.iter_mut().zip(load(1)).for_each(|(a, b)| *a = *a * b),
            Self::Divide => values.iter_mut().zip(load(1)).for_each(|(a, b)| *a = *a / b),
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

pub fn div(arguments: &mut Arguments, a: Handle, b: Handle, out: Handle) -> Result<Plan> {
    // Even the quotient of two integers is a float.
    arguments.float(out)?;
    Arithmetic::Divide.plan(arguments, &[a, b], 1.0, out)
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

/// Writes 1 where `holds(element, limit)`, and 0 elsewhere.
pub fn compare(
    arguments: &mut Arguments,
    x: Handle,
    limit: Handle,
    out: Handle,
    holds: fn(&f64, &f64) -> bool,
) -> Result<Plan> {
    let (x, limit, out) = (arguments.tensor(x)?, arguments.scalar(limit)?, arguments.tensor(out)?);
    require_shape("the output", &out, &x.shape)?;
    let plan = Plan::new(vec![x], vec![out], move |inputs, outputs| {
        let answers: Vec<_> = f64::load(&inputs[0]).iter().map(|x| f64::from(u8::from(holds(x, &limit)))).collect();
        f64::store(&outputs[0], &answers);
        Ok(())
    });
    Ok(plan.without_workspace_if_contiguous())
}

pub fn fill(arguments: &mut Arguments, target: Handle, value: Handle) -> Result<Plan> {
    let (target, value) = (arguments.tensor(target)?, arguments.scalar(value)?);
    require!(target.kind.is_float(), NotModelled, "filling a tensor of {:?}", target.kind);
    let plan = Plan::new(Vec::new(), vec![target], move |_, outputs| {
        f32::store(&outputs[0], &vec![value as f32; outputs[0].count()]);
        Ok(())
    });
    Ok(plan.without_workspace_if_contiguous())
}

pub fn masked_fill(arguments: &mut Arguments, target: Handle, mask: Handle, value: Handle) -> Result<Plan> {
    let (target, mask, value) = (arguments.tensor(target)?, arguments.tensor(mask)?, arguments.scalar(value)?);
    require!(target.kind.is_float(), NotModelled, "filling a tensor of {:?}", target.kind);
    require_type("the mask", &mask, Type::Bool).and(require_contiguous("the mask", &mask))?;
    require_shape("the destination", &target, &broadcast(&target.shape, &mask.shape)?)?;
    Ok(Plan::new(vec![mask], vec![target], move |inputs, outputs| {
        let (mut values, mask) = (f32::load(&outputs[0]), inputs[0].stretch(&outputs[0].shape).read::<u8>());
        values.iter_mut().zip(mask).filter(|&(_, is_set)| is_set != 0).for_each(|(old, _)| *old = value as f32);
        f32::store(&outputs[0], &values);
        Ok(())
    }))
}

pub fn swiglu(arguments: &mut Arguments, x: Handle, dimension: i64, out: Handle) -> Result<Plan> {
    let (x, out) = (arguments.float(x)?, arguments.float(out)?);
    let dimension = x.dimension(dimension)?;
    require!(x.shape[dimension].is_multiple_of(2), Operation, "the length {} is odd", x.shape[dimension]);
    let half = x.shape[dimension] / 2;
    let mut shape = x.shape.clone();
    shape[dimension] = half;
    require_like("the output", &out, x.kind, &shape)?;
    let row_bytes = shape[dimension..].iter().product::<usize>() * x.kind.bits() / 8;
    let rows_fit = !arguments.is_310p() || row_bytes.is_multiple_of(64);
    require!(rows_fit, Operation, "a 310P needs rows of a multiple of 64 bytes, not {row_bytes}");
    let ranks = [&x, &out].map(|tensor| tensor.rank() + tensor.storage_rank);
    require!(
        ranks.iter().all(|sum| sum.is_multiple_of(2)),
        Operation,
        "a view's and its storage's ranks add up to {ranks:?}"
    );
    require_contiguous("x", &x).and(require_contiguous("the output", &out))?;
    Ok(Plan::new(vec![x], vec![out], move |inputs, outputs| {
        let mut values = f32::load(&inputs[0].narrow(dimension, 0..half));
        let factors = f32::load(&inputs[0].narrow(dimension, half..2 * half));
        values.iter_mut().zip(factors).for_each(|(value, factor)| *value = unary::silu(*value) * factor);
        f32::store(&outputs[0], &values);
        Ok(())
    }))
}
