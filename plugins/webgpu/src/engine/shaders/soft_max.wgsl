// Softmax with an optional mask, ALiBi and attention sinks. Each workgroup handles one row.
alias Reduced = f32;
#include "lib/reduce.wgsl"
#include "lib/functions.wgsl"

fn logit(rows: vec2u, k: u32, slope: f32) -> f32 {
    let value = a_logit(rows.x + k * p.a_s0, p.scale);
#if mask
    let terms = vec4f(value, mask_logit(rows.y + k * p.mask_s0, slope), 0.0, 0.0);
    // The sum of two terms that are masked out would overflow.
    let masked = is_masked(bitcast<vec4u>(terms));
    return select(terms.x + terms.y, LOWEST, masked.x && masked.y);
#else
    return value;
#endif
}

fn run(group: u32, lane: u32) {
    let i = row_index(group, a_shape());
    let rows = vec2u(a_row(i), {{ "mask_row(i % mask_shape().yzw)" if mask else "0u" }});
    let slope = alibi_slope(p.max_bias, i.y, p.a_n2);
    let sink = {{ "sinks_logit(p.sinks_at + i.y * 4u, 1.0)" if sinks else "LOWEST" }};
    var peak = max(sink, MASKED);
    for (var k = lane; k < p.a_n0; k += THREADS) { peak = max(peak, logit(rows, k, slope)); }
    peak = max_all(peak, lane);
    var sum = 0.0;
    for (var k = lane; k < p.a_n0; k += THREADS) { sum += exp(logit(rows, k, slope) - peak); }
    let scale = reciprocal_or_zero(sum_all(sum, lane) + exp(sink - peak));
    for (var k = lane; k < p.a_n0; k += THREADS) {
        out_put(out_row(i) + k * p.out_s0, exp(logit(rows, k, slope) - peak) * scale);
    }
}
