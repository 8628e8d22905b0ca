// Flash attention on cooperative matrices. Each subgroup handles 16 query rows, 32 keys at a time. The rows of a
// workgroup are queries and heads that share a KV head, and the `family` parameter is the GQA group size.
//
// A cooperative matrix's elements cannot be accessed directly, so the logits pass through workgroup memory, where two
// threads share each row. Rescaling the accumulators needs the same round trip, so it happens only when the running
// maximum (`peak`) has grown by more than HEADROOM.
//
// A step has two phases, so that the matrix units have work in both. The first computes a tile's softmax weights, while
// it multiplies the previous tile's by V. The second multiplies the queries by the next tile's K. For the product with V,
// a pair of subgroups shares its 32 rows and takes alternate blocks of columns, which loads fewer blocks.
#include "lib/attention.wgsl"
#include "lib/f16_range.wgsl"
#include "lib/dequantize.wgsl"
#include "lib/key_tiles.wgsl"
#include "lib/mask.wgsl"
#from "lib/cooperative.wgsl" import halves, block
#set key_blocks = (key_width + 15) // 16
#set value_pairs = (value_width + 31) // 32
#set rows = threads // 2

// The unnormalized softmax weights stay below e^8, which fits in F16.
const HEADROOM = 8.0;
// Quantized values can reach 127 times the largest F16, so quantized K and V are scaled by this to fit.
const SHRINK = 1.0 / 128.0;
// Row strides, in vectors. They are odd to avoid bank conflicts.
const LOGITS_PITCH = 9u;
const WEIGHTS_PITCH = 5u;

var<workgroup> logits: array<vec4f, {{ rows }} * LOGITS_PITCH>;
{{ halves("weights", rows * 5) }}
// The last tile, plus one, for which some row must rescale its accumulators. It is an array to keep the others aligned.
var<workgroup> rescaled_tile: array<atomic<u32>, 4>;

// A key's row in the KV cache.
fn cache_row(key: u32, sequence: u32) -> u32 {
    return {{ "kv_rows_word(kv_rows_element(vec4u(key, sequence, 0u, 0u)))" if kv_rows else "key" }};
}

#for t, width, blocks in [(k, key_width, key_blocks), (v, value_width, 2 * value_pairs)]
#include "lib/cache_tile.wgsl"
#endfor

#macro cache_tile(name, cursor)
{{- name }}_start, 32u * {{ cursor }}.tile, place.z, lane{{ "" -}}
#endmacro

#macro multiply_keys()
        {{ "if has_rows " if few_rows }}{
#for h in range(2)
            var products{{ h }} = coop_mat16x16<f32, C>();
#endfor
#for b in range(key_blocks)
#for h in range(2)
            products{{ h }} = coopMultiplyAdd(query{{ b }}, {{ block("coopLoad", "B", "k_tile", 16 * h ~ "u * K_PITCH + " ~ 2 * b, "K_PITCH") }}, products{{ h }});
#endfor
#endfor
            put_logits(products0, subgroup * 16u * LOGITS_PITCH);
            put_logits(products1, subgroup * 16u * LOGITS_PITCH + 4u);
        }
#endmacro

#macro multiply_values()
        {{ "if first_row + pair_row < all_rows " if few_rows }}{
#for h in range(2)
#for b in range(value_pairs)
            let values{{ h }}_{{ b }} = {{ block("coopLoadT", "B", "v_tile", 16 * h ~ "u * V_PITCH + subgroup % 2u * 2u + " ~ 4 * b, "V_PITCH") }};
#for r in range(2)
            result{{ r }}_{{ b }} = coopMultiplyAdd(weighed{{ r }}_{{ h }}, values{{ h }}_{{ b }}, result{{ r }}_{{ b }});
#endfor
#endfor
#endfor
        }
#endmacro

