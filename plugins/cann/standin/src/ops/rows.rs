//! Row-wise operators: softmax and RoPE.

use super::{require_contiguous, require_like, require_shape, require_type};
use crate::error::Result;
use crate::nn::{Arguments, Number, Plan, broadcast};
use crate::state::Handle;

/// A row in which every value is minus infinity becomes NaN.
pub fn apply_softmax(row: &mut [f32]) {
    let largest = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    row.iter_mut().for_each(|value| *value = (*value - largest).exp());
    let sum = row.iter().copied().map(f64::from).sum::<f64>() as f32;
    row.iter_mut().for_each(|value| *value /= sum);
}

pub fn softmax(arguments: &mut Arguments, x: Handle, dimension: i64, out: Handle) -> Result<Plan> {
    let (x, out) = (arguments.float(x)?, arguments.float(out)?);
    require_shape("the output", &out, &x.shape)?;
    let (dimension, last) = (x.dimension(dimension)?, x.rank() - 1);
    Ok(Plan::new(vec![x], vec![out], move |inputs, outputs| {
        let mut values = f32::load(&inputs[0].swap(dimension, last));
        values.chunks_mut(inputs[0].shape[dimension]).for_each(apply_softmax);
        f32::store(&outputs[0].swap(dimension, last), &values);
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
