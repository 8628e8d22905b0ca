//! CPY, CONT and DUP, which also cast.

use super::operand::{is_float, is_quantized};
use super::quantized::Quantized;
use super::{Kernel, Launcher, kernel};
use crate::acl::Array;
use ggml_plugin_sdk::{Result, Tensor, Type};

pub fn copy<'g>(x: Tensor<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    let is_number = |tensor: Tensor<'_>| is_float(tensor) || tensor.ty() == Type::I32;
    if is_quantized(x) && x.ty() == out.ty() {
        kernel(move |npu| {
            let (x, out) = (Quantized::of(x, npu)?, Quantized::of(out, npu)?);
            copy_in_order(npu, &x.quants, &out.quants)?;
            copy_in_order(npu, &x.scales, &out.scales)
        })
    } else if is_quantized(x) && is_float(out) {
        kernel(move |npu| {
            let (values, out) = (Quantized::of(x, npu)?.decode(npu)?, npu.array(out)?);
            copy_in_order(npu, &values, &out)
        })
    } else if x.ty() == out.ty() || is_number(x) && is_number(out) {
        kernel(move |npu| copy_in_order(npu, &npu.array(x)?, &npu.array(out)?))
    } else {
        // No operator quantizes.
        None
    }
}

/// The shapes may differ.
fn copy_in_order(npu: &mut Launcher<'_>, x: &Array, out: &Array) -> Result<()> {
    if let Some(out) = out.reshaped(x.shape()) {
        return npu.store(&out, x);
    }
    let x = npu.packed(x, x.ty(), out.shape())?;
    npu.store(out, &x)
}
