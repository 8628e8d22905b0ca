// Activation functions and other math helpers, mostly on four values at once.
const ZERO = vec4f(0.0);
const ONE = vec4f(1.0);

fn sigmoid(x: vec4f) -> vec4f {
    return keep_nan(x, 1.0 / (1.0 + exp(min(-x, vec4f(88.0)))));
}

// Replaces the built-in `tanh`, which overflows on some GPUs and is inaccurate near zero on others.
fn safe_tanh(x: vec4f) -> vec4f {
    let series = x * (1.0 + x * x * (x * x * (2.0 / 15.0) - 1.0 / 3.0));
    return select(2.0 * sigmoid(2.0 * x) - 1.0, series, abs(x) < vec4f(0.1));
}

fn expm1(x: vec4f) -> vec4f {
    return select(exp(x) - 1.0, x * (1.0 + x * (0.5 + x / 6.0)), abs(x) < vec4f(0.01));
}

fn softplus(x: vec4f) -> vec4f {
    return select(log(1.0 + exp(x)), x, x > vec4f(20.0));
}

fn gelu(x: vec4f) -> vec4f {
    return x * sigmoid(1.5957691216 * x * (1.0 + 0.044715 * x * x));
}

fn limited_silu(x: vec4f, alpha: f32, limit: f32) -> vec4f {
    let limited = keep_nan(x, min(x, vec4f(limit)));
    return limited * sigmoid(alpha * limited);
}

fn limited_linear(x: vec4f, limit: f32) -> vec4f {
    return keep_nan(x, clamp(x, vec4f(-limit), vec4f(limit)));
}

// GELU with `erf` approximated by formula 7.1.26 of Abramowitz and Stegun.
fn gelu_erf(x: vec4f) -> vec4f {
    let t = 1.0 / (1.0 + 0.3275911 * 0.70710678 * abs(x));
    let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let tail = 0.5 * series * exp(-0.5 * x * x);
    return x * select(1.0 - tail, tail, x < ZERO);
}

// Reduces an angle to the range from -pi to pi, outside which WGSL guarantees no accuracy for `sin` and `cos`.
fn principal(angle: vec4f) -> vec4f {
    let turns = round(angle * 0.15915494309);
    return fma(turns, vec4f(-0.0019353071795864769), fma(turns, vec4f(-6.28125), angle));
}

// The ALiBi slope of one head, which multiplies the mask.
fn alibi_slope(max_bias: f32, head: u32, heads: u32) -> f32 {
    if max_bias <= 0.0 { return 1.0; }
    let series = 1u << firstLeadingBit(heads);
    return exp2(-max_bias * select(f32(head) - f32(series) + 0.5, f32(head + 1u), head < series) / f32(series));
}

#if glu
fn glu(g: vec4f, u: vec4f) -> vec4f {
    return {{ glu }};
}
#endif
