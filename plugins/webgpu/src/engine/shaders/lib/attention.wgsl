// What the attention kernels share.
#include "lib/functions.wgsl"

// Any logit below this is masked.
const MASKED = -1.0e37;

fn capped(products: vec4f, cap: f32) -> vec4f {
    if cap == 0.0 { return products; }
    return cap * safe_tanh(products / cap);
}

// The factor that turns values weighted by `exp(logit - peak)` into the result. With no key at all that is zeros.
fn normalizer(peak: f32, sum: f32, head: u32) -> f32 {
    var all = sum;
#if sinks
    all += exp(min(sinks_get(p.sinks_at + head * 4u) - peak, 80.0));
#endif
    return select(1.0 / all, 0.0, sum == 0.0);
}

// With several splits of the context each has a part of a row: its values, not yet normalized, its peak and its sum.
const PEAK_AT = {{ 4 * (part_len - 8) }}u;
const SUM_AT = PEAK_AT + 4u;
const PART_BYTES = {{ 4 * part_len }}u;
