//! CONCAT, REPEAT, PAD and FILL, as strided copies and fills.

use super::operand::{COLUMNS, is_float, is_quantized, tiled};
use super::{Kernel, Launcher, kernel};
use crate::acl::{Array, DataType, Operator, Operators, Scalar};
use ggml_plugin_sdk::op::Pad;
use ggml_plugin_sdk::{Result, Tensor};

pub fn concat<'g>(a: Tensor<'g>, b: Tensor<'g>, dim: usize, out: Tensor<'g>) -> Option<Kernel<'g>> {
    if is_quantized(out) || a.ty() != out.ty() || b.ty() != out.ty() {
        return None;
    }
    let (axis, first, second) = (COLUMNS - dim, a.shape()[dim], b.shape()[dim]);
    kernel(&[], move |launcher| {
        let (a, b, out) = (launcher.array(a)?, launcher.array(b)?, launcher.array(out)?);
        launcher.with_output(&out, out.ty(), &[&a, &b], |launcher, out| {
            launcher.assign(&out.narrow(axis, 0, first), &a)?;
            launcher.assign(&out.narrow(axis, first, second), &b)
        })
    })
}

pub fn repeat<'g>(x: Tensor<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    if is_quantized(out) || x.ty() != out.ty() {
        return None;
    }
    kernel(&[], move |launcher| {
        let (x, out) = (launcher.array(x)?, launcher.array(out)?);
        launcher.with_output(&out, out.ty(), &[&x], |launcher, out| write_tiled(launcher, out, &x))
    })
}

pub fn pad<'g>(op: Pad<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    let crops = (0..4).any(|dim| op.before[dim] + op.x.shape()[dim] > out.shape()[dim]);
    if op.circular || crops || !is_float(op.x) || !is_float(out) {
        return None;
    }
    let mut before = op.before;
    before.reverse();
    kernel(&[Operator::InplaceFillScalar], move |launcher| {
        let (x, out) = (launcher.array(op.x)?, launcher.array(out)?);
        launcher.with_output(&out, out.ty(), &[&x], |launcher, out| write_padded(launcher, out, &x, before, 0.0))
    })
}

pub fn fill(value: f32, out: Tensor<'_>) -> Option<Kernel<'_>> {
    if !is_float(out) {
        return None;
    }
    kernel(&[Operator::InplaceFillScalar], move |launcher| {
        let out = launcher.array(out)?;
        launcher.fill(&out, Scalar(value))
    })
}

/// Fills `target` with repetitions of `tile`, converting the type.
pub fn write_tiled(launcher: &mut Launcher<'_>, target: &Array, tile: &Array) -> Result<()> {
    let [target, tile] = tiled([target, tile], tile);
    launcher.assign(&target, &tile)
}

/// Returns `x` as a contiguous array of the given type and shape, in which it starts at `before` and is surrounded by
/// `value`.
pub fn padded(
    launcher: &mut Launcher<'_>,
    x: &Array,
    ty: DataType,
    shape: [usize; 4],
    before: [usize; 4],
    value: f32,
) -> Result<Array> {
    if x.shape() == shape {
        return launcher.make_contiguous(x, ty, &shape);
    }
    let padded = launcher.temporary(ty, &shape)?;
    write_padded(launcher, &padded, x, before, value).map(|()| padded)
}

fn write_padded(launcher: &mut Launcher<'_>, target: &Array, x: &Array, before: [usize; 4], value: f32) -> Result<()> {
    launcher.fill(target, Scalar(value))?;
    let inside = (0..4).fold(target.clone(), |inside, axis| inside.narrow(axis, before[axis], x.shape()[axis]));
    launcher.assign(&inside, x)
}
