//! Vectorized math functions, and the loops that apply them to rows of any length.

use crate::isa::{Floats, Ints, Isa};
use std::f32::consts::LOG2_E;

/// `e^x`, accurate to 3 ULP. Gives 0 below -87.7 and infinity above 88.4.
#[inline(always)]
pub fn exp<S: Isa>(isa: S, x: S::Floats) -> S::Floats {
    // ln 2 split in two. The first part has so few bits that multiplying it by the exponent is exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let x = isa.splat(89.0).min(isa.splat(-88.0).max(x));
    let exponent = (x * isa.splat(LOG2_E)).round();
    let whole = exponent.to_floats();
    let rest = whole.mul_add(isa.splat(-LN_2[1]), whole.mul_add(isa.splat(-LN_2[0]), x));
    let mut series = isa.splat(1.0 / 720.0);
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(rest, isa.splat(coefficient));
    }
    series * exponent.add_words(isa.splat_word(127)).shift_left(23).as_floats()
}

/// `x * sigmoid(gate)`
#[inline(always)]
pub fn gated<S: Isa>(isa: S, x: S::Floats, gate: S::Floats) -> S::Floats {
    x / (isa.splat(1.0) + exp(isa, isa.splat(0.0) - gate))
}

/// GELU's tanh approximation, computed with the identity `1 + tanh(y) = 2 sigmoid(2y)`.
#[inline(always)]
pub fn gelu<S: Isa>(isa: S, x: S::Floats) -> S::Floats {
    const TWICE_ROOT_2_OVER_PI: f32 = 1.595_769_2;
    let slope = (x * x).mul_add(isa.splat(0.044_715 * TWICE_ROOT_2_OVER_PI), isa.splat(TWICE_ROOT_2_OVER_PI));
    gated(isa, x, x * slope)
}

/// `tanh(x)` with a small absolute error. The relative error is large near 0.
#[inline(always)]
pub fn tanh<S: Isa>(isa: S, x: S::Floats) -> S::Floats {
    gated(isa, isa.splat(2.0), x + x) - isa.splat(1.0)
}

#[inline(always)]
pub fn clamp<S: Isa>(isa: S, x: S::Floats, min: f32, max: f32) -> S::Floats {
    isa.splat(min).max(isa.splat(max).min(x))
}

/// `out[i] = function(inputs[0][i], ..)`
///
/// # Safety
/// The inputs must be readable and `out` writable for `len` floats. Each input must equal `out` or be disjoint from it.
#[inline(always)]
pub unsafe fn map<S: Isa, const N: usize>(
    isa: S,
    inputs: [*const f32; N],
    out: *mut f32,
    len: usize,
    function: impl Fn([S::Floats; N]) -> S::Floats,
) {
    let whole = len - len % S::LANES;
    let mut values = [isa.splat(0.0); N];
    // SAFETY: the caller guarantees `len` floats at every pointer. The tail uses partial loads and a partial store.
    unsafe {
        for vector in 0..whole / S::LANES {
            for input in 0..N {
                values[input] = isa.load(inputs[input].add(vector * S::LANES));
            }
            function(values).store(out.add(vector * S::LANES));
        }
        if whole < len {
            for input in 0..N {
                values[input] = isa.load_first(inputs[input].add(whole), len - whole);
            }
            function(values).store_first(out.add(whole), len - whole);
        }
    }
}

/// The sum of `term(x[i])`.
///
/// # Safety
/// `x` is valid for `len` values.
#[inline(always)]
pub unsafe fn sum_of<S: Isa>(isa: S, x: *const f32, len: usize, term: impl Fn(S::Floats) -> S::Floats) -> f32 {
    /// Chunks of this length are summed in `f32` and their sums added in `f64`, so that long rows stay accurate.
    const STRETCH: usize = 256;
    let (mut total, mut at) = (0.0, 0);
    // SAFETY: the caller guarantees `len` floats at `x`. The tail uses a partial load, and `terms` holds a vector.
    unsafe {
        while at + S::LANES <= len {
            let (mut sums, end) = (isa.splat(0.0), len.min(at + STRETCH));
            while at + S::LANES <= end {
                sums = sums + term(isa.load(x.add(at)));
                at += S::LANES;
            }
            total += f64::from(sums.sum());
        }
        if at < len {
            let mut terms = [0.0; crate::isa::MAX_LANES];
            term(isa.load_first(x.add(at), len - at)).store(terms.as_mut_ptr());
            total += f64::from(terms[..len - at].iter().sum::<f32>());
        }
    }
    total as f32
}
