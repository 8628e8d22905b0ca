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
    kernel(move |launcher| {
        let (x, out) = (launcher.array(x)?, launcher.array(out)?);
        // `aclnnRmsNorm` requires a weight (`gamma`) and an output for each row's 1/RMS. ggml's RMS_NORM has neither,
        // so pass ones and a temporary.
        let gamma = launcher.ones(x.ty(), width)?;
        let inverse_rms = launcher.temporary(DataType::F32, &[volumes, planes, rows, 1])?;
        launcher.with_output(&out, x.ty(), &[&x], |launcher, out| {
            launcher.rms_norm(&x, &gamma, eps.into(), out, &inverse_rms)
        })
    })
}
