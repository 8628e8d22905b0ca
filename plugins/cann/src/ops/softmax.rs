//! SOFT_MAX. `aclnnSoftmax` takes no scale, mask or attention sinks, so those are first applied to a temporary array of
//! logits.

use super::operand::{COLUMNS, is_float, tiled};
use super::scratch::Constant;
use super::{Kernel, Launcher, kernel};
use crate::acl::{Array, DataType, Operator, Operators, Scalar};
use ggml_plugin_sdk::op::SoftMax;
use ggml_plugin_sdk::{Result, Tensor};

pub fn soft_max<'g>(op: SoftMax<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    if ![op.x, out].into_iter().chain(op.mask).all(is_float) {
        return None;
    }
    let [keys, queries, heads, sequences] = op.x.shape();
    kernel(&[Operator::Muls, Operator::Mul, Operator::InplaceAdd, Operator::Softmax], move |launcher| {
        let (x, out) = (launcher.array(op.x)?, launcher.array(out)?);
        let x = launcher.converted(&x, DataType::F32)?;
        // An attention sink is an extra column of logits. It takes part in the softmax, and is left out of the result.
        let all =
            launcher.temporary(DataType::F32, &[sequences, heads, queries, keys + usize::from(op.sinks.is_some())])?;
        let logits = all.narrow(COLUMNS, 0, keys);
        launcher.with_output(&logits, DataType::F32, &[], |launcher, logits| {
            launcher.scale(&x, Scalar(op.scale), logits)?;
            op.mask.map_or(Ok(()), |mask| add_mask(launcher, &op, mask, logits))
        })?;
        let Some(sinks) = op.sinks else {
            return launcher
                .with_output(&out, DataType::F32, &[], |launcher, out| launcher.softmax(&all, COLUMNS as i64, out));
        };
        let sinks = launcher.array(sinks)?.at(&[0, 0, 0]).split(0, 1).split(1, 1);
        launcher.assign(&all.narrow(COLUMNS, keys, 1), &sinks)?;
        let probabilities = launcher.temporary(DataType::F32, all.shape())?;
        launcher.softmax(&all, COLUMNS as i64, &probabilities)?;
        launcher.store(&out, &probabilities.narrow(COLUMNS, 0, keys))
    })
}

fn add_mask(launcher: &mut Launcher<'_>, op: &SoftMax<'_>, mask: Tensor<'_>, logits: &Array) -> Result<()> {
    let [_, queries, heads, _] = op.x.shape();
    let mask = launcher.array(mask)?.narrow(2, 0, queries);
    let mask = with_alibi(launcher, &mask, heads, op.max_bias, |head| op.slope(head))?;
    let mask = launcher.converted(&mask, DataType::F32)?;
    let [logits, mask] = tiled([logits, &mask], &mask);
    launcher.add_in_place(&logits, &mask, Scalar(1.0))
}

/// The mask multiplied by each head's ALiBi slope, or the mask itself if `max_bias` turns ALiBi off.
pub fn with_alibi(
    launcher: &mut Launcher<'_>,
    mask: &Array,
    heads: usize,
    max_bias: f32,
    slope: impl Fn(usize) -> f32,
) -> Result<Array> {
    if max_bias <= 0.0 {
        return Ok(mask.clone());
    }
    let slopes = launcher.constant(Constant::Slopes { heads, max_bias_bits: max_bias.to_bits() }, || {
        (0..heads).flat_map(|head| slope(head).to_ne_bytes()).collect()
    })?;
    let slopes = Array::contiguous(slopes, DataType::F32, &[1, heads, 1, 1]);
    let mask = launcher.converted(mask, DataType::F32)?;
    let for_each_head = launcher.temporary(DataType::F32, &[&[mask.shape()[0], heads], &mask.shape()[2..]].concat())?;
    let mask_heads = mask.shape()[1];
    launcher.mul(&mask.split(1, mask_heads), &slopes.split(1, mask_heads), &for_each_head.split(1, mask_heads))?;
    Ok(for_each_head)
}
