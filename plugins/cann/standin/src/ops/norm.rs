//! Layer norm, RMS norm, and RMS norm fused with an addition.

use super::{reduce, require_like, require_type};
use crate::error::Result;
use crate::nn::{Arguments, Number, Plan, Tensor, Type, View, round_to};
use crate::runtime::overlap;
use crate::state::Handle;
use std::ops::Range;

pub fn layer(
    arguments: &mut Arguments,
    x: Handle,
    shape: Handle,
    eps: f64,
    out: Handle,
    optional: [Handle; 4],
) -> Result<Plan> {
    let (x, shape, out) = (arguments.float(x)?, arguments.integers(shape)?, arguments.float(out)?);
    require!(optional == [0; 4], NotModelled, "a layer norm's weight, bias, mean or rstd");
    let shape: Vec<_> = shape.into_iter().map(|size| size as usize).collect();
    require!(!shape.is_empty() && x.shape.ends_with(&shape), Operation, "{shape:?} is not the end of {:?}", x.shape);
    require_like("the output", &out, x.kind, &x.shape)?;
    Ok(Plan::new(vec![x], vec![out], move |inputs, outputs| {
        let mut values = f32::load(&inputs[0]);
        for row in values.chunks_mut(shape.iter().product()) {
            let mean = reduce::mean(row) as f32;
            row.iter_mut().for_each(|value| *value -= mean);
            let factor = inverse_rms(row, eps);
            row.iter_mut().for_each(|value| *value *= factor);
        }
        f32::store(&outputs[0], &values);
        Ok(())
    }))
}

pub fn rms(arguments: &mut Arguments, x: Handle, gamma: Handle, eps: f64, y: Handle, rstd: Handle) -> Result<Plan> {
    let [x, gamma, y, rstd] = rms_operands(arguments, [x, gamma, y, rstd])?;
    if arguments.is_310p() || gamma.kind != Type::F32 {
        require_type("gamma", &gamma, x.kind)?;
    }
    Ok(Plan::new(vec![x, gamma], vec![y, rstd], move |inputs, outputs| {
        normalize(f32::load(&inputs[0]), &inputs[1], eps, outputs);
        Ok(())
    }))
}

pub fn add_rms(
    arguments: &mut Arguments,
    [x1, x2, gamma]: [Handle; 3],
    eps: f64,
    [y, rstd, sum]: [Handle; 3],
) -> Result<Plan> {
    let [x1, gamma, y, rstd] = rms_operands(arguments, [x1, gamma, y, rstd])?;
    let (x2, sum) = (arguments.float(x2)?, arguments.float(sum)?);
    require_type("gamma", &gamma, x1.kind)?;
    require_like("x2", &x2, x1.kind, &x1.shape).and(require_like("the sum", &sum, x1.kind, &x1.shape))?;
    require!(eps >= 0.0, Operation, "epsilon is negative");
    // The kernel here reads everything before it writes, which would hide the overlaps that an NPU's cannot bear.
    require!(!overlap(&bytes(&y), &bytes(&sum)), Operation, "the two results overlap");
    for (result, input) in [(&y, &x1), (&y, &x2), (&sum, &x1), (&sum, &x2)] {
        let is_same = bytes(result) == bytes(input) && result.is_contiguous() && input.is_contiguous();
        require!(is_same || !overlap(&bytes(result), &bytes(input)), Operation, "a result overlaps part of an input");
    }
    Ok(Plan::new(vec![x1, x2, gamma], vec![y, rstd, sum], move |inputs, outputs| {
        let mut sums: Vec<_> =
            f32::load(&inputs[0]).into_iter().zip(f32::load(&inputs[1])).map(|(a, b)| a + b).collect();
        round_to(inputs[0].kind, &mut sums);
        f32::store(&outputs[2], &sums);
        normalize(sums, &inputs[2], eps, outputs);
        Ok(())
    }))
}

fn bytes(tensor: &Tensor) -> Range<usize> {
    let [start, end] = [tensor.offset, tensor.end()].map(|element| tensor.data + element * tensor.kind.bits() / 8);
    start..end
}

/// Resolves and checks the operands that both RMS norms have.
fn rms_operands(arguments: &mut Arguments, [x, gamma, y, rstd]: [Handle; 4]) -> Result<[Tensor; 4]> {
    let (x, gamma, y, rstd) =
        (arguments.float(x)?, arguments.float(gamma)?, arguments.float(y)?, arguments.float(rstd)?);
    let trails = gamma.rank() > 0 && x.shape.ends_with(&gamma.shape);
    require!(trails, Operation, "gamma's shape {:?} is not the end of {:?}", gamma.shape, x.shape);
    let row_bytes = gamma.count() * x.kind.bits() / 8;
    require!(!arguments.is_310p() || row_bytes >= 32, Operation, "a row of {row_bytes} bytes, below a 310P's 32");
    require_like("y", &y, x.kind, &x.shape)?;
    let mut reduced = x.shape.clone();
    reduced[x.rank() - gamma.rank()..].fill(1);
    require_like("rstd", &rstd, Type::F32, &reduced)?;
    Ok([x, gamma, y, rstd])
}

fn inverse_rms(row: &[f32], eps: f64) -> f32 {
    let mean = row.iter().map(|&value| f64::from(value * value)).sum::<f64>() / row.len() as f64;
    (mean + eps).sqrt().recip() as f32
}

/// Writes the RMS norm of `values` to `outputs[0]`, and each row's 1/RMS to `outputs[1]`.
fn normalize(mut values: Vec<f32>, gamma: &View, eps: f64, outputs: &[View]) {
    let gamma = f32::load(gamma);
    let normalize_row = |row: &mut [f32]| {
        let factor = inverse_rms(row, eps);
        row.iter_mut().zip(&gamma).for_each(|(value, gamma)| *value = *value * factor * gamma);
        factor
    };
    let factors: Vec<f32> = values.chunks_mut(gamma.len()).map(normalize_row).collect();
    f32::store(&outputs[0], &values);
    f32::store(&outputs[1], &factors);
}
