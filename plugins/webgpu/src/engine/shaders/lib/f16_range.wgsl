// Keeps the F16 operands of cooperative matrices from overflowing or vanishing.

// Biased F32 exponents: that of 2^-10, below which small elements lose bits, and of 2^14, which cannot round to infinity.
const LEAST_EXPONENT = 117u;
const MOST_EXPONENT = 141u;

// The power of two to divide values by so that F16 holds them, given their largest magnitude. It is nearly always 1.
fn f16_scale(peak: f32) -> f32 {
    let exponent = bitcast<u32>(peak) >> 23u;
    let fits = exponent >= LEAST_EXPONENT && exponent <= MOST_EXPONENT;
    // No scale helps zeros, infinity or NaN.
    return select(bitcast<f32>((max(exponent, 15u) - 14u) << 23u), 1.0, fits || exponent == 0u || exponent >= 255u);
}

fn largest_magnitude(v: Eight) -> f32 {
    return largest(max(abs(v[0]), abs(v[1])));
}
