// Converts activations to F16, one row per workgroup. Each row is divided by a scale that keeps it within F16's range,
// and the scale is written to `scales`.
alias Reduced = f32;
#include "lib/reduce.wgsl"
#include "lib/f16_range.wgsl"

// Converts this thread's part of a row, and returns that part's largest magnitude. Loads are batched to hide latency.
fn convert(i: vec3u, factor: f32, lane: u32) -> f32 {
    var peak = 0.0;
    for (var k = lane * 8u; k < p.a_n0; k += {{ batch }}u * THREADS * 8u) {
#for b in range(batch)
        let k{{ b }} = k + {{ b }}u * THREADS * 8u;
        let v{{ b }} = a_eight(a_row(i), select(k, k{{ b }}, k{{ b }} < p.a_n0));
#endfor
#for b in range(batch)
        peak = max(peak, largest_magnitude(v{{ b }}));
        if k{{ b }} < p.a_n0 { out_put_eight(out_row(i), k{{ b }}, v{{ b }} * factor); }
#endfor
    }
    return peak;
}

fn run(group: u32, lane: u32) {
    let i = row_index(group, a_shape());
    let scale = f16_scale(max_all(convert(i, 1.0, lane), lane));
    if scale != 1.0 { convert(i, 1.0 / scale, lane); }
    if lane == 0u { scales_put(scales_row(i), scale); }
}
