//! Gated linear units: an activation from `unary`'s table, then a multiplication.

use super::operand::{COLUMNS, is_float};
use super::unary::{Function, clamped};
use super::{Kernel, kernel};
use crate::acl::{Array, DataType, Operator, Operators, Scalar};
use crate::device::Shared;
use ggml_plugin_sdk::Tensor;
use ggml_plugin_sdk::op::{Glu, GluOp, UnaryOp};

pub fn glu<'g>(glu: Glu<'g>, out: Tensor<'g>, device: &Shared) -> Option<Kernel<'g>> {
    if ![glu.gate, glu.up, out].into_iter().all(is_float) {
        return None;
    }
    let width = out.shape()[0];
    let is_one_tensor = glu.up_column == width && glu.gate.shape()[0] == 2 * width && glu.gate.is_contiguous();
    let rows_fit = (glu.gate.geometry().row_bytes() / 2).is_multiple_of(device.chip.swiglu_row_multiple());
    if glu.op == GluOp::Swiglu && is_one_tensor && rows_fit && device.has(&[Operator::SwiGlu]) {
        return swiglu_of_halves(glu.gate, out);
    }
    let (activation, limit) = match glu.op {
        GluOp::Reglu => (Function::of(UnaryOp::Relu)?, None),
        GluOp::Geglu => (Function::of(UnaryOp::Gelu)?, None),
        GluOp::GegluErf => (Function::of(UnaryOp::GeluErf)?, None),
        GluOp::GegluQuick => (Function::of(UnaryOp::GeluQuick)?, None),
        GluOp::Swiglu => (Function::of(UnaryOp::Silu)?, None),
        GluOp::SwigluClamp { limit } => (Function::of(UnaryOp::Silu)?, Some(limit)),
        GluOp::SwigluOai { alpha, limit } => (Function::swish(alpha), Some(limit)),
        _ => return None,
    };
    let limit_needs: &[_] = if limit.is_some() { &[Operator::Clamp, Operator::InplaceAdd] } else { &[] };
    kernel(&[activation.needs, limit_needs, &[Operator::InplaceMul]].concat(), move |launcher| {
        let (gate, up, out) = (launcher.array(glu.gate)?, launcher.array(glu.up)?, launcher.array(out)?);
        let mut gate = launcher.converted(&gate.narrow(COLUMNS, glu.gate_column, width), DataType::F32)?;
        let mut up = launcher.converted(&up.narrow(COLUMNS, glu.up_column, width), DataType::F32)?;
        if let Some(limit) = limit {
            gate = clamped(launcher, &gate, f32::NEG_INFINITY, limit)?;
            up = clamped(launcher, &up, -limit, limit)?;
        }
        if let GluOp::SwigluOai { .. } = glu.op {
            let one = launcher.ones(DataType::F32, 1)?;
            launcher.add_in_place(&up, &one, Scalar(1.0))?;
        }
        launcher.with_output(&out, DataType::F32, &[&gate, &up], |launcher, out| {
            (activation.apply)(launcher, &gate, out)?;
            launcher.mul_in_place(out, &up)
        })
    })
}

fn swiglu_of_halves<'g>(x: Tensor<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    kernel(&[Operator::SwiGlu], move |launcher| {
        let (x, out) = (launcher.array(x)?, launcher.array(out)?);
        // ggml's own CANN backend found that the ranks of the view and of its storage, which is 1, must have an even
        // sum.
        let of_rank_3 = |array: &Array| array.merged(0).expect("it has no gaps");
        launcher.with_output(&out, x.ty(), &[&x], |launcher, out| launcher.swiglu(&of_rank_3(&x), 2, &of_rank_3(out)))
    })
}
