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
    kernel(move |launcher| {
        let (a, b, out) = (launcher.array(a)?, launcher.array(b)?, launcher.array(out)?);
        let ty = if a.ty() == b.ty() && a.ty() == out.ty() { a.ty() } else { DataType::F32 };
        let (a, b) = (launcher.converted(&a, ty)?, launcher.converted(&b, ty)?);
        let [a, b, out] = tiled([&a, &b, &out], &b);
        match (op, a == out && !b.overlaps(&out)) {
            (BinaryOp::Add, true) => launcher.add_in_place(&out, &b, Scalar(1.0)),
            (BinaryOp::Add, false) => {
                launcher.with_output(&out, ty, &[&a, &b], |launcher, out| launcher.add(&a, &b, Scalar(1.0), out))
            }
            (_, true) => launcher.mul_in_place(&out, &b),
            (_, false) => launcher.with_output(&out, ty, &[&a, &b], |launcher, out| launcher.mul(&a, &b, out)),
        }
    })
}

pub fn scale<'g>(x: Tensor<'g>, factor: f32, bias: f32, out: Tensor<'g>) -> Option<Kernel<'g>> {
    if !is_float(x) || x.ty() != out.ty() {
        return None;
    }
    kernel(move |launcher| {
        let (x, out) = (launcher.array(x)?, launcher.array(out)?);
        if x == out {
            launcher.scale_in_place(&out, Scalar(factor))?;
        } else {
            launcher.with_output(&out, x.ty(), &[&x], |launcher, out| launcher.scale(&x, Scalar(factor), out))?;
        }
        if bias != 0.0 {
            let one = launcher.ones(out.ty(), 1)?;
            launcher.add_in_place(&out, &one, Scalar(bias))?;
        }
        Ok(())
    })
}

pub fn silu<'g>(x: Tensor<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    if !is_float(x) || !is_float(out) {
        return None;
    }
    kernel(move |launcher| {
        let (x, out) = (launcher.array(x)?, launcher.array(out)?);
        launcher.with_output(&out, x.ty(), &[&x], |launcher, out| launcher.silu(&x, out))
    })
}

pub fn swiglu<'g>(glu: Glu<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    if glu.op != GluOp::Swiglu || ![glu.gate, glu.up, out].into_iter().all(is_float) {
        return None;
    }
    let width = out.shape()[0];
    let fused = glu.up_column == width && glu.gate.shape()[0] == 2 * width && glu.gate.is_contiguous();
    kernel(move |launcher| {
        let (gate, up, out) = (launcher.array(glu.gate)?, launcher.array(glu.up)?, launcher.array(out)?);
        if fused {
            return launcher
                .with_output(&out, gate.ty(), &[&gate], |launcher, out| launcher.swiglu(&gate, COLUMNS as i64, out));
        }
        // Compute in F32, so that the result is rounded only once, when it is stored.
        let gate = launcher.converted(&gate.narrow(COLUMNS, glu.gate_column, width), DataType::F32)?;
        let up = launcher.converted(&up.narrow(COLUMNS, glu.up_column, width), DataType::F32)?;
        launcher.with_output(&out, DataType::F32, &[&gate, &up], |launcher, out| {
            launcher.silu(&gate, out)?;
            launcher.mul_in_place(out, &up)
        })
    })
}
