//! Norms, sums and sorting: operations in which a workgroup takes a row.

use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::op::{NormOp, ReduceOp, SortOrder};
use ggml_plugin_sdk::{Tensor, Type};

/// The most keys and indices that fit the smallest workgroup memory.
const LONGEST_RUN: usize = 2048;

/// Threads for a row with this many pieces of work. Few sizes make few shaders.
pub fn threads_for(items: usize) -> usize {
    if items <= 64 { 64 } else { 256 }
}

/// A norm, then perhaps a product with `gain` and a sum with `shift`.
pub fn norm<'g>(
    lowering: &mut Lowering<'_, 'g>,
    op: NormOp,
    x: Tensor<'g>,
    eps: f32,
    [gain, shift]: [Option<Operand>; 2],
    out: Operand,
) -> Option<()> {
    let mode = match op {
        NormOp::Layer => "layer",
        NormOp::Rms => "rms",
        NormOp::L2 => "l2",
        _ => return None,
    };
    let x = lowering.operand(x)?.floats()?;
    let kernel =
        Kernel::new("norm", threads_for(x.shape[0].div_ceil(8)), x.row_count()).set("mode", mode).float("eps", eps);
    lowering.run(
        kernel
            .read_in_place("a", x)
            .read_in_place("gain", gain)
            .read_in_place("shift", shift)
            .write("out", out.floats()?),
    )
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

/// A kernel that adds up the planes of `parts`. It also takes the operands `factors` and `residual`.
pub fn sum_planes(parts: Operand, out: Operand) -> Kernel {
    Kernel::for_each("sum_planes", out.shape[0].div_ceil(8) * out.shape[1]).read("parts", parts).write("out", out)
}

pub fn cumulative_sum<'g>(lowering: &mut Lowering<'_, 'g>, x: Tensor<'g>, out: Operand) -> Option<()> {
    let x = lowering.operand(x)?.floats()?;
    let kernel = Kernel::new("cumulative_sum", threads_for(x.shape[0].div_ceil(8)), x.row_count());
    lowering.run(kernel.read_in_place("a", x).write("out", out.floats()?))
}

/// The first indices of each row in sorted order, as many as `out` holds.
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
