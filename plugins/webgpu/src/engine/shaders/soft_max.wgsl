// Softmax with an optional mask, ALiBi and attention sinks. Each workgroup handles one row.
alias Reduced = f32;
#include "lib/reduce.wgsl"
#include "lib/functions.wgsl"

fn logit(rows: vec2u, k: u32, slope: f32) -> f32 {
    var value = a_get(rows.x + k * p.a_s0) * p.scale;
#if mask
    value += slope * mask_get(rows.y + k * p.mask_s0);
#endif
    return value;
}

fn run(group: u32, lane: u32) {
    let i = row_index(group, a_shape());
    let rows = vec2u(a_row(i), {{ "mask_row(i % mask_shape().yzw)" if mask else "0u" }});
    let slope = alibi_slope(p.max_bias, i.y, p.a_n2);
    let sink = {{ "sinks_get(p.sinks_at + i.y * 4u)" if sinks else "LOWEST" }};
    var peak = sink;
    for (var k = lane; k < p.a_n0; k += THREADS) { peak = max(peak, logit(rows, k, slope)); }
    peak = max_all(peak, lane);
    var sum = 0.0;
    for (var k = lane; k < p.a_n0; k += THREADS) { sum += exp(logit(rows, k, slope) - peak); }
    let scale = 1.0 / (sum_all(sum, lane) + exp(sink - peak));
    for (var k = lane; k < p.a_n0; k += THREADS) {
        out_put(out_row(i) + k * p.out_s0, exp(logit(rows, k, slope) - peak) * scale);
    }
}
