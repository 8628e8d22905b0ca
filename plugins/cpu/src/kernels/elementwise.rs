//! Elementwise kernels on F32 rows: unary and binary operations, GLU, and RoPE's rotations.

use super::math::{clamp, gated, gelu, gelu_erf, gelu_quick, softplus, tanh, wide_exp};
use crate::isa::{Floats, Isa};
use ggml_plugin_sdk::op::{BinaryOp, GluOp, UnaryOp};

/// Applies a vector expression to whole rows with [`map`](super::math::map), whose preconditions the user must meet.
macro_rules! map_rows {
    ($isa:ident, $inputs:expr, $out:expr, $len:expr, |$($value:ident),+| $result:expr) => {
        $isa.run(#[inline(always)] move || {
            $crate::kernels::math::map($isa, $inputs, $out, $len, #[inline(always)] move |[$($value),+]| $result)
        })
    };
}
pub(super) use map_rows;

pub fn has_unary(op: UnaryOp) -> bool {
    use UnaryOp::{Clamp, Exp, Gelu, GeluErf, GeluQuick, Relu, Scale, Sigmoid, Silu, Softplus, Square, Tanh};
    matches!(op, Scale { .. } | Clamp { .. } | Square | Exp | Softplus | Tanh)
        || matches!(op, Relu | Sigmoid | Silu | Gelu | GeluErf | GeluQuick)
        || plain_unary(op).is_some()
}

/// The functions that take too little of any model's time to be worth compiling for each instruction set. Each has the
/// arguments and preconditions of [`unary`].
fn plain_unary(op: UnaryOp) -> Option<unsafe fn(*const f32, *mut f32, usize)> {
    macro_rules! each {
        ($function:expr) => {
            // SAFETY: the caller of the function pointer guarantees `len` floats at both pointers.
            |x, out, len| (0..len).for_each(|at| unsafe { *out.add(at) = $function(*x.add(at)) })
        };
    }
    Some(match op {
        UnaryOp::Abs => each!(f32::abs),
        UnaryOp::Neg => each!(|x: f32| -x),
        UnaryOp::Sign => each!(|x: f32| f32::from(x > 0.0) - f32::from(x < 0.0)),
        UnaryOp::Step => each!(|x: f32| f32::from(x > 0.0)),
        UnaryOp::Sqrt => each!(f32::sqrt),
        UnaryOp::Log => each!(f32::ln),
        _ => return None,
    })
}

/// # Safety
/// `x` must be readable and `out` writable for `len` floats. They must be equal or disjoint.
pub unsafe fn unary<S: Isa>(isa: S, op: UnaryOp, x: *const f32, out: *mut f32, len: usize) {
    // SAFETY: `map` needs `x` and `out` valid for `len` floats and equal or disjoint, which the caller guarantees.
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
            UnaryOp::GeluErf => map_rows!(isa, [x], out, len, |x| gelu_erf(isa, x)),
            UnaryOp::GeluQuick => map_rows!(isa, [x], out, len, |x| gelu_quick(isa, x)),
            UnaryOp::Exp => map_rows!(isa, [x], out, len, |x| wide_exp(isa, x)),
            UnaryOp::Softplus => map_rows!(isa, [x], out, len, |x| softplus(isa, x)),
            UnaryOp::Tanh => map_rows!(isa, [x], out, len, |x| tanh(isa, x)),
            _ => plain_unary(op).expect("other operations were declined")(x, out, len),
        }
    }
}

pub fn has_binary(op: BinaryOp) -> bool {
    matches!(op, BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Div)
}

/// # Safety
/// The inputs must be readable and `out` writable for `len` floats. Each input must equal `out` or be disjoint from it.
pub unsafe fn binary<S: Isa>(isa: S, op: BinaryOp, inputs: [*const f32; 2], out: *mut f32, len: usize) {
    // SAFETY: `map` needs rows of `len` floats that do not partly overlap `out`, which the caller guarantees.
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

/// Like [`binary`], with the scalar `b` broadcast over the row.
///
/// # Safety
/// `a` must be readable and `out` writable for `len` floats. They must be equal or disjoint.
pub unsafe fn binary_scalar<S: Isa>(isa: S, op: BinaryOp, a: *const f32, b: f32, out: *mut f32, len: usize) {
    // SAFETY: `map` needs `a` and `out` valid for `len` floats and equal or disjoint, which the caller guarantees.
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
    use GluOp::{Geglu, GegluErf, GegluQuick, Reglu, Swiglu, SwigluClamp, SwigluOai};
    matches!(op, Reglu | Geglu | GegluErf | GegluQuick | Swiglu | SwigluOai { .. } | SwigluClamp { .. })
}

/// A gated linear unit. `inputs` is `[gate, up]`.
///
/// # Safety
/// The inputs must be readable and `out` writable for `len` floats. Each input must equal `out` or be disjoint from it.
pub unsafe fn glu<S: Isa>(isa: S, op: GluOp, inputs: [*const f32; 2], out: *mut f32, len: usize) {
    // SAFETY: `map` needs rows of `len` floats that do not partly overlap `out`, which the caller guarantees.
    unsafe {
        match op {
            GluOp::Reglu => map_rows!(isa, inputs, out, len, |gate, up| gate.max(isa.splat(0.0)) * up),
            GluOp::Geglu => map_rows!(isa, inputs, out, len, |gate, up| gelu(isa, gate) * up),
            GluOp::GegluErf => map_rows!(isa, inputs, out, len, |gate, up| gelu_erf(isa, gate) * up),
            GluOp::GegluQuick => map_rows!(isa, inputs, out, len, |gate, up| gelu_quick(isa, gate) * up),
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

/// RoPE in normal mode, which rotates adjacent pairs. `cos_sin` has a cosine and a sine for every element, with the
/// sine negated for the first element of each pair.
///
/// # Safety
/// All four pointers must be valid for `len` floats. `out` may equal `x`, but must not otherwise overlap an input.
pub unsafe fn rotate_neighbours<S: Isa>(isa: S, x: *const f32, cos_sin: [*const f32; 2], out: *mut f32, len: usize) {
    // SAFETY: `map` needs rows of `len` floats that do not partly overlap `out`, which the caller guarantees.
    unsafe { map_rows!(isa, [x, cos_sin[0], cos_sin[1]], out, len, |x, cos, sin| x.swap_pairs().mul_add(sin, x * cos)) }
}

/// RoPE in NeoX mode, which rotates pairs of elements `len / 2` apart. `cos_sin` has a cosine and a sine for every
/// element, with the sines of the first half negated.
///
/// # Safety
/// All four pointers must be valid for `len` floats, and `out` must not overlap any input.
pub unsafe fn rotate_halves<S: Isa>(isa: S, x: *const f32, cos_sin: [*const f32; 2], out: *mut f32, len: usize) {
    let half = len / 2;
    for (own, other) in [(0, half), (half, 0)] {
        // SAFETY: each pass accesses one half of rows that the caller guarantees for `len` floats.
        unsafe {
            let inputs = [x.add(own), x.add(other), cos_sin[0].add(own), cos_sin[1].add(own)];
            map_rows!(isa, inputs, out.add(own), half, |x, partner, cos, sin| partner.mul_add(sin, x * cos));
        }
    }
}
