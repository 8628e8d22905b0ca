//! Vectorized math functions, and the loops that apply them to rows of any length.

use crate::isa::{Floats, Ints, Isa};
use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

/// A polynomial in `x`, with the coefficient of the highest power first.
#[inline(always)]
fn polynomial<S: Isa, const N: usize>(isa: S, x: S::Floats, coefficients: [f32; N]) -> S::Floats {
    let mut sum = isa.splat(coefficients[0]);
    for power in 1..N {
        sum = sum.mul_add(x, isa.splat(coefficients[power]));
    }
    sum
}

/// Returns `(power, rest, slope)` such that `e^x = power * (1 + rest * slope)`, for `x` from -88 to 89.
#[inline(always)]
fn exp_terms<S: Isa>(isa: S, x: S::Floats) -> (S::Floats, S::Floats, S::Floats) {
    // ln 2 split in two. The first part has so few bits that multiplying it by the exponent is exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let exponent = (x * isa.splat(LOG2_E)).round();
    let whole = exponent.to_floats();
    let rest = whole.mul_add(isa.splat(-LN_2[1]), whole.mul_add(isa.splat(-LN_2[0]), x));
    let slope = polynomial(isa, rest, [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0]);
    (exponent.add_words(isa.splat_word(127)).shift_left(23).as_floats(), rest, slope)
}

/// `e^x`, accurate to 3 ULP. Gives 0 below -87.7 and infinity above 88.4.
#[inline(always)]
pub fn exp<S: Isa>(isa: S, x: S::Floats) -> S::Floats {
    let (power, rest, slope) = exp_terms(isa, clamp(isa, x, -88.0, 89.0));
    slope.mul_add(rest, isa.splat(1.0)) * power
}

/// `e^x` over the whole range of `f32`, with twice the error of [`exp`].
#[inline(always)]
pub fn wide_exp<S: Isa>(isa: S, x: S::Floats) -> S::Floats {
    let root = exp(isa, x * isa.splat(0.5));
    root * root
}

/// `ln(1 + e^x)`, as `max(x, 0) + ln(1 + u)` with `u = e^-|x|`. That logarithm is `2 atanh(u / (2 + u))`, whose series
/// converges fast.
#[inline(always)]
pub fn softplus<S: Isa>(isa: S, x: S::Floats) -> S::Floats {
    let u = exp(isa, isa.splat(0.0) - x.abs());
    let s = u / (u + isa.splat(2.0));
    let series = polynomial(isa, s * s, [2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]);
    s.mul_add(series, isa.splat(0.0).max(x))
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

/// GELU's sigmoid approximation.
#[inline(always)]
pub fn gelu_quick<S: Isa>(isa: S, x: S::Floats) -> S::Floats {
    gated(isa, x, x * isa.splat(1.702))
}

/// The exact GELU, as `max(x, 0) - |x| erfc(|x| / √2) / 2`. The `erfc` is formula 7.1.26 of Abramowitz and Stegun,
/// whose error is below 1.5e-7.
#[inline(always)]
pub fn gelu_erf<S: Isa>(isa: S, x: S::Floats) -> S::Floats {
    // From 15 on the `erfc` is 0, which must not be multiplied by an infinite `x`.
    let size = isa.splat(15.0).min(x.abs());
    let t = isa.splat(1.0) / size.mul_add(isa.splat(0.327_591_1 * FRAC_1_SQRT_2), isa.splat(1.0));
    let series = polynomial(isa, t, [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6]);
    let minus_half = size * isa.splat(-0.5);
    (t * series * exp(isa, size * minus_half)).mul_add(minus_half, isa.splat(0.0).max(x))
}

/// `tanh(x)`, as `m / (m + 2)` with `m = e^2x - 1`. No 1 is added to `m` on the way, so small results stay accurate.
#[inline(always)]
pub fn tanh<S: Isa>(isa: S, x: S::Floats) -> S::Floats {
    let (power, rest, slope) = exp_terms(isa, clamp(isa, x + x, -20.0, 20.0));
    let m = (rest * slope).mul_add(power, power - isa.splat(1.0));
    m / (m + isa.splat(2.0))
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

/// Loads the first `count` floats of a vector, at most `S::LANES`, and zeroes the remaining lanes.
///
/// # Safety
/// `from` must be readable for `count` floats.
#[inline(always)]
pub unsafe fn load_some<S: Isa>(isa: S, from: *const f32, count: usize) -> S::Floats {
    // SAFETY: either load reads the `count` floats that the caller guarantees.
    unsafe { if count == S::LANES { isa.load(from) } else { isa.load_first(from, count) } }
}

/// Stores the first `count` lanes, at most `S::LANES`.
///
/// # Safety
/// `to` must be writable for `count` floats.
#[inline(always)]
pub unsafe fn store_some<S: Isa>(values: S::Floats, to: *mut f32, count: usize) {
    // SAFETY: either store writes the `count` floats that the caller guarantees.
    unsafe { if count == S::LANES { values.store(to) } else { values.store_first(to, count) } }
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
