//! ADD, SUB, MUL, DIV and SCALE.

use super::operand::{is_float, tiled};
use super::{Kernel, kernel};
use crate::acl::{DataType, Operator, Operators, Scalar};
use ggml_plugin_sdk::Tensor;
use ggml_plugin_sdk::op::BinaryOp;

pub fn binary<'g>(op: BinaryOp, a: Tensor<'g>, b: Tensor<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    let needs: &[_] = match op {
        BinaryOp::Add | BinaryOp::Sub => &[Operator::Add, Operator::InplaceAdd],
        BinaryOp::Mul => &[Operator::Mul, Operator::InplaceMul],
        BinaryOp::Div => &[Operator::Div],
        _ => return None,
    };
    if ![a, b, out].into_iter().all(is_float) {
        return None;
    }
    let sign = Scalar(if op == BinaryOp::Sub { -1.0 } else { 1.0 });
    kernel(needs, move |launcher| {
        let (a, b, out) = (launcher.array(a)?, launcher.array(b)?, launcher.array(out)?);
        let ty = if a.ty() == b.ty() && a.ty() == out.ty() { a.ty() } else { DataType::F32 };
        let (a, b) = (launcher.converted(&a, ty)?, launcher.converted(&b, ty)?);
        let [a, b, out] = tiled([&a, &b, &out], &b);
        let in_place = a == out && !b.overlaps(&out);
        match op {
            BinaryOp::Add | BinaryOp::Sub if in_place => launcher.add_in_place(&out, &b, sign),
            BinaryOp::Mul if in_place => launcher.mul_in_place(&out, &b),
            _ => launcher.with_output(&out, ty, &[&a, &b], |launcher, out| match op {
                BinaryOp::Mul => launcher.mul(&a, &b, out),
                BinaryOp::Div => launcher.div(&a, &b, out),
                _ => launcher.add(&a, &b, sign, out),
            }),
        }
    })
}

pub fn scale<'g>(x: Tensor<'g>, factor: f32, bias: f32, out: Tensor<'g>) -> Option<Kernel<'g>> {
    if !is_float(x) || x.ty() != out.ty() {
        return None;
    }
    kernel(&[Operator::Muls, Operator::InplaceMuls, Operator::InplaceAdd], move |launcher| {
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
