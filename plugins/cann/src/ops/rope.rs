//! ROPE in the normal and NEOX modes. Uses `aclnnRotaryPositionEmbedding` where the chip and the shape allow, and
//! element-wise operators otherwise.

use super::operand::{COLUMNS, is_float};
use super::{Kernel, Launcher, kernel};
use crate::acl::{Array, DataType, Operators, Scalar};
use crate::chip::Chip;
use ggml_plugin_sdk::op::{Rope, RopeMode};
use ggml_plugin_sdk::{Result, Tensor};

/// The RoPE operator requires fewer rotated dimensions (`n_dims`) than this.
const DIMS_LIMIT: usize = 896;
/// The RoPE operator requires the sequence count and the head count to be below this: each of them in NEOX mode, and
/// their product in normal mode.
const BATCH_LIMIT: usize = 1000;

/// Whether the host can build the cosine and sine tables for this node.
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
    kernel(move |launcher| {
        let (x, out, [cos, sin]) = (launcher.array(rope.x)?, launcher.array(out)?, launcher.rope_tables.of(&rope));
        let to_rotate = launcher.converted(&x.narrow(COLUMNS, rope.offset, rope.dims), DataType::F32)?;
        launcher.with_output(&out.narrow(COLUMNS, rope.offset, rope.dims), DataType::F32, &[&x], |launcher, out| {
            if fits_operator {
                launcher.rotate(&to_rotate, &cos, &sin, if halves { 0 } else { 1 }, out)
            } else {
                rotate_elementwise(launcher, &to_rotate, [&cos, &sin], halves, out)
            }
        })?;
        let kept = [0..rope.offset, rope.offset + rope.dims..width].into_iter().filter(|columns| !columns.is_empty());
        kept.map(|columns| [&out, &x].map(|array| array.narrow(COLUMNS, columns.start, columns.len())))
            .try_for_each(|[out, x]| launcher.store(&out, &x))
    })
}

/// RoPE from element-wise operators: rotates each pair `(p, q)` to `(p cos - q sin, q cos + p sin)`. With `halves`
/// (NEOX), `p` and `q` are half a row apart. Otherwise they are adjacent.
fn rotate_elementwise(
    launcher: &mut Launcher<'_>,
    x: &Array,
    [cos, sin]: [&Array; 2],
    halves: bool,
    out: &Array,
) -> Result<()> {
    let times_sin = launcher.temporary(DataType::F32, x.shape())?;
    launcher.mul(x, sin, &times_sin)?;
    launcher.mul(x, cos, out)?;
    let member = |array: &Array, index| match halves {
        true => array.split(COLUMNS, x.shape()[COLUMNS] / 2).select(COLUMNS, index),
        false => array.split(COLUMNS, 2).select(COLUMNS + 1, index),
    };
    launcher.add_in_place(&member(out, 0), &member(&times_sin, 1), Scalar(-1.0))?;
    launcher.add_in_place(&member(out, 1), &member(&times_sin, 0), Scalar(1.0))
}
