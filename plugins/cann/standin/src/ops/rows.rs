//! Row-wise operators: softmax, RMS norm and RoPE.

use super::{require_contiguous, require_like, require_shape, require_type};
use crate::error::Result;
use crate::nn::{Arguments, Number, Plan, Type, broadcast};
use crate::state::Handle;

pub fn softmax(arguments: &mut Arguments, x: Handle, dimension: i64, out: Handle) -> Result<Plan> {
    let (x, out) = (arguments.float(x)?, arguments.float(out)?);
    require_shape("the output", &out, &x.shape)?;
    let (dimension, last) = (x.dimension(dimension)?, x.rank() - 1);
    Ok(Plan::new(vec![x], vec![out], move |inputs, outputs| {
        let mut values = f32::load(&inputs[0].swap(dimension, last));
        for row in values.chunks_mut(inputs[0].shape[dimension]) {
            let largest = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            row.iter_mut().for_each(|value| *value = (*value - largest).exp());
            let sum = row.iter().copied().map(f64::from).sum::<f64>() as f32;
            row.iter_mut().for_each(|value| *value /= sum);
        }
        f32::store(&outputs[0].swap(dimension, last), &values);
        Ok(())
    }))
}

pub fn rms_norm(
    arguments: &mut Arguments,
    x: Handle,
    gamma: Handle,
    eps: f64,
    y: Handle,
    rstd: Handle,
) -> Result<Plan> {
    let (x, gamma, y, rstd) =
        (arguments.float(x)?, arguments.float(gamma)?, arguments.float(y)?, arguments.float(rstd)?);
    let trails = gamma.rank() > 0 && x.shape.ends_with(&gamma.shape);
    require!(trails, Operation, "gamma's shape {:?} is not the end of {:?}", gamma.shape, x.shape);
    if arguments.is_310p() || gamma.kind != Type::F32 {
        require_type("gamma", &gamma, x.kind)?;
    }
    let row_bytes = gamma.count() * x.kind.bits() / 8;
    require!(!arguments.is_310p() || row_bytes >= 32, Operation, "a row of {row_bytes} bytes, below a 310P's 32");
    require_like("y", &y, x.kind, &x.shape)?;
    let mut reduced = x.shape.clone();
    reduced[x.rank() - gamma.rank()..].fill(1);
    require_like("rstd", &rstd, Type::F32, &reduced)?;
    Ok(Plan::new(vec![x, gamma], vec![y, rstd], move |inputs, outputs| {
        let (mut values, gamma) = (f32::load(&inputs[0]), f32::load(&inputs[1]));
        let normalize = |row: &mut [f32]| {
            let mean = row.iter().map(|&value| f64::from(value * value)).sum::<f64>() / row.len() as f64;
            let factor = (mean + eps).sqrt().recip() as f32;
            row.iter_mut().zip(&gamma).for_each(|(value, gamma)| *value = *value * factor * gamma);
            factor
        };
        let factors: Vec<f32> = values.chunks_mut(gamma.len()).map(normalize).collect();
        f32::store(&outputs[0], &values);
        f32::store(&outputs[1], &factors);
        Ok(())
    }))
}

pub fn rope(arguments: &mut Arguments, x: Handle, cos: Handle, sin: Handle, mode: i64, out: Handle) -> Result<Plan> {
    let (x, cos, sin, out) = (arguments.float(x)?, arguments.float(cos)?, arguments.float(sin)?, arguments.float(out)?);
    require!(x.rank() == 4 && cos.rank() == 4, Operation, "the tensors must have rank 4");
    let (batch, heads, width) = (x.shape[0], x.shape[2], x.shape[3]);
    require_type("cos", &cos, x.kind)?;
    require_like("sin", &sin, x.kind, &cos.shape)?;
    require_like("the output", &out, x.kind, &x.shape)?;
    require_contiguous("the output", &out)?;
    let fits = cos.shape[3] == width && broadcast(&x.shape, &cos.shape)? == x.shape;
    require!(fits, Operation, "tables of {:?} for x of {:?}", cos.shape, x.shape);
    require!(width.is_multiple_of(2) && width < 896, Operation, "D is {width}, but must be even and below 896");
    require!(mode == 0 || mode == 1, Operation, "unknown mode {mode}");
    let load = if mode == 0 { batch.max(heads) } else { batch * heads };
    require!(load < 1000, Operation, "B of {batch} and N of {heads} are too large for mode {mode}");
    // Both modes pair element `i` with element `i + half`, in spans of `2 * half` elements. The span is the whole row
    // in mode 0 (NEOX), and two adjacent elements in mode 1.
    let half = if mode == 0 { width / 2 } else { 1 };
    Ok(Plan::new(vec![x, cos, sin], vec![out], move |inputs, outputs| {
        let [mut values, cos, sin] = [0, 1, 2].map(|index| f32::load(&inputs[index].stretch(&outputs[0].shape)));
        for span in (0..values.len()).step_by(2 * half) {
            for (i, j) in (span..span + half).zip(span + half..) {
                let (p, q) = (values[i], values[j]);
                (values[i], values[j]) = (p * cos[i] - q * sin[i], q * cos[j] + p * sin[j]);
            }
        }
        f32::store(&outputs[0], &values);
        Ok(())
    }))
}