{# Stores 32 columns of the accumulators in `logits`. #}
#macro put_results(b)
#for r in range(2)
            put_logits(result{{ r }}_{{ b }}, results_at + {{ 16 * r }}u * LOGITS_PITCH);
#endfor
            workgroupBarrier();
#endmacro

fn run(group: u32, lane: u32) {
    // With a causal mask the last queries have the most work, so their workgroups start first.
    let all_rows = p.q_n1 * p.family;
    let split = group % p.splits;
    let place = row_index((p.groups - 1u - group) / p.splits, vec4u(1u, p.q_n2 / p.family, ceil_div(all_rows, {{ rows }}u), 1u));
    let first_row = place.y * {{ rows }}u;
    let own = subgroup * 16u + subgroup_lane / 2u;
    let side = subgroup_lane % 2u;
    let has_rows = first_row + subgroup * 16u < all_rows;
    let query = min(first_row + own, all_rows - 1u) / p.family;
    let head = place.x * p.family + min(first_row + own, all_rows - 1u) % p.family;
    let cache = {{ "0u" if kv_rows else "place.z" }};
    let k_start = k_row(vec3u(0u, place.x * p.family / (p.q_n2 / p.k_n2), cache));
    let v_start = v_row(vec3u(0u, place.x * p.family / (p.q_n2 / p.v_n2), cache));
    let mask_index = {{ "vec2u(place.x * p.family, place.z) % mask_shape().zw" if mask else "vec2u()" }};
    let end = ceil_div(min((split + 1u) * p.split_len, p.keys), 32u);
    let tiles = Tiles(split * p.split_len / 32u, end, vec3u(place.y, mask_index));

    let q_start = q_row(vec3u(query, head, place.z));
    var q_peak = 0.0;
#for b in range(key_blocks)
    var q_part{{ b }} = Eight();
    if {{ 16 * b }}u + side * 8u < {{ key_width }}u { q_part{{ b }} = q_eight(q_start, {{ 16 * b }}u + side * 8u); }
#endfor
    if lane == 0u { atomicStore(&rescaled_tile[0], 0u); }
#if mask
    let mask_plane = mask_row(vec3u(0u, mask_index));
    let slope = alibi_slope(p.max_bias, head, p.q_n2);
#endif
    var current = first_tile(tiles);
    var next = next_tile(current, tiles);
    var fetched_k = fetch_k({{ cache_tile("k", "current") }});
    var fetched_v = fetch_v({{ cache_tile("v", "current") }});

#for b in range(key_blocks)
    q_peak = max(q_peak, largest_magnitude(q_part{{ b }}));
#endfor
    let q_scale = f16_scale(max(q_peak, subgroupShuffleXor(q_peak, 1u)));
    let logit_scale = p.scale * q_scale{{ " / SHRINK" if k.quantized else "" }};
    // The queries pass through `weights`, two blocks at a time.
#for pair in range(key_blocks) | batch(2)
#for b in pair
    put_weights(own * WEIGHTS_PITCH + {{ 2 * loop.index0 }}u + side, pack_halves(q_part{{ b }} * (1.0 / q_scale)));
#endfor
    workgroupBarrier();
#for b in pair
    let query{{ b }} = {{ block("coopLoadT", "A", "weights", "subgroup * 16u * WEIGHTS_PITCH + " ~ 2 * loop.index0, "WEIGHTS_PITCH") }};
#endfor
    workgroupBarrier();
#endfor
    let pair_row = subgroup / 2u * 32u;
    let results_at = pair_row * LOGITS_PITCH + subgroup % 2u * 4u;
#for r in range(2)
#for b in range(value_pairs)
    var result{{ r }}_{{ b }} = coop_mat16x16<f32, C>();
#endfor
#for h in range(2)
    var weighed{{ r }}_{{ h }} = coop_mat16x16<f16, A>();
#endfor
#endfor
    var peak = MASKED;
    var sum = 0.0;

    // The first step has no previous tile, and multiplies zeros by zeros.
    for (var i = lane; i < 32u * V_PITCH; i += THREADS) { put_v_tile(i, vec4u()); }
    stage_k(fetched_k, {{ cache_tile("k", "current") }});
    fetched_k = fetch_k({{ cache_tile("k", "next") }});
    workgroupBarrier();
{{ multiply_keys() }}
    while current.tile < tiles.end {
        let after_next = next_tile(next, tiles);
        let first_key = 32u * current.tile;
        workgroupBarrier();
#for i in range(4)
        var own{{ i }} = logits[own * LOGITS_PITCH + side * 4u + {{ i }}u] * logit_scale;
#endfor
#for i in range(4 if has_soft_cap else 0)
        own{{ i }} = capped(own{{ i }}, p.soft_cap);
#endfor
        if {{ "true" if kv_rows else "current.has_mask || first_key + 32u > p.keys" }} {
            let first = first_key + side * 16u;
#for h in range(2)
            var masks{{ h }} = Eight();
#if mask
            if first + {{ 8 * h }}u < p.keys { masks{{ h }} = mask_logits(mask_plane + query * p.mask_s1, first + {{ 8 * h }}u, slope); }
#endif
#endfor
#for i in range(4)
            let keys{{ i }} = first + {{ 4 * i }}u + vec4u(0u, 1u, 2u, 3u);
            var added{{ i }} = select(masks{{ i // 2 }}[{{ i % 2 }}], vec4f(LOWEST), keys{{ i }} >= vec4u(p.keys));
#if kv_rows
            added{{ i }} = vec4f({% for e in "xyzw" %}mask_for_row(added{{ i }}.{{ e }}, cache_row(min(keys{{ i }}.{{ e }}, p.keys - 1u), place.z)), {% endfor %});
#endif
            own{{ i }} = select(added{{ i }}, own{{ i }} + added{{ i }}, is_visible(added{{ i }}));
#endfor
        }
        var top = largest(max(max(own0, own1), max(own2, own3)));
        top = max(top, subgroupShuffleXor(top, 1u));
        let has_grown = has_rows & (top > peak + HEADROOM);
        // Before a row's first unmasked key its accumulators are zero and need no rescaling.
        let must_rescale = has_grown & (peak > MASKED);
        let fade = select(1.0, exp(min(peak - top, 0.0)), must_rescale);
        peak = select(peak, top, has_grown);
{{ multiply_values() }}
#for i in range(4)
        own{{ i }} = exp(own{{ i }} - peak);
#endfor
        sum = sum * fade + total(own0 + own1 + own2 + own3);
        put_weights(own * WEIGHTS_PITCH + side * 2u, pack_halves(Eight(own0, own1)));
        put_weights(own * WEIGHTS_PITCH + side * 2u + 1u, pack_halves(Eight(own2, own3)));
        stage_k(fetched_k, {{ cache_tile("k", "next") }});
        if must_rescale { atomicStore(&rescaled_tile[0], current.tile + 1u); }
        workgroupBarrier();

        if atomicLoad(&rescaled_tile[0]) == current.tile + 1u {
#for b in range(value_pairs)
{{ put_results(b) }}
            for (var i = 0u; i < 4u; i++) { logits[own * LOGITS_PITCH + side * 4u + i] *= fade; }
            workgroupBarrier();
#for r in range(2)
            result{{ r }}_{{ b }} = coopLoadT<coop_mat16x16<f32, C>>(&logits[results_at + {{ 16 * r }}u * LOGITS_PITCH], LOGITS_PITCH);
#endfor
            workgroupBarrier();
#endfor
        }
        stage_v(fetched_v, {{ cache_tile("v", "current") }});
        fetched_k = fetch_k({{ cache_tile("k", "after_next") }});
        fetched_v = fetch_v({{ cache_tile("v", "next") }});
{{ multiply_keys() }}
#for r in range(2)
#for h in range(2)
        weighed{{ r }}_{{ h }} = {{ block("coopLoadT", "A", "weights", "(pair_row + " ~ 16 * r ~ "u) * WEIGHTS_PITCH + " ~ 2 * h, "WEIGHTS_PITCH") }};
#endfor
#endfor
        current = next;
        next = after_next;
    }
    workgroupBarrier();
{{ multiply_values() }}

    sum += subgroupShuffleXor(sum, 1u);
    let scale = select(1.0, normalizer(peak, sum, head), p.splits == 1u){{ " / SHRINK" if v.quantized else "" }};
    let to = out_row(vec3u(head, query, place.z)) + split * PART_BYTES;
#for b in range(value_pairs)
{{ put_results(b) }}
#for h in range(2)
    if first_row + own < all_rows && {{ 32 * b + 16 * h }}u + side * 8u < {{ value_width }}u {
        let at = own * LOGITS_PITCH + {{ 4 * h }}u + side * 2u;
        out_put_eight(to, {{ 32 * b + 16 * h }}u + side * 8u, Eight(logits[at], logits[at + 1u]) * scale);
    }
#endfor
    {{ "workgroupBarrier();" if not loop.last }}
#endfor
    if p.splits > 1u && first_row + own < all_rows && side == 0u {
        out_put_eight(to, PEAK_AT / 4u, Eight(vec4f(peak, sum, 0.0, 0.0), vec4f()));
    }
}

fn put_logits(block: coop_mat16x16<f32, C>, at: u32) {
    // Works around naga, which evaluates the arguments of a cooperative store too late unless they are bound to names.
    let to = &logits[at];
    coopStoreT(block, to, LOGITS_PITCH);
}
