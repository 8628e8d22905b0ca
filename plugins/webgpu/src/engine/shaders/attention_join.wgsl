// Joins the splits of the context that `attention.wgsl` worked on, for one row in each workgroup.
#include "lib/attention.wgsl"

fn run(group: u32, lane: u32) {
    let i = row_index(group, out_shape());
    let pitch = (p.out_n0 + 2u) * 4u;
    let first = parts_row(i);
    let end = first + p.splits * pitch;
    var peak = MASKED;
    for (var at = first; at < end; at += pitch) { peak = max(peak, parts_get(at + pitch - 8u)); }
    for (var column = lane; column < p.out_n0; column += THREADS) {
        var value = 0.0;
        var sum = 0.0;
        for (var at = first; at < end; at += pitch) {
            let fade = exp(parts_get(at + pitch - 8u) - peak);
            value += fade * parts_get(at + column * 4u);
            sum += fade * parts_get(at + pitch - 4u);
        }
        out_put(out_row(i) + column * 4u, value * normalizer(peak, sum, i.x));
    }
}
