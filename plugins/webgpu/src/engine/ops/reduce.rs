//! Norms, sums and sorting: operations in which each workgroup processes one row.

use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::op::{NormOp, ReduceOp, SortOrder};
use ggml_plugin_sdk::{Tensor, Type};

/// The longest run that one workgroup sorts: its keys and indices fill the minimum workgroup memory.
const LONGEST_RUN: usize = 2048;

/// The workgroup size for a row of `items` work items. There are only two sizes, to limit the number of shader
/// variants.
pub fn threads_for(items: usize) -> usize {
    if items <= 64 { 64 } else { 256 }
}

/// A norm, optionally fused with a MUL by `norm_weights` and an ADD of `shift`. The shaders call the weights `gain`.
pub fn norm<'g>(
    lowering: &mut Lowering<'_, 'g>,
    op: NormOp,
    x: Tensor<'g>,
    eps: f32,
    [norm_weights, shift]: [Option<Operand>; 2],
    out: Operand,
) -> Option<()> {
    let mode = match op {
        NormOp::Layer => "layer",
        NormOp::Rms => "rms",
        NormOp::L2 => "l2",
        _ => return None,
    };
    let kernel = normalization(mode, lowering.operand(x)?, eps, out)?;
    lowering.run(kernel.read_in_place("gain", norm_weights).read_in_place("shift", shift))
}

fn normalization(mode: &'static str, x: Operand, eps: f32, out: Operand) -> Option<Kernel> {
    let kernel = Kernel::new("norm", threads_for(x.shape[0].div_ceil(8)), x.row_count()).set("mode", mode);
    Some(kernel.float("eps", eps).read_in_place("a", x.floats()?).write("out", out.floats()?))
}

/// GROUP_NORM, as a layer norm in which each group is one row.
pub fn group_norm<'g>(
    lowering: &mut Lowering<'_, 'g>,
    x: Tensor<'g>,
    groups: usize,
    eps: f32,
    out: Operand,
) -> Option<()> {
    let (x, [width, height, channels, batch]) = (lowering.operand(x)?, out.shape);
    let group_channels = channels.div_ceil(groups);
    // The whole groups, and then a smaller last group if channels are left over.
    let (whole, left_over) = (channels / group_channels, channels % group_channels);
    for (first, len, count) in [(0, group_channels, whole), (channels - left_over, left_over, 1)] {
        let as_rows = |images: Operand| {
            let is_dense = images.strides[..3] == images.reshaped(images.shape).strides[..3];
            let mut rows = images.reshaped([width * height * len, count, batch, 1]);
            (rows.offset, rows.strides[2]) = (images.offset + first * images.strides[2], images.strides[3]);
            is_dense.then_some(rows)
        };
        if len > 0 {
            lowering.run(normalization("layer", as_rows(x)?, eps, as_rows(out)?)?)?;
        }
    }
    Some(())
}

fn reduction(x: Operand, span: usize, scale: f32, out: Operand) -> Option<Kernel> {
    let kernel = Kernel::new("reduce", threads_for(span), out.len()).word("span", span).float("scale", scale);
    Some(kernel.read("a", x.floats()?).write("out", out))
}

pub fn rows<'g>(lowering: &mut Lowering<'_, 'g>, op: ReduceOp, x: Tensor<'g>, out: Operand) -> Option<()> {
    let (x, width) = (lowering.operand(x)?, x.shape()[0]);
    lowering.run(match op {
        ReduceOp::Sum => reduction(x, width, 1.0, out.floats()?)?,
        ReduceOp::Mean => reduction(x, width, 1.0 / width as f32, out.floats()?)?,
        ReduceOp::Argmax if out.ty() == Type::I32 => reduction(x, width, 1.0, out)?.set("argmax", true),
        _ => return None,
    })
}

pub fn sum<'g>(lowering: &mut Lowering<'_, 'g>, x: Tensor<'g>, out: Operand) -> Option<()> {
    let x = lowering.operand(x)?;
    lowering.run(reduction(x, x.len(), 1.0, out.floats()?)?)
}

/// A kernel that sums `parts` along dimension 2. The caller may add the operands `factors` (a multiplier for each row
/// of `parts`) and `residual` (added to the sum).
pub fn sum_planes(parts: Operand, out: Operand) -> Kernel {
    Kernel::for_each("sum_planes", out.shape[0].div_ceil(8) * out.shape[1]).read("parts", parts).write("out", out)
}

pub fn cumulative_sum<'g>(lowering: &mut Lowering<'_, 'g>, x: Tensor<'g>, out: Operand) -> Option<()> {
    let x = lowering.floats(x)?;
    let kernel = Kernel::new("cumulative_sum", threads_for(x.shape[0].div_ceil(8)), x.row_count());
    lowering.run(kernel.read_in_place("a", x).write("out", out.floats()?))
}

/// ARGSORT and TOP_K: writes each row's indices in sorted order, keeping as many as a row of `out` holds.
pub fn sort<'g>(lowering: &mut Lowering<'_, 'g>, x: Tensor<'g>, order: SortOrder, out: Operand) -> Option<()> {
    let x = lowering.operand(x).filter(|x| x.ty() == Type::F32 && out.has_contiguous_rows())?;
    let width = x.shape[0];
    let flip = if order == SortOrder::Descending { u32::MAX as usize } else { 0 };
    let pass = |kernel: Kernel, span| kernel.read("a", x).word("flip", flip).word("span", span);

    let mut span = width.next_power_of_two().min(LONGEST_RUN);
    let groups = width.div_ceil(span) * x.row_count();
    let first = pass(Kernel::new("sort", threads_for(span / 2), groups), span).set("longest_run", LONGEST_RUN);
    if span >= width {
        return lowering.run(first.write("out", out));
    }
    let (mut runs, mut spare) = (lowering.scratch(Type::I32, x.shape)?, lowering.scratch(Type::I32, x.shape)?);
    lowering.run(first.write("out", runs))?;
    while span < width {
        let merged = if 2 * span >= width { out } else { spare };
        lowering.run(pass(Kernel::for_each("sort", x.len()), span).read("runs", runs).write("out", merged))?;
        (runs, spare, span) = (spare, runs, 2 * span);
    }
    Some(())
}
