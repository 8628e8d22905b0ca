//! Functions of one or two rows, element by element.
//!
//! Every kernel needs its pointers valid for `len` values. `out` may be an input, but not overlap one otherwise.

use super::math::{clamp, gated, gelu};
use crate::isa::{Floats, Isa};
use ggml_plugin_sdk::op::{BinaryOp, GluOp, UnaryOp};

/// Runs [`map`](super::math::map) over an expression of the named vectors.
macro_rules! map_rows {
    ($isa:ident, $inputs:expr, $out:expr, $len:expr, |$($value:ident),+| $result:expr) => {
        $isa.run(#[inline(always)] move || {
            $crate::kernels::math::map($isa, $inputs, $out, $len, #[inline(always)] move |[$($value),+]| $result)
        })
    };
}
pub(super) use map_rows;

pub fn has_unary(op: UnaryOp) -> bool {
    use UnaryOp::{Clamp, Gelu, Relu, Scale, Sigmoid, Silu, Square};
    matches!(op, Scale { .. } | Clamp { .. } | Square | Relu | Sigmoid | Silu | Gelu)
}

pub unsafe fn unary<S: Isa>(isa: S, op: UnaryOp, x: *const f32, out: *mut f32, len: usize) {
    // SAFETY: the caller's contract.
    unsafe {
        match op {
            UnaryOp::Scale { scale, bias } => {
                map_rows!(isa, [x], out, len, |x| x.mul_add(isa.splat(scale), isa.splat(bias)));
            }
            UnaryOp::Clamp { min, max } => map_rows!(isa, [x], out, len, |x| clamp(isa, x, min, max)),
            UnaryOp::Square => map_rows!(isa, [x], out, len, |x| x * x),
            UnaryOp::Relu => map_rows!(isa, [x], out, len, |x| x.max(isa.splat(0.0))),
            UnaryOp::Sigmoid => map_rows!(isa, [x], out, len, |x| gated(isa, isa.splat(1.0), x)),
            UnaryOp::Silu => map_rows!(isa, [x], out, len, |x| gated(isa, x, x)),
            UnaryOp::Gelu => map_rows!(isa, [x], out, len, |x| gelu(isa, x)),
            _ => unreachable!("{op:?} was declined"),
        }
    }
}

pub fn has_binary(op: BinaryOp) -> bool {
    matches!(op, BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Div)
}

pub unsafe fn binary<S: Isa>(isa: S, op: BinaryOp, inputs: [*const f32; 2], out: *mut f32, len: usize) {
    // SAFETY: the caller's contract.
    unsafe {
        match op {
            BinaryOp::Add => map_rows!(isa, inputs, out, len, |a, b| a + b),
            BinaryOp::Sub => map_rows!(isa, inputs, out, len, |a, b| a - b),
            BinaryOp::Mul => map_rows!(isa, inputs, out, len, |a, b| a * b),
            BinaryOp::Div => map_rows!(isa, inputs, out, len, |a, b| a / b),
            _ => unreachable!("{op:?} was declined"),
        }
    }
}

/// With one `b` for the whole row.
pub unsafe fn binary_scalar<S: Isa>(isa: S, op: BinaryOp, a: *const f32, b: f32, out: *mut f32, len: usize) {
    // SAFETY: the caller's contract.
    unsafe {
        match op {
            BinaryOp::Add => map_rows!(isa, [a], out, len, |a| a + isa.splat(b)),
            BinaryOp::Sub => map_rows!(isa, [a], out, len, |a| a - isa.splat(b)),
            BinaryOp::Mul => map_rows!(isa, [a], out, len, |a| a * isa.splat(b)),
            BinaryOp::Div => map_rows!(isa, [a], out, len, |a| a / isa.splat(b)),
            _ => unreachable!("{op:?} was declined"),
        }
    }
}

pub fn has_glu(op: GluOp) -> bool {
    use GluOp::{Geglu, Reglu, Swiglu, SwigluClamp, SwigluOai};
    matches!(op, Reglu | Geglu | Swiglu | SwigluOai { .. } | SwigluClamp { .. })
}

/// The inputs are the gate and the linear part.
pub unsafe fn glu<S: Isa>(isa: S, op: GluOp, inputs: [*const f32; 2], out: *mut f32, len: usize) {
    // SAFETY: the caller's contract.
    unsafe {
        match op {
            GluOp::Reglu => map_rows!(isa, inputs, out, len, |gate, up| gate.max(isa.splat(0.0)) * up),
            GluOp::Geglu => map_rows!(isa, inputs, out, len, |gate, up| gelu(isa, gate) * up),
            GluOp::Swiglu => map_rows!(isa, inputs, out, len, |gate, up| gated(isa, gate, gate) * up),
            GluOp::SwigluOai { alpha, limit } => map_rows!(isa, inputs, out, len, |gate, up| {
                let gate = isa.splat(limit).min(gate);
                gated(isa, gate, gate * isa.splat(alpha)) * (clamp(isa, up, -limit, limit) + isa.splat(1.0))
            }),
            GluOp::SwigluClamp { limit } => map_rows!(isa, inputs, out, len, |gate, up| {
                let gate = isa.splat(limit).min(gate);
                gated(isa, gate, gate) * clamp(isa, up, -limit, limit)
            }),
            _ => unreachable!("{op:?} was declined"),
        }
    }
}

/// Turns pairs of neighbours. Both elements of a pair have its cosine, and the first has its sine negated.
pub unsafe fn rotate_neighbours<S: Isa>(isa: S, x: *const f32, turns: [*const f32; 2], out: *mut f32, len: usize) {
    // SAFETY: the caller's contract.
    unsafe { map_rows!(isa, [x, turns[0], turns[1]], out, len, |x, cos, sin| x.swap_pairs().mul_add(sin, x * cos)) }
}

/// Turns pairs whose elements lie `len / 2` apart. The cosines and sines are laid out as the elements are.
///
/// `out` may not be `x`.
pub unsafe fn rotate_halves<S: Isa>(isa: S, x: *const f32, turns: [*const f32; 2], out: *mut f32, len: usize) {
    let half = len / 2;
    for (own, other) in [(0, half), (half, 0)] {
        // SAFETY: the caller's contract.
        unsafe {
            let inputs = [x.add(own), x.add(other), turns[0].add(own), turns[1].add(own)];
            map_rows!(isa, inputs, out.add(own), half, |x, partner, cos, sin| partner.mul_add(sin, x * cos));
        }
    }
}
