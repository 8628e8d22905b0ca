//! IM2COL, pooling and SSM_CONV. Each views its input as sliding windows, and copies or reduces that view.
//!
//! aclnn's own operators for these have limits that the view avoids: on the 310P they round to F16 or are missing, and
//! pooling allows padding of only half a window.

use super::layout::padded;
use super::operand::{COLUMNS, is_float};
use super::{Kernel, Launcher, kernel};
use crate::acl::{Array, DataType, Operator, Operators};
use ggml_plugin_sdk::op::{Im2Col, Pool, PoolOp, Window};
use ggml_plugin_sdk::{Result, Tensor};

/// The axes of [`windows_of`]'s result that run through one window.
const TAPS: &[i64] = &[4, 5];

pub fn im2col<'g>(op: Im2Col<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    if !is_float(op.image) || !is_float(out) || op.down.is_none() && op.image.shape()[3] > 1 {
        return None;
    }
    let down = op.down.unwrap_or(Window::POINT);
    kernel(&[Operator::InplaceFillScalar], move |launcher| {
        let (mut image, mut out) = (launcher.array(op.image)?, launcher.array(out)?);
        if op.down.is_none() {
            // The unused outermost axis becomes a height of 1.
            (image, out) = (image.permuted(&[1, 2, 0, 3]), out.permuted(&[1, 0, 2, 3]));
        }
        let positions = [out.shape()[1], out.shape()[2]];
        let windows = windows_of(launcher, &image, out.ty(), [down, op.across], positions, 0.0)?;
        let patches = out.split(COLUMNS, op.across.size).split(COLUMNS, down.size);
        launcher.store(&patches, &windows.permuted(&[0, 2, 3, 1, 4, 5]))
    })
}

pub fn pool<'g>(op: Pool<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    let [across, down, ..] = out.shape();
    // POOL_1D leaves padding out of a mean, so its windows would need different divisors.
    let is_padded = op.across.padding > 0 || reach(op.across, across) > op.x.shape()[0];
    let (reduction, padding) = match op.op {
        PoolOp::Max => (Operator::Amax, f32::MIN),
        PoolOp::Mean if op.down.is_some() || !is_padded => (Operator::Mean, 0.0),
        _ => return None,
    };
    if !is_float(op.x) || !is_float(out) {
        return None;
    }
    kernel(&[Operator::InplaceFillScalar, reduction], move |launcher| {
        let (x, out) = (launcher.array(op.x)?, launcher.array(out)?);
        let sliding = [op.down.unwrap_or(Window::POINT), op.across];
        let windows = windows_of(launcher, &x, DataType::F32, sliding, [down, across], padding)?;
        launcher.with_output(&out, DataType::F32, &[&windows], |launcher, out| match op.op {
            PoolOp::Max => launcher.maximum(&windows, TAPS, false, out),
            _ => launcher.mean(&windows, TAPS, false, DataType::F32, out),
        })
    })
}

pub fn ssm_conv<'g>(x: Tensor<'g>, weights: Tensor<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    if ![x, weights, out].into_iter().all(is_float) {
        return None;
    }
    let (window, tokens) = (Window { size: weights.shape()[0], ..Window::POINT }, out.shape()[1]);
    kernel(&[Operator::Mul, Operator::ReduceSum], move |launcher| {
        let (x, weights, out) = (launcher.array(x)?, launcher.array(weights)?, launcher.array(out)?.at(&[0]));
        let (x, weights) = (launcher.converted(&x, DataType::F32)?, launcher.converted(&weights, DataType::F32)?);
        // The shape is `[sequences, tokens, channels, taps]`, and the weights broadcast over the first two axes.
        let windows = x.at(&[0]).windows(2, window, tokens).permuted(&[0, 2, 1, 3]);
        let products = launcher.temporary(DataType::F32, windows.shape())?;
        launcher.mul(&windows, &weights, &products)?;
        launcher.with_output(&out, DataType::F32, &[], |launcher, out| {
            launcher.sum(&products, &[COLUMNS as i64], false, DataType::F32, out)
        })
    })
}

/// The number of elements, padding included, that a window covers at `positions` positions.
fn reach(window: Window, positions: usize) -> usize {
    (positions - 1) * window.stride + (window.size - 1) * window.dilation + 1
}

/// Views images of shape `[batch, channels, height, width]` as
/// `[batch, channels, positions down, positions across, taps down, taps across]`, after padding them with `padding`.
fn windows_of(
    launcher: &mut Launcher<'_>,
    images: &Array,
    ty: DataType,
    [down, across]: [Window; 2],
    [rows, columns]: [usize; 2],
    padding: f32,
) -> Result<Array> {
    let &[batch, channels, height, width] = images.shape() else { unreachable!("a tensor has four axes") };
    let height = reach(down, rows).max(down.padding + height);
    let width = reach(across, columns).max(across.padding + width);
    let before = [0, 0, down.padding, across.padding];
    let images = padded(launcher, images, ty, [batch, channels, height, width], before, padding)?;
    Ok(images.windows(2, down, rows).windows(3, across, columns))
}
