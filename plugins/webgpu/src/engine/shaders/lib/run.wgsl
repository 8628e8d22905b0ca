// A `Run` holds 16 activations of a matvec, ready for a dot product with 16 quantized weights. They are quantized to
// int8 if `integer_dot` is set, and stay F32 otherwise.
#if integer_dot
#include "lib/int8.wgsl"

struct Run { bytes: vec4u, scale: f32, sum: f32 }

// Rounds to int8 by adding 1.5 * 2^23, which leaves the rounded value in the float's low byte. `seen` accumulates the
// OR of those floats' bits, to detect NaN.
fn round_to_bytes(v: vec4f, inverse: f32, seen: ptr<function, u32>) -> u32 {
    let q = bitcast<vec4u>(fma(v, vec4f(inverse), vec4f(12582912.0)));
    *seen |= q.x | q.y | q.z | q.w;
    return insertBits(insertBits(insertBits(q.x, q.y, 8u, 8u), q.z, 16u, 8u), q.w, 24u, 8u);
}

// Quantizes 16 values whose largest magnitude is at most `peak`.
fn quantized_run(a: Eight, b: Eight, peak: f32) -> Run {
    var scale = max(peak, 1e-30) * (1.0 / 127.0);
    let inverse = 1.0 / scale;
    var seen = 0u;
    let bytes = vec4u(
        round_to_bytes(a[0], inverse, &seen), round_to_bytes(a[1], inverse, &seen),
        round_to_bytes(b[0], inverse, &seen), round_to_bytes(b[1], inverse, &seen),
    );
    // Only NaN sets this exponent bit. An int8 cannot represent NaN, so the scale becomes NaN instead.
    scale = select(scale, nan(), (seen & 0x20000000u) != 0u);
    return Run(bytes, scale, scale * f32(dot_bytes(bytes, vec4u(0x01010101u))));
}

#if runs
// Stores the run that starts at element `k` of a column, for a later kernel that has these as `x` and `run_factors`.
fn store_run(column: vec3u, k: u32, own: Run) {
#for word in range(4)
    runs_put_bits(runs_row(column) + k + {{ 4 * word }}u, own.bytes[{{ word }}]);
#endfor
    factors_put(factors_row(column) + k / 2u, own.scale);
    factors_put(factors_row(column) + k / 2u + 4u, own.sum);
}
#endif

#if run_factors
// An earlier kernel has done the work.
fn input_run(column: u32, k: u32, squares: ptr<function, f32>) -> Run {
    let pair = block_factors(column, k);
    let own = select(pair.xy, pair.zw, (k & 16u) != 0u);
    return Run(x_vector(column + k), own.x, own.y);
}
#else
fn input_run(column: u32, k: u32, squares: ptr<function, f32>) -> Run {
    let a = input_eight(column, k, squares);
    let b = input_eight(column, k + 8u, squares);
    var peak = max(largest_magnitude(a), largest_magnitude(b));
#if whole_blocks
    // The run shares its scale with the other run of its block of 32.
    var unused = 0.0;
    let c = input_eight(column, k ^ 16u, &unused);
    let d = input_eight(column, (k ^ 16u) + 8u, &unused);
    peak = max(peak, max(largest_magnitude(c), largest_magnitude(d)));
#endif
    return quantized_run(a, b, peak);
}
#endif

fn dot_run(bytes: vec4u, x: Run) -> f32 {
    return x.scale * f32(dot_bytes(bytes, x.bytes));
}

fn scaled_run(x: Run, factor: f32) -> Run {
    return Run(x.bytes, x.scale * factor, x.sum * factor);
}
#else
struct Run { a: Eight, b: Eight, sum: f32 }

fn input_run(column: u32, k: u32, squares: ptr<function, f32>) -> Run {
    let a = input_eight(column, k, squares);
    let b = input_eight(column, k + 8u, squares);
    return Run(a, b, total(a[0] + a[1] + b[0] + b[1]));
}

fn dot_run(bytes: vec4u, x: Run) -> f32 {
    return dot(offset_bytes(bytes.x), x.a[0]) + dot(offset_bytes(bytes.y), x.a[1])
        + dot(offset_bytes(bytes.z), x.b[0]) + dot(offset_bytes(bytes.w), x.b[1]) - BYTE_OFFSET * x.sum;
}

fn scaled_run(x: Run, factor: f32) -> Run {
    return Run(x.a * factor, x.b * factor, x.sum * factor);
}
#endif
