//! ADD, MUL, SCALE, SiLU and SwiGLU.

use super::operand::{COLUMNS, is_float, tiled};
use super::{Kernel, kernel};
use crate::acl::{DataType, Operators, Scalar};
use ggml_plugin_sdk::Tensor;
use ggml_plugin_sdk::op::{BinaryOp, Glu, GluOp};

pub fn binary<'g>(op: BinaryOp, a: Tensor<'g>, b: Tensor<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    if !matches!(op, BinaryOp::Add | BinaryOp::Mul) || ![a, b, out].into_iter().all(is_float) {
        return None;
    }
    kernel(move |npu| {
        let (a, b, out) = (npu.array(a)?, npu.array(b)?, npu.array(out)?);
        let ty = if a.ty() == b.ty() && a.ty() == out.ty() { a.ty() } else { DataType::F32 };
        let (a, b) = (npu.converted(&a, ty)?, npu.converted(&b, ty)?);
        let [a, b, out] = tiled([&a, &b, &out], &b);
        match (op, a == out && !b.overlaps(&out)) {
            (BinaryOp::Add, true) => npu.add_in_place(&out, &b, Scalar(1.0)),
            (BinaryOp::Add, false) => npu.produce(&out, ty, &[&a, &b], |npu, out| npu.add(&a, &b, Scalar(1.0), out)),
            (_, true) => npu.mul_in_place(&out, &b),
            (_, false) => npu.produce(&out, ty, &[&a, &b], |npu, out| npu.mul(&a, &b, out)),
        }
    })
}

pub fn scale<'g>(x: Tensor<'g>, factor: f32, bias: f32, out: Tensor<'g>) -> Option<Kernel<'g>> {
    if !is_float(x) || x.ty() != out.ty() {
        return None;
    }
    kernel(move |npu| {
        let (x, out) = (npu.array(x)?, npu.array(out)?);
        if x == out {
            npu.scale_in_place(&out, Scalar(factor))?;
        } else {
            npu.produce(&out, x.ty(), &[&x], |npu, out| npu.scale(&x, Scalar(factor), out))?;
        }
        if bias != 0.0 {
            let one = npu.ones(out.ty(), 1)?;
            npu.add_in_place(&out, &one, Scalar(bias))?;
        }
        Ok(())
    })
}

pub fn silu<'g>(x: Tensor<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    if !is_float(x) || !is_float(out) {
        return None;
    }
    kernel(move |npu| {
        let (x, out) = (npu.array(x)?, npu.array(out)?);
        npu.produce(&out, x.ty(), &[&x], |npu, out| npu.silu(&x, out))
    })
}

pub fn swiglu<'g>(glu: Glu<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    if glu.op != GluOp::Swiglu || ![glu.gate, glu.up, out].into_iter().all(is_float) {
        return None;
    }
    let width = out.shape()[0];
    let fused = glu.up_column == width && glu.gate.shape()[0] == 2 * width && glu.gate.is_contiguous();
    kernel(move |npu| {
        let (gate, up, out) = (npu.array(glu.gate)?, npu.array(glu.up)?, npu.array(out)?);
        if fused {
            return npu.produce(&out, gate.ty(), &[&gate], |npu, out| npu.swiglu(&gate, COLUMNS as i64, out));
        }
        // In F32, so that the result is rounded once.
        let gate = npu.converted(&gate.narrow(COLUMNS, glu.gate_column, width), DataType::F32)?;
        let up = npu.converted(&up.narrow(COLUMNS, glu.up_column, width), DataType::F32)?;
        npu.produce(&out, DataType::F32, &[&gate, &up], |npu, out| {
            npu.silu(&gate, out)?;
            npu.mul_in_place(out, &up)
        })
    })
}
