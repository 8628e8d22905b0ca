// Flash attention on cooperative matrices. Each of four subgroups handles 16 queries of one head, 32 keys at a time.
//
// A cooperative matrix's elements cannot be accessed directly, so the logits pass through workgroup memory, where two
// threads share each query. Rescaling the accumulators needs the same round trip, so it happens only when the running
// maximum (`peak`) has grown by more than HEADROOM.
#include "lib/attention.wgsl"
#include "lib/f16_range.wgsl"
#from "lib/cooperative.wgsl" import halves, block
#set key_blocks = (key_width + 15) // 16
#set value_blocks = (value_width + 15) // 16
#set pitch = 2 * ([key_blocks, value_blocks] | max) + 1

// The unnormalized softmax weights stay below e^8, which fits in F16.
const HEADROOM = 8.0;
// Quantized values can reach 127 times the largest F16, so quantized K and V are scaled by this to fit.
const SHRINK = 1.0 / 128.0;
// The row stride of `staged`, in vectors. It is odd to avoid bank conflicts.
const PITCH = {{ pitch }}u;
const LOGITS_PITCH = 36u;
const WEIGHTS_PITCH = 5u;

// Holds the Q, K and V tiles in turn.
{{ halves("staged", 32 * pitch) }}
var<workgroup> logits: array<f32, 64 * LOGITS_PITCH>;
{{ halves("weights", 64 * 5) }}
var<workgroup> votes: array<u32, 4>;

// Whether `yes` is true in any thread of the workgroup.
fn vote(yes: bool) -> bool {
    let own = subgroupAny(yes);
    if subgroup_lane == 0u { votes[subgroup] = u32(own); }
    let all = workgroupUniformLoad(&votes);
    return (all[0] | all[1] | all[2] | all[3]) != 0u;
}

// Which logits are not masked. Masked logits are exactly LOWEST, and comparing bits makes NaN count as unmasked.
fn is_visible(logits: vec4f) -> vec4<bool> {
    return bitcast<vec4u>(logits) != bitcast<vec4u>(vec4f(LOWEST));
}

