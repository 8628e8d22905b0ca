//! ROPE. Uses `aclnnRotaryPositionEmbedding` where the device and the shape allow, and element-wise operators
//! otherwise. The modes with sections differ from NEOX only in their tables.

use super::operand::{COLUMNS, is_float};
use super::{Kernel, Launcher, kernel};
use crate::acl::{Array, DataType, Operator, Operators, Scalar};
use crate::device::Shared;
use ggml_plugin_sdk::op::{Rope, RopeMode};
use ggml_plugin_sdk::{Result, Tensor};

/// The RoPE operator requires fewer rotated elements in a row than this.
const DIMS_LIMIT: usize = 896;
/// The RoPE operator requires the sequence count and the head count to be below this: each of them in NEOX mode, and
/// their product in normal mode.
const BATCH_LIMIT: usize = 1000;

/// Whether the host can build the cosine and sine tables for this node.
pub fn has_table(rope: &Rope<'_>) -> bool {
    use RopeMode::{Interleaved, Multi, Neox, Normal, Vision};
    matches!(rope.mode, Normal | Neox | Multi(_) | Interleaved(_) | Vision(_))
        && rope.dims > 0
        && [rope.positions].into_iter().chain(rope.freq_factors).all(|list| list.has_contiguous_rows())
}

/// The number of rotated elements in each row.
pub fn rotated_len(rope: &Rope<'_>) -> usize {
    if matches!(rope.mode, RopeMode::Vision(_)) { 2 * rope.dims } else { rope.dims }
}

pub fn rope<'g>(rope: Rope<'g>, out: Tensor<'g>, device: &Shared) -> Option<Kernel<'g>> {
    if !has_table(&rope) || !is_float(rope.x) || !is_float(out) {
        return None;
    }
    let ([width, heads, _, sequences], halves) = (rope.x.shape(), rope.mode != RopeMode::Normal);
    let batch = if halves { heads.max(sequences) } else { heads * sequences };
    let dims = rotated_len(&rope);
    let fits_operator = device.has(&[Operator::RotaryPositionEmbedding]) && dims < DIMS_LIMIT && batch < BATCH_LIMIT;
    let needs: &[_] =
        if fits_operator { &[Operator::RotaryPositionEmbedding] } else { &[Operator::Mul, Operator::InplaceAdd] };
    kernel(needs, move |launcher| {
        let (x, out, [cos, sin]) = (launcher.array(rope.x)?, launcher.array(out)?, launcher.rope_tables.of(&rope));
        let to_rotate = launcher.converted(&x.narrow(COLUMNS, rope.offset, dims), DataType::F32)?;
        launcher.with_output(&out.narrow(COLUMNS, rope.offset, dims), DataType::F32, &[&x], |launcher, out| {
            if fits_operator {
                launcher.rotate(&to_rotate, &cos, &sin, if halves { 0 } else { 1 }, out)
            } else {
                rotate_elementwise(launcher, &to_rotate, [&cos, &sin], halves, out)
            }
        })?;
        let kept = [0..rope.offset, rope.offset + dims..width].into_iter().filter(|columns| !columns.is_empty());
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
