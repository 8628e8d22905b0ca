// Routes one token of an MoE layer in each workgroup: an optional softmax of the experts' scores, their descending order
// in `order`, and the best scores in `out`, optionally divided by their clamped sum. The softmax, the undivided scores
// and their sum are stored too, to `all_scores`, `best_scores` and `sums`, if later nodes do not overwrite them.
alias Reduced = f32;
#include "lib/reduce.wgsl"
#include "lib/order.wgsl"

var<workgroup> scores: array<f32, {{ most_experts }}>;
var<workgroup> best: array<f32, {{ most_experts }}>;

fn entry(expert: u32) -> vec2u {
    return vec2u(~ordered(bitcast<u32>(scores[expert])), expert);
}

fn run(token: u32, lane: u32) {
    let i = vec3u(token, 0u, 0u);
#if soft_max
    var peak = MASKED;
    for (var k = lane; k < p.a_n0; k += THREADS) {
        scores[k] = a_logit(a_element(vec4u(k, i)), p.scale);
        peak = max(peak, scores[k]);
    }
    peak = max_all(peak, lane);
    var all_experts = 0.0;
    for (var k = lane; k < p.a_n0; k += THREADS) { all_experts += exp(scores[k] - peak); }
    let scale = reciprocal_or_zero(sum_all(all_experts, lane));
    for (var k = lane; k < p.a_n0; k += THREADS) { scores[k] = exp(scores[k] - peak) * scale; }
#else
    for (var k = lane; k < p.a_n0; k += THREADS) { scores[k] = a_get(a_element(vec4u(k, i))); }
#endif
    workgroupBarrier();

    // There are so few experts that counting those ahead of each is faster than sorting.
    for (var expert = lane; expert < p.a_n0; expert += THREADS) {
        let own = entry(expert);
        var rank = 0u;
        for (var other = 0u; other < p.a_n0; other++) { rank += u32(precedes(entry(other), own)); }
        order_put_bits(order_element(vec4u(rank, i)), expert);
        best[rank] = scores[expert];
#if all_scores
        all_scores_put(all_scores_element(vec4u(expert, i)), scores[expert]);
#endif
    }
    workgroupBarrier();

    for (var k = lane; k < p.out_n0; k += THREADS) {
        var weight = best[k];
#if best_scores
        best_scores_put(best_scores_element(vec4u(k, i)), weight);
#endif
#if normalizes
        var sum = 0.0;
        for (var rank = 0u; rank < p.out_n0; rank++) { sum += best[rank]; }
        sum = max(min(sum, p.most), p.least);
        weight /= sum;
#if sums
        if k == 0u { sums_put(sums_row(i), sum); }
#endif
#endif
        out_put(out_element(vec4u(k, i)), weight);
    }
}
