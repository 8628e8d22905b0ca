//! Operations that arrange elements without arithmetic on them: CONCAT, REPEAT, PAD, PAD_REFLECT_1D, FILL and ARANGE.

use super::transfer::{Axis, Transfer, element_size};
use crate::plan::Plan;
use crate::strided::Strided;
use ggml_plugin_sdk::half::f16;
use ggml_plugin_sdk::op::Pad;
use ggml_plugin_sdk::{Node, Result, Tensor, Type};
use std::slice::from_raw_parts_mut;

const ORIGIN: [usize; 4] = [0; 4];

/// Accepts any strides, if all tensors have one type that a transfer can move.
pub fn accepts(node: &Node<'_>) -> bool {
    let ty = node.output().ty();
    element_size(ty).is_some() && node.tensors().all(|tensor| tensor.ty() == ty)
}

pub fn accepts_pad(op: &Pad<'_>, node: &Node<'_>) -> bool {
    !op.circular && accepts(node) && accepts_fill(*node.output())
}

pub fn accepts_fill(out: Tensor<'_>) -> bool {
    matches!(out.ty(), Type::F32 | Type::F16) && out.has_contiguous_rows()
}

/// Copies as much of `x` into `out` as fits from the indices `at` on.
fn insert(plan: &mut Plan, x: Strided, out: Strided, at: [usize; 4]) {
    let shape: [usize; 4] = std::array::from_fn(|dim| x.shape()[dim].min(out.shape()[dim].saturating_sub(at[dim])));
    if !shape.contains(&0) {
        Transfer::new((x, ORIGIN), (out, at), Axis::of_block(shape, &x, &out)).plan_move(plan);
    }
}

pub fn concat(plan: &mut Plan, [a, b]: [Tensor<'_>; 2], dim: usize, out: Tensor<'_>) -> Result<()> {
    let (out, mut after_a) = (Strided::of(out)?, ORIGIN);
    after_a[dim] = a.shape()[dim];
    // An empty tensor may have no memory.
    for (part, at) in [(a, ORIGIN), (b, after_a)].into_iter().filter(|(part, _)| !part.is_empty()) {
        insert(plan, Strided::of(part)?, out, at);
    }
    Ok(())
}

pub fn repeat(plan: &mut Plan, x: Tensor<'_>, out: Tensor<'_>) -> Result<()> {
    let (x, out) = (Strided::of(x)?, Strided::of(out)?);
    let once = Axis::of_block(x.shape(), &x, &out);
    let again = |(axis, len): (Axis, usize)| Axis { len: len / axis.len, from: 0, to: axis.to * axis.len as isize };
    let axes = once.into_iter().chain(once.into_iter().zip(out.shape()).map(again));
    Transfer::new((x, ORIGIN), (out, ORIGIN), axes).plan_move(plan);
    Ok(())
}

pub fn pad(plan: &mut Plan, op: &Pad<'_>, out: Tensor<'_>) -> Result<()> {
    fill(plan, 0.0, out)?;
    insert(plan, Strided::of(op.x)?, Strided::of(out)?, op.before);
    Ok(())
}

pub fn pad_reflect(plan: &mut Plan, x: Tensor<'_>, before: usize, out: Tensor<'_>) -> Result<()> {
    let (x, out, width) = (Strided::of(x)?, Strided::of(out)?, x.shape()[0]);
    insert(plan, x, out, [before, 0, 0, 0]);
    let after = out.shape()[0] - before - width;
    // Each border reads `x` backwards. A row of one element has no border, so its source column does not matter.
    for (len, from, to) in [(before, before, 0), (after, width.saturating_sub(2), before + width)] {
        let mut axes = Axis::of_block(x.shape(), &x, &out);
        axes[0] = Axis { len, from: -axes[0].from, ..axes[0] };
        if len > 0 {
            Transfer::new((x, [from, 0, 0, 0]), (out, [to, 0, 0, 0]), axes).plan_move(plan);
        }
    }
    Ok(())
}

pub fn fill(plan: &mut Plan, value: f32, out: Tensor<'_>) -> Result<()> {
    let out = Strided::of(out)?;
    plan.add_pieces(([], out.span()), out.shape(), move |row, columns, _| {
        // SAFETY: the rows are contiguous F32 or F16, and only this task accesses this piece.
        unsafe {
            match out.ty() {
                Type::F32 => from_raw_parts_mut(out.at_column(row, columns.start), columns.len()).fill(value),
                _ => from_raw_parts_mut(out.at_column(row, columns.start), columns.len()).fill(f16::from_f32(value)),
            }
        }
        Ok(())
    });
    Ok(())
}

pub fn arange(plan: &mut Plan, start: f32, step: f32, out: Tensor<'_>) -> Result<()> {
    let out = Strided::of(out)?;
    plan.add_pieces(([], out.span()), out.shape(), move |row, columns, _| {
        // SAFETY: the columns lie within the F32 row, and only this task writes them.
        columns.for_each(|column| unsafe { *out.at_column(row, column) = start + step * column as f32 });
        Ok(())
    });
    Ok(())
}
