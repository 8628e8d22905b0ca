//! NORM, L2_NORM and RMS_NORM, and the fusion of RMS_NORM with the ADD before it.

use super::operand::{COLUMNS, is_float};
use super::unary::{Function, clamped};
use super::{Kernel, Launcher, kernel, kernel_for};
use crate::acl::{Array, DataType, Operator, Operators, Scalar};
use crate::chip::Chip;
use crate::device::Shared;
use ggml_plugin_sdk::op::{BinaryOp, NormOp};
use ggml_plugin_sdk::{Node, Op, Result, Tensor};

pub fn layer<'g>(x: Tensor<'g>, eps: f32, out: Tensor<'g>) -> Option<Kernel<'g>> {
    let function = Function::new(&[Operator::LayerNorm], move |launcher, x, out| {
        launcher.layer_norm(x, &[x.shape()[COLUMNS] as i64], None, None, eps.into(), out, None, None)
    });
    function.into_kernel(x, out)
}

pub fn l2<'g>(x: Tensor<'g>, eps: f32, out: Tensor<'g>) -> Option<Kernel<'g>> {
    let function = Function::new(&[Operator::Norm, Operator::Clamp, Operator::Div], move |launcher, x, out| {
        let lengths = one_per_row(launcher, x)?;
        launcher.p_norm(x, Scalar(2.0), &[COLUMNS as i64], true, &lengths)?;
        let divisors = clamped(launcher, &lengths, eps, f32::INFINITY)?;
        launcher.div(x, &divisors, out)
    });
    function.into_kernel(x, out)
}

pub fn rms<'g>(x: Tensor<'g>, eps: f32, out: Tensor<'g>, chip: Chip) -> Option<Kernel<'g>> {
    if !is_float(x) || !is_float(out) || x.geometry().row_bytes() < chip.min_norm_row_bytes() {
        return None;
    }
    kernel(&[Operator::RmsNorm], move |launcher| {
        let (x, out) = (launcher.array(x)?, launcher.array(out)?);
        let (gamma, inverse_rms) = rms_extras(launcher, &x)?;
        launcher.with_output(&out, x.ty(), &[&x], |launcher, out| {
            launcher.rms_norm(&x, &gamma, eps.into(), out, &inverse_rms)
        })
    })
}

/// One kernel for an ADD and the RMS_NORM of its result. It writes both results, so other nodes may read the sum.
pub fn add_then_rms<'g>(add: &Node<'g>, norm: &Node<'g>, device: &Shared) -> Option<Kernel<'g>> {
    let (&Op::Binary { op: BinaryOp::Add, a, b }, &Op::Norm { op: NormOp::Rms, x, eps }) = (add.op(), norm.op()) else {
        return None;
    };
    let (sum, out) = (*add.output(), *norm.output());
    let is_like_sum =
        |other: Tensor<'_>| (other.ty(), other.shape()) == (sum.ty(), sum.shape()) && other.is_contiguous();
    // Comparing addresses, and not tensors, makes the choice depend only on what the graph cache's key holds.
    let is_same = |one: Tensor<'_>, other: Tensor<'_>| one.overlaps(&other) && one.address() == other.address();
    // A result may replace an input, as the allocator usually has it, but must not be shifted against one.
    let is_safe =
        |result: Tensor<'_>| [a, b].into_iter().all(|input| is_same(result, input) || !result.overlaps(&input));
    let fuses = device.settings.fusion
        && device.has(&[Operator::AddRmsNorm])
        && [add, norm].into_iter().all(|node| kernel_for(node, device).is_some())
        && [a, b, sum, x, out].into_iter().all(is_like_sum)
        && is_same(x, sum)
        && is_safe(sum)
        && is_safe(out)
        && !out.overlaps(&sum)
        && eps >= 0.0;
    if !fuses {
        return None;
    }
    kernel(&[Operator::AddRmsNorm], move |launcher| {
        let (a, b, sum, out) = (launcher.array(a)?, launcher.array(b)?, launcher.array(sum)?, launcher.array(out)?);
        let (gamma, inverse_rms) = rms_extras(launcher, &a)?;
        launcher.add_rms_norm(&a, &b, &gamma, eps.into(), &out, &inverse_rms, &sum)
    })
}

/// aclnn's RMS norms require a weight (`gamma`) and an output for each row's 1/RMS. ggml's RMS_NORM has neither, so
/// these are ones and a temporary.
fn rms_extras(launcher: &mut Launcher<'_>, x: &Array) -> Result<(Array, Array)> {
    Ok((launcher.ones(x.ty(), x.shape()[COLUMNS])?, one_per_row(launcher, x)?))
}

fn one_per_row(launcher: &mut Launcher<'_>, x: &Array) -> Result<Array> {
    launcher.temporary(DataType::F32, &[&x.shape()[..COLUMNS], &[1]].concat())
}
