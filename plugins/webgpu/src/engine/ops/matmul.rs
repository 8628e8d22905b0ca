//! MUL_MAT and MUL_MAT_ID: chooses between the matvec kernel and the two tiled kernels, and sets up the tiled ones.

use super::matvec::{self, FusedMatvec};
use super::reduce;
use crate::engine::Tier;
use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::Type;
use ggml_plugin_sdk::op::{MulMat, MulMatId, Precision};

/// How many elements of the K dimension the cooperative matmul consumes in one loop step.
const STEP: usize = 64;
/// When there are too few tiles to fill the GPU, K is split across workgroups (split-K), but each split keeps at least
/// this many steps.
const FEWEST_STEPS: usize = 4;

pub fn mul_mat<'g>(lowering: &mut Lowering<'_, 'g>, matmul: MulMat<'g>, out: Operand) -> Option<()> {
    let (weights, x) = (lowering.operand(matmul.weights)?.decodable()?, lowering.floats(matmul.input)?);
    if x.shape[1] <= matvec::MOST_COLUMNS {
        return FusedMatvec::single(weights, x, None, matmul.input_precision, out.f32_rows()?).run(lowering);
    }
    tiled(lowering, weights, x, None, matmul.input_precision, out.f32_rows()?)
}

pub fn mul_mat_id<'g>(lowering: &mut Lowering<'_, 'g>, matmul: MulMatId<'g>, out: Operand) -> Option<()> {
    let (experts, x) = (lowering.operand(matmul.experts)?.decodable()?, lowering.floats(matmul.input)?);
    let ids = lowering.operand(matmul.ids)?;
    if ids.shape[1] <= matvec::MOST_COLUMNS {
        return FusedMatvec::single(experts, x, Some(ids), matmul.input_precision, out.f32_rows()?).run(lowering);
    }
    let count = experts.shape[2] + 1;
    let lists = lowering.scratch(Type::I32, [ids.len() + 1, count, 1, 1])?;
    lowering.run(Kernel::new("expert_lists", 256, count).read_indices("ids", ids).write("out", lists))?;
    tiled(lowering, experts, x, Some(lists), matmul.input_precision, out.f32_rows()?)
}

fn tiled(
    lowering: &mut Lowering<'_, '_>,
    weights: Operand,
    x: Operand,
    lists: Option<Operand>,
    input_precision: Precision,
    out: Operand,
) -> Option<()> {
    // With MoE, any expert may receive every column. Workgroups beyond the end of an expert's list return at once.
    let (columns, planes) = match lists {
        Some(lists) => (out.row_count(), lists.shape[1]),
        None => (out.shape[1], out.shape[2] * out.shape[3]),
    };
    let groups = |[rows, across]: [usize; 2]| out.shape[0].div_ceil(rows) * columns.div_ceil(across) * planes;
    let f16_suffices = weights.ty() != Type::F32
        && x.ty() != Type::BF16
        && !matches!(input_precision, Precision::F32 | Precision::BF16);
    let with_operands = |kernel: Kernel, [rows, across]: [usize; 2], x| {
        let kernel = kernel.set("tile_rows", rows).set("tile_columns", across).word("columns", columns);
        kernel.multiply_adds([weights.shape[0], out.len()]).read("w", weights).read("x", x).read("lists", lists)
    };
    if lowering.capabilities.tier < Tier::Matrix || !f16_suffices {
        // Few tiles, or mostly empty tiles, would leave the GPU idle, so the matvec kernel is faster.
        if lists.is_none() && (columns <= 32 || groups([128, 64]) < 16) {
            return FusedMatvec::single(weights, x, None, input_precision, out).run(lowering);
        }
        let kernel = with_operands(Kernel::new("matmul_tiled", 256, groups([128, 64])), [128, 64], x);
        return lowering.run(kernel.write("out", out));
    }

    let (x, scales) = f16_activations(lowering, x)?;
    let usual_columns = if lists.is_some() { columns / planes } else { columns };
    // Large tiles dequantize each weight fewer times, but there must be enough tiles to fill the GPU. Every choice
    // gives each subgroup 32 columns, which the shader requires.
    let (tile, threads, subgroups_down, enough_groups): (_, _, usize, usize) = match usual_columns {
        ..=32 => ([64, 32], 128, 4, 512),
        65.. if groups([128, 128]) >= 24 => ([128, 128], 256, 2, 132),
        _ => ([64, 64], 128, 2, 512),
    };
    let steps = weights.shape[0].div_ceil(STEP);
    let wanted_splits = if planes == 1 { (enough_groups / groups(tile)).min(steps / FEWEST_STEPS).max(1) } else { 1 };
    let split_steps = steps.div_ceil(wanted_splits);
    let splits = steps.div_ceil(split_steps);
    let kernel = with_operands(Kernel::new("matmul_cooperative", threads, groups(tile) * splits), tile, x)
        .set("subgroups_down", subgroups_down)
        .set("ragged", !weights.shape[0].is_multiple_of(STEP))
        .set("split", splits > 1)
        .word("split_steps", split_steps);
    if splits == 1 {
        return lowering.run(kernel.read("scales", scales).write("out", out));
    }
    let parts = lowering.scratch(Type::F32, [out.shape[0], columns, splits, 1])?;
    lowering.run(kernel.write("out", parts))?;
    // Applying the activation scales in the reduction is free, whereas in the matmul it costs small batches 3%.
    let factors = scales.map(|scales| Operand { strides: [4, 4, 0, 0], ..scales });
    lowering.run(reduce::sum_planes(parts, out).read("factors", factors))
}

/// Converts the activations to F16, which halves the bytes that every tile loads. Also returns the per-column scales
/// that keep the values within F16's range. Consecutive matmuls of the same activations share one copy.
fn f16_activations(lowering: &mut Lowering<'_, '_>, x: Operand) -> Option<(Operand, Option<Operand>)> {
    if x.ty() == Type::F16 {
        return Some((x, None));
    }
    let [width, columns, planes, volumes] = x.shape;
    let halves = lowering.scratch(Type::F16, x.shape)?;
    let scales = lowering.scratch(Type::F32, [1, columns, planes, volumes])?;
    if lowering.f16_cache != Some([x, halves, scales]) {
        let threads = reduce::threads_for(width.div_ceil(8));
        let kernel = Kernel::new("halve", threads, x.row_count()).set("batch", width.div_ceil(8 * threads).min(8));
        lowering.run(kernel.set("intermediate", true).read("a", x).write("out", halves).write("scales", scales))?;
        lowering.f16_cache = Some([x, halves, scales]);
    }
    Some((halves, Some(scales)))
}
