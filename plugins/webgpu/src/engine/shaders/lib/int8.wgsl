// Helpers for activations that are quantized to int8.
fn dot_bytes(a: vec4u, b: vec4u) -> i32 {
    return dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}

#if run_factors
// The scale and the sum of both runs in the block of 32 that contains `k`, as `store_run` stored them.
fn block_factors(column: u32, k: u32) -> vec4f {
    return bitcast<vec4f>(run_factors_vector(p.run_factors_at + (column - p.x_at + k) / 32u * 16u));
}
#endif
