// Sum, mean or argmax: each workgroup reduces `span` consecutive elements to one value.
alias Reduced = f32;
#include "lib/reduce.wgsl"

fn value(group: u32, k: u32) -> f32 {
    return a_get(a_element(element_index(group * p.span + k, a_shape())));
}

fn run(group: u32, lane: u32) {
    let to = out_element(element_index(group, out_shape()));
#if argmax
    var peak = value(group, 0u);
    var place = 0u;
    for (var k = lane; k < p.span; k += THREADS) {
        let candidate = value(group, k);
        if candidate >= peak {
            peak = candidate;
            place = k;
        }
    }
    // Among equal maxima the last index wins. The index is reduced in two 16-bit halves, which F32 holds exactly.
    let wins = peak == max_all(peak, lane);
    let high = u32(max_all(select(0.0, f32(place >> 16u), wins), lane));
    let low = u32(max_all(select(0.0, f32(place & 0xffffu), wins && place >> 16u == high), lane));
    if lane == 0u { out_put_bits(to, (high << 16u) | low); }
#else
    var sum = 0.0;
    for (var k = lane; k < p.span; k += THREADS) { sum += value(group, k); }
    sum = sum_all(sum, lane);
    if lane == 0u { out_put(to, sum * p.scale); }
#endif
}
