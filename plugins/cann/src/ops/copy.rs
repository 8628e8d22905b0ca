//! CPY, CONT and DUP, including type conversion and dequantization.

use super::operand::{is_float, is_quantized};
use super::quantized::{DEQUANTIZE_NEEDS, Quantized};
use super::{Kernel, Launcher, kernel};
use crate::acl::Array;
use ggml_plugin_sdk::{Result, Tensor, Type};

pub fn copy<'g>(x: Tensor<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    let is_number = |tensor: Tensor<'_>| is_float(tensor) || tensor.ty() == Type::I32;
    if is_quantized(x) && x.ty() == out.ty() {
        kernel(&[], move |launcher| {
            let (x, out) = (Quantized::of(x, launcher)?, Quantized::of(out, launcher)?);
            copy_in_order(launcher, &x.quants, &out.quants)?;
            copy_in_order(launcher, &x.scales, &out.scales)
        })
    } else if is_quantized(x) && is_float(out) {
        kernel(DEQUANTIZE_NEEDS, move |launcher| {
            let (values, out) = (Quantized::of(x, launcher)?.dequantize(launcher)?, launcher.array(out)?);
            copy_in_order(launcher, &values, &out)
        })
    } else if x.ty() == out.ty() || is_number(x) && is_number(out) {
        kernel(&[], move |launcher| copy_in_order(launcher, &launcher.array(x)?, &launcher.array(out)?))
    } else {
        // Copies to a quantized type are not supported: none of the aclnn operators used here can quantize.
        None
    }
}

/// Copies the elements of `x` to `out` in row-major order. The shapes may differ if the element counts match.
fn copy_in_order(launcher: &mut Launcher<'_>, x: &Array, out: &Array) -> Result<()> {
    if let Some(out) = out.reshaped(x.shape()) {
        return launcher.store(&out, x);
    }
    let x = launcher.make_contiguous(x, x.ty(), out.shape())?;
    launcher.store(out, &x)
}
