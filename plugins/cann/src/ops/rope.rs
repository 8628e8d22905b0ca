//! ROPE, in the normal and the NEOX mode.

use super::operand::{COLUMNS, is_float};
use super::{Kernel, Launcher, kernel};
use crate::acl::{Array, DataType, Operators, Scalar};
use crate::chip::Chip;
use ggml_plugin_sdk::op::{Rope, RopeMode};
use ggml_plugin_sdk::{Result, Tensor};

/// The operator takes fewer turned elements than this.
const DIMS_LIMIT: usize = 896;
/// The operator takes fewer sequences and heads than this.
const BATCH_LIMIT: usize = 1000;

/// Whether the host can build the node's table.
pub fn has_table(rope: &Rope<'_>) -> bool {
    matches!(rope.mode, RopeMode::Normal | RopeMode::Neox)
        && rope.dims > 0
        && [rope.positions].into_iter().chain(rope.freq_factors).all(|list| list.has_contiguous_rows())
}

pub fn rope<'g>(rope: Rope<'g>, out: Tensor<'g>, chip: Chip) -> Option<Kernel<'g>> {
    if !has_table(&rope) || !is_float(rope.x) || !is_float(out) {
        return None;
    }
    let ([width, heads, _, sequences], halves) = (rope.x.shape(), rope.mode == RopeMode::Neox);
    let batch = if halves { heads.max(sequences) } else { heads * sequences };
    let fits_operator = chip.has_rope_operator() && rope.dims < DIMS_LIMIT && batch < BATCH_LIMIT;
    kernel(move |npu| {
        let (x, out, [cos, sin]) = (npu.array(rope.x)?, npu.array(out)?, npu.rope_tables.of(&rope));
        let turned = npu.converted(&x.narrow(COLUMNS, rope.offset, rope.dims), DataType::F32)?;
        npu.produce(&out.narrow(COLUMNS, rope.offset, rope.dims), DataType::F32, &[&x], |npu, out| {
            if fits_operator {
                npu.rotate(&turned, &cos, &sin, if halves { 0 } else { 1 }, out)
            } else {
                rotate_by_parts(npu, &turned, [&cos, &sin], halves, out)
            }
        })?;
        let kept = [0..rope.offset, rope.offset + rope.dims..width].into_iter().filter(|columns| !columns.is_empty());
        kept.map(|columns| [&out, &x].map(|array| array.narrow(COLUMNS, columns.start, columns.len())))
            .try_for_each(|[out, x]| npu.store(&out, &x))
    })
}

/// Turns each pair `(p, q)` into `(p cos - q sin, q cos + p sin)`.
fn rotate_by_parts(
    npu: &mut Launcher<'_>,
    x: &Array,
    [cos, sin]: [&Array; 2],
    halves: bool,
    out: &Array,
) -> Result<()> {
    let times_sin = npu.temporary(DataType::F32, x.shape())?;
    npu.mul(x, sin, &times_sin)?;
    npu.mul(x, cos, out)?;
    let member = |array: &Array, index| match halves {
        true => array.split(COLUMNS, x.shape()[COLUMNS] / 2).select(COLUMNS, index),
        false => array.split(COLUMNS, 2).select(COLUMNS + 1, index),
    };
    npu.add_in_place(&member(out, 0), &member(&times_sin, 1), Scalar(-1.0))?;
    npu.add_in_place(&member(out, 1), &member(&times_sin, 0), Scalar(1.0))
}
