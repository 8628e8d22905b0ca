//! Kernels that reduce over an F32 row: sums, norms and softmax.

use super::elementwise::map_rows;
use super::math::{exp, sum_of};
use super::vectorized;
use crate::isa::{Floats, Isa};
use ggml_plugin_sdk::op::NormOp;

/// Sums a vector expression over a row with [`sum_of`], whose precondition the user must meet.
macro_rules! sum_row {
    ($isa:ident, $x:expr, $len:expr, |$value:ident| $term:expr) => {
        $isa.run(
            #[inline(always)]
            || {
                sum_of(
                    $isa,
                    $x,
                    $len,
                    #[inline(always)]
                    |$value| $term,
                )
            },
        )
    };
}

/// # Safety
/// `x` must be readable for `len` floats.
pub unsafe fn sum<S: Isa>(isa: S, x: *const f32, len: usize) -> f32 {
    // SAFETY: `sum_of` reads `len` floats from `x`, which the caller guarantees.
    unsafe { sum_row!(isa, x, len, |x| x) }
}

pub fn has_norm(op: NormOp) -> bool {
    matches!(op, NormOp::Layer | NormOp::Rms | NormOp::L2)
}

/// Normalizes a row, and multiplies it by `weights` if given.
///
/// # Safety
/// `x` and `weights` must be readable and `out` writable for `len` floats. Each must equal `out` or be disjoint from
/// it.
pub unsafe fn normalize<S: Isa>(
    isa: S,
    (op, eps): (NormOp, f32),
    x: *const f32,
    weights: Option<*const f32>,
    out: *mut f32,
    len: usize,
) {
    // SAFETY: every pass covers the `len` floats that the caller guarantees, and only the last pass writes.
    unsafe {
        let mean = if op == NormOp::Layer { sum(isa, x, len) / len as f32 } else { 0.0 };
        let squares = sum_row!(isa, x, len, |x| (x - isa.splat(mean)) * (x - isa.splat(mean)));
        let size = if op == NormOp::L2 { squares.sqrt().max(eps) } else { (squares / len as f32 + eps).sqrt() };
        let factor = size.recip();
        match weights {
            Some(weights) => {
                map_rows!(isa, [x, weights], out, len, |x, weight| (x - isa.splat(mean)) * isa.splat(factor) * weight);
            }
            None => map_rows!(isa, [x], out, len, |x| (x - isa.splat(mean)) * isa.splat(factor)),
        }
    }
}

/// The softmax of `x * scale + mask * slope`, where `mask` is a row and its slope. `sink` is an extra logit that counts
/// in the denominator but has no output, or minus infinity for none.
///
/// # Safety
/// `x` and the mask must be readable and `out` writable for `len` floats. Each must equal `out` or be disjoint from it.
pub unsafe fn soft_max<S: Isa>(
    isa: S,
    (x, scale): (*const f32, f32),
    mask: Option<(*const f32, f32)>,
    sink: f32,
    out: *mut f32,
    len: usize,
) {
    // SAFETY: every pass covers the `len` floats that the caller guarantees. Passes after the first use only `out`.
    unsafe {
        match mask {
            Some((mask, slope)) => {
                map_rows!(isa, [x, mask], out, len, |x, mask| mask.mul_add(isa.splat(slope), x * isa.splat(scale)));
            }
            None => map_rows!(isa, [x], out, len, |x| x * isa.splat(scale)),
        }
        let logits = out.cast_const();
        let max = largest(isa, logits, len).max(sink);
        map_rows!(isa, [logits], out, len, |x| exp(isa, x - isa.splat(max)));
        let factor = (sum(isa, logits, len) + (sink - max).exp()).recip();
        map_rows!(isa, [logits], out, len, |x| x * isa.splat(factor));
    }
}

/// # Safety
/// `x` must be readable for `len` floats.
unsafe fn largest<S: Isa>(isa: S, x: *const f32, len: usize) -> f32 {
    // SAFETY: the vector loop and the scalar tail together read exactly the `len` floats that the caller guarantees.
    unsafe {
        vectorized!(isa, {
            let mut max = isa.splat(f32::NEG_INFINITY);
            for vector in 0..len / S::LANES {
                max = max.max(isa.load(x.add(vector * S::LANES)));
            }
            (len - len % S::LANES..len).map(|at| *x.add(at)).fold(max.largest(), f32::max)
        })
    }
}
