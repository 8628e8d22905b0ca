// Merges the partial results that the attention kernels computed for each split of the KV cache. Each workgroup handles
// one result row.
#include "lib/attention.wgsl"

fn run(group: u32, lane: u32) {
    let i = row_index(group, out_shape());
    let first = parts_row(i);
    let end = first + p.splits * PART_BYTES;
    var peak = MASKED;
    for (var at = first; at < end; at += PART_BYTES) { peak = max(peak, parts_get(at + PEAK_AT)); }
    for (var column = lane; column < p.out_n0; column += THREADS) {
        var value = 0.0;
        var sum = 0.0;
        for (var at = first; at < end; at += PART_BYTES) {
            let fade = exp(parts_get(at + PEAK_AT) - peak);
            value += fade * parts_get(at + column * 4u);
            sum += fade * parts_get(at + SUM_AT);
        }
        out_put(out_row(i) + column * 4u, value * normalizer(peak, sum, i.x));
    }
}
