//! ARGSORT and TOP_K.

use crate::plan::Plan;
use crate::strided::Strided;
use ggml_plugin_sdk::op::SortOrder;
use ggml_plugin_sdk::{Result, Tensor};

/// Writes the indices that sort each row, or the first of them if the rows of `out` are shorter. Equal values keep
/// their order.
pub fn argsort(plan: &mut Plan, x: Tensor<'_>, order: SortOrder, out: Tensor<'_>) -> Result<()> {
    let (x, out) = (Strided::of(x)?, Strided::of(out)?);
    let ([width, rows, planes, volumes], kept) = (x.shape(), out.shape()[0]);
    let work = 4 * width * (kept.ilog2() as usize + 1);
    plan.add_rows(([x.span()], out.span()), [work, rows, planes, volumes], move |row, worker| {
        // SAFETY: the rows have `width` and `kept` contiguous elements, and the scratch memory has `width` keys. ggml
        // never sorts in place, so the slices do not alias.
        let (values, keys, indices) = unsafe {
            (
                std::slice::from_raw_parts(x.row::<f32>(row), width),
                std::slice::from_raw_parts_mut(worker.scratch::<u64>(width)?, width),
                std::slice::from_raw_parts_mut(out.row::<u32>(row), kept),
            )
        };
        for ((key, &value), index) in keys.iter_mut().zip(values).zip(0..) {
            *key = u64::from(rank(value, order)) << 32 | index;
        }
        if kept < width {
            keys.select_nth_unstable(kept);
        }
        keys[..kept].sort_unstable();
        indices.iter_mut().zip(keys).for_each(|(index, key)| *index = *key as u32);
        Ok(())
    });
    Ok(())
}

/// An integer that sorts as `value` should. Integers that also hold the index sort several times as fast as indices
/// that are compared through their floats.
fn rank(value: f32, order: SortOrder) -> u32 {
    // Adding zero turns -0 into 0, which it equals.
    let value = value + 0.0;
    let bits = value.to_bits();
    let ascending = if value.is_sign_negative() { !bits } else { bits | 1 << 31 };
    if order == SortOrder::Ascending { ascending } else { !ascending }
}