#if mask
// Eight mask values from key `k` on, times the ALiBi slope. Those past the end of the row are zero.
fn mask_logits(row: u32, k: u32, slope: f32) -> Eight {
#if mask.type == "F16" and mask.aligned
    let v = mask_vector(row + k * 2u);
    return Eight(
        vec4f(mask_two_logits(v.x, slope), mask_two_logits(v.y, slope)),
        vec4f(mask_two_logits(v.z, slope), mask_two_logits(v.w, slope)),
    );
#else
    var v: Eight;
#for i in range(8)
    if k + {{ i }}u < p.keys { v[{{ i // 4 }}][{{ i % 4 }}] = mask_logit(row + (k + {{ i }}u) * p.mask_s0, slope); }
#endfor
    return v;
#endif
}
#endif

// A key's row in the KV cache, or 0xffffffff for a key past the end.
fn cache_row(key: u32, sequence: u32) -> u32 {
    if key >= p.keys { return 0xffffffffu; }
    return {{ "kv_rows_word(kv_rows_element(vec4u(key, sequence, 0u, 0u)))" if kv_rows else "key" }};
}

#macro fetch(name, blocks)
#for pass in range((blocks + 1) // 2)
        var {{ name }}_part{{ pass }} = vec4u();
        {
            let i = lane + {{ pass * 128 }}u;
            let row = cache_row(start + i / {{ 2 * blocks }}u, place.z);
            let k = i % {{ 2 * blocks }}u * 8u;
            if i < {{ 64 * blocks }}u && row < p.k_n1 && k < p.{{ name }}_n0 {
                let at = {{ name }}_start + row * p.{{ name }}_s1;
#if tensors[name].quantized
                {{ name }}_part{{ pass }} = pack_halves({{ name }}_scaled_eight(at, k, SHRINK));
#else
                {{ name }}_part{{ pass }} = {{ name }}_halves(at, k);
#endif
            }
        }
#endfor
#endmacro

#macro stage(name, blocks)
#for pass in range((blocks + 1) // 2)
        if lane + {{ pass * 128 }}u < {{ 64 * blocks }}u {
            let i = lane + {{ pass * 128 }}u;
            put_staged(i / {{ 2 * blocks }}u * PITCH + i % {{ 2 * blocks }}u, {{ name }}_part{{ pass }});
        }
#endfor
#endmacro

fn run(group: u32, lane: u32) {
    // With a causal mask the last queries have the most work, so their workgroups start first.
    let split = group % p.splits;
    let place = row_index((p.groups - 1u - group) / p.splits, vec4u(1u, p.q_n2, ceil_div(p.q_n1, 64u), 1u));
    let head = place.x;
    let cache = {{ "0u" if kv_rows else "place.z" }};
    let k_start = k_row(vec3u(0u, head / (p.q_n2 / p.k_n2), cache));
    let v_start = v_row(vec3u(0u, head / (p.q_n2 / p.v_n2), cache));
    let slope = alibi_slope(p.max_bias, head, p.q_n2);
    let own = subgroup * 16u + subgroup_lane / 2u;
    let side = subgroup_lane % 2u;
    let query = place.y * 64u + own;
    let block = subgroup * 16u * LOGITS_PITCH;
#if mask
    let mask_start = mask_row(vec3u(min(query, p.q_n1 - 1u), vec2u(head, place.z) % mask_shape().zw));
#endif

    let q_start = q_row(vec3u(min(query, p.q_n1 - 1u), head, place.z));
    var q_peak = 0.0;
#for b in range(key_blocks)
    var query{{ b }}: coop_mat16x16<f16, A>;
    var q_part{{ b }}: Eight;
    if {{ 16 * b }}u + side * 8u < {{ key_width }}u { q_part{{ b }} = q_eight(q_start, {{ 16 * b }}u + side * 8u); }
    q_peak = max(q_peak, largest_magnitude(q_part{{ b }}));
#endfor
    let q_scale = f16_scale(max(q_peak, subgroupShuffleXor(q_peak, 1u)));
    let logit_scale = p.scale * q_scale{{ " / SHRINK" if k.quantized else "" }};
    for (var turn = 0u; turn < 2u; turn++) {
        if subgroup / 2u == turn {
#for b in range(key_blocks)
            put_staged(own % 32u * PITCH + {{ 2 * b }}u + side, pack_halves(q_part{{ b }} * (1.0 / q_scale)));
#endfor
        }
        workgroupBarrier();
        if subgroup / 2u == turn {
#for b in range(key_blocks)
            query{{ b }} = {{ block("coopLoadT", "A", "staged", "subgroup % 2u * 16u * PITCH + " ~ (2 * b), "PITCH") }};
#endfor
        }
        workgroupBarrier();
    }
#for b in range(value_blocks)
    var result{{ b }}: coop_mat16x16<f32, C>;
#endfor
    var peak = MASKED;
    var sum = 0.0;

    for (var start = split * p.split_len; start < min((split + 1u) * p.split_len, p.keys); start += 32u) {
        // Initialize this thread's sixteen logits with their mask values.
        let first = start + side * 16u;
#for h in range(2)
        var masks{{ h }}: Eight;
#if mask
        if first + {{ 8 * h }}u < p.keys { masks{{ h }} = mask_logits(mask_start, first + {{ 8 * h }}u, slope); }
#endif
#endfor
#for i in range(4)
        let keys{{ i }} = first + {{ 4 * i }}u + vec4u(0u, 1u, 2u, 3u);
        var own{{ i }} = masks{{ i // 2 }}[{{ i % 2 }}];
#if kv_rows
        own{{ i }} = vec4f({% for e in "xyzw" %}mask_for_row(own{{ i }}.{{ e }}, cache_row(keys{{ i }}.{{ e }}, place.z)), {% endfor %});
#else
        own{{ i }} = select(own{{ i }}, vec4f(LOWEST), keys{{ i }} >= vec4u(p.keys));
#endif
#endfor
        if !vote(any(is_visible(own0) | is_visible(own1) | is_visible(own2) | is_visible(own3))) { continue; }

{{ fetch("k", key_blocks) }}
{{ fetch("v", value_blocks) }}
{{ stage("k", key_blocks) }}
        workgroupBarrier();
#for h in range(2)
        {
            var products = coop_mat16x16<f32, C>();
#for b in range(key_blocks)
            products = coopMultiplyAdd(query{{ b }}, {{ block("coopLoad", "B", "staged", 16 * h * pitch + 2 * b, "PITCH") }}, products);
#endfor
            put_logits(products, block + {{ 16 * h }}u);
        }
#endfor
        workgroupBarrier();
{{ stage("v", value_blocks) }}

#for i in range(4)
        {
            let at = own * LOGITS_PITCH + side * 16u + {{ 4 * i }}u;
            let products = vec4f(logits[at], logits[at + 1u], logits[at + 2u], logits[at + 3u]);
            own{{ i }} = select(own{{ i }}, own{{ i }} + capped(products * logit_scale, p.soft_cap), is_visible(own{{ i }}));
        }
#endfor
        var top = largest(max(max(own0, own1), max(own2, own3)));
        top = max(top, subgroupShuffleXor(top, 1u));
        var fade = 1.0;
        if top > peak + HEADROOM {
            // Before a query's first unmasked key its accumulators are zero and need no rescaling.
            if peak > MASKED { fade = exp(peak - top); }
            peak = top;
        }
#for i in range(4)
        own{{ i }} = exp(own{{ i }} - peak);
#endfor
        sum = sum * fade + total(own0 + own1 + own2 + own3);
        put_weights(own * WEIGHTS_PITCH + side * 2u, pack_halves(Eight(own0, own1)));
        put_weights(own * WEIGHTS_PITCH + side * 2u + 1u, pack_halves(Eight(own2, own3)));
        if vote(fade != 1.0) {
#for b in range(value_blocks)
            put_logits(result{{ b }}, block);
            rescale(own * LOGITS_PITCH + side * 8u, fade);
            result{{ b }} = coopLoadT<coop_mat16x16<f32, C>>(&logits[block], LOGITS_PITCH);
            workgroupBarrier();
#endfor
        }
#for h in range(2)
        {
            let weighed = {{ block("coopLoadT", "A", "weights", "subgroup * 16u * WEIGHTS_PITCH + " ~ (2 * h), "WEIGHTS_PITCH") }};
#for b in range(value_blocks)
            result{{ b }} = coopMultiplyAdd(weighed, {{ block("coopLoadT", "B", "staged", 16 * h * pitch + 2 * b, "PITCH") }}, result{{ b }});
#endfor
        }
#endfor
    }

    sum += subgroupShuffleXor(sum, 1u);
    let scale = select(1.0, normalizer(peak, sum, head), p.splits == 1u){{ " / SHRINK" if v.quantized else "" }};
    let to = out_row(vec3u(head, query, place.z)) + split * PART_BYTES;
#for b in range(value_blocks)
    workgroupBarrier();
    put_logits(result{{ b }}, block);
    workgroupBarrier();
    if query < p.q_n1 && {{ 16 * b }}u + side * 8u < {{ value_width }}u {
        out_put_eight(to, {{ 16 * b }}u + side * 8u, logits_eight(own * LOGITS_PITCH + side * 8u) * scale);
    }
#endfor
    if p.splits > 1u && query < p.q_n1 && side == 0u {
        out_put_eight(to, PEAK_AT / 4u, Eight(vec4f(peak, sum, 0.0, 0.0), vec4f()));
    }
}

fn put_logits(block: coop_mat16x16<f32, C>, at: u32) {
    // Works around naga, which evaluates the arguments of a cooperative store too late unless they are bound to names.
    let to = &logits[at];
    coopStoreT(block, to, LOGITS_PITCH);
}

fn logits_eight(at: u32) -> Eight {
    return Eight({% for i in range(8) %}logits[at + {{ i }}u], {% endfor %});
}

fn rescale(at: u32, fade: f32) {
    workgroupBarrier();
    for (var i = 0u; i < 8u; i++) { logits[at + i] *= fade; }
    workgroupBarrier();
}
