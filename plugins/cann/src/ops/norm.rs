//! RMS_NORM.

use super::operand::is_float;
use super::{Kernel, kernel};
use crate::acl::{DataType, Operators};
use crate::chip::Chip;
use ggml_plugin_sdk::Tensor;

pub fn rms<'g>(x: Tensor<'g>, eps: f32, out: Tensor<'g>, chip: Chip) -> Option<Kernel<'g>> {
    if !is_float(x) || !is_float(out) || x.geometry().row_bytes() < chip.min_norm_row_bytes() {
        return None;
    }
    let [width, rows, planes, volumes] = x.shape();
    kernel(move |npu| {
        let (x, out) = (npu.array(x)?, npu.array(out)?);
        // The operator insists on a learned scale, and on a place for each row's factor.
        let gamma = npu.ones(x.ty(), width)?;
        let inverse_rms = npu.temporary(DataType::F32, &[volumes, planes, rows, 1])?;
        npu.produce(&out, x.ty(), &[&x], |npu, out| npu.rms_norm(&x, &gamma, eps.into(), out, &inverse_rms))
    })
}
