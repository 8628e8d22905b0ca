//! SOFT_MAX. The operator takes no scale, mask or sinks, so the logits are built first.

use super::operand::{COLUMNS, is_float, tiled};
use super::scratch::Constant;
use super::{Kernel, Launcher, kernel};
use crate::acl::{Array, DataType, Operators, Scalar};
use ggml_plugin_sdk::op::SoftMax;
use ggml_plugin_sdk::{Result, Tensor};

pub fn soft_max<'g>(op: SoftMax<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    if ![op.x, out].into_iter().chain(op.mask).all(is_float) {
        return None;
    }
    let [keys, queries, heads, sequences] = op.x.shape();
    kernel(move |npu| {
        let (x, out) = (npu.array(op.x)?, npu.array(out)?);
        let x = npu.converted(&x, DataType::F32)?;
        // A sink is one more column, which the result leaves out.
        let all = npu.temporary(DataType::F32, &[sequences, heads, queries, keys + usize::from(op.sinks.is_some())])?;
        let logits = all.narrow(COLUMNS, 0, keys);
        npu.produce(&logits, DataType::F32, &[], |npu, logits| {
            npu.scale(&x, Scalar(op.scale), logits)?;
            op.mask.map_or(Ok(()), |mask| add_mask(npu, &op, mask, logits))
        })?;
        let Some(sinks) = op.sinks else {
            return npu.produce(&out, DataType::F32, &[], |npu, out| npu.softmax(&all, COLUMNS as i64, out));
        };
        let sinks = npu.array(sinks)?.at(&[0, 0, 0]).split(0, 1).split(1, 1);
        npu.assign(&all.narrow(COLUMNS, keys, 1), &sinks)?;
        let shares = npu.temporary(DataType::F32, all.shape())?;
        npu.softmax(&all, COLUMNS as i64, &shares)?;
        npu.store(&out, &shares.narrow(COLUMNS, 0, keys))
    })
}

fn add_mask(npu: &mut Launcher<'_>, op: &SoftMax<'_>, mask: Tensor<'_>, logits: &Array) -> Result<()> {
    let [_, queries, heads, _] = op.x.shape();
    let mask = npu.array(mask)?.narrow(2, 0, queries);
    let mut mask = npu.converted(&mask, DataType::F32)?;
    if op.max_bias > 0.0 {
        let slopes = npu.constant(Constant::Slopes { heads, max_bias_bits: op.max_bias.to_bits() }, || {
            (0..heads).flat_map(|head| op.slope(head).to_ne_bytes()).collect()
        })?;
        let slopes = Array::contiguous(slopes, DataType::F32, &[1, heads, 1, 1]);
        let for_each_head = npu.temporary(DataType::F32, &[&[mask.shape()[0], heads], &mask.shape()[2..]].concat())?;
        let mask_heads = mask.shape()[1];
        npu.mul(&mask.split(1, mask_heads), &slopes.split(1, mask_heads), &for_each_head.split(1, mask_heads))?;
        mask = for_each_head;
    }
    let [logits, mask] = tiled([logits, &mask], &mask);
    npu.add_in_place(&logits, &mask, Scalar(1.0))
}
