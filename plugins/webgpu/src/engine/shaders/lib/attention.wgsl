// Masking, soft capping and softmax normalization, shared by the attention kernels.
#include "lib/functions.wgsl"

#if kv_rows
// The mask value for a key whose KV cache row is given by an index. A negative index masks the key, and an index past
// the end gives NaN.
fn mask_for_row(mask: f32, row: u32) -> f32 {
    if bitcast<i32>(row) < 0 || is_masked(vec4u(bitcast<u32>(mask))).x { return LOWEST; }
    return select(nan(), mask, check_index(widened(row), p.k_n1, FLASH_ATTN_EXT));
}
#endif

fn capped(products: vec4f, cap: f32) -> vec4f {
    if cap == 0.0 { return products; }
    return cap * safe_tanh(products / cap);
}

// The softmax normalizer, including the attention sink: the factor for V rows weighted by `exp(logit - peak)`. It is
// zero if every key is masked.
fn normalizer(peak: f32, sum: f32, head: u32) -> f32 {
    var all = sum;
#if sinks
    let sink = vec4f(sinks_get(p.sinks_at + head * 4u) - peak);
    all += keep_nan(sink, exp(min(sink, vec4f(80.0)))).x;
#endif
    return keep_nan(vec4f(all), vec4f(select(1.0 / all, 0.0, sum == 0.0))).x;
}

// When the KV cache is split, each split writes a partial result: its unnormalized values, followed by its maximum
// logit and its sum of weights at these byte offsets.
const PEAK_AT = {{ 4 * (part_len - 8) }}u;
const SUM_AT = PEAK_AT + 4u;
const PART_BYTES = {{ 4 * part_len }}u;
