// Classifies flash attention's mask in tiles of 32 keys by `p.rows` query rows, with one bit for each tile in each of two
// tables. A tile is `visible` unless all of it is masked out, and `masked` unless all of it is zero. A workgroup writes one
// word of both tables, and each of its 128 threads takes eight keys. The `family` parameter is the GQA group size.
#include "lib/mask.wgsl"

var<workgroup> words: array<atomic<u32>, 2>;

// Whether any of eight keys is visible, and whether any has a mask other than zero.
fn classify_eight(row: u32, k: u32) -> vec2<bool> {
#if mask.type == "F16" and mask.aligned
    let v = mask_vector(row + k * 2u);
    return vec2(any(v != vec4u(0xfc00fc00u)), any(v != vec4u()));
#else
    let v = mask_logits(row, k, 1.0);
    return vec2(any(is_visible(v[0]) | is_visible(v[1])), any((bitcast<vec4u>(v[0]) | bitcast<vec4u>(v[1])) != vec4u()));
#endif
}

fn run(group: u32, lane: u32) {
    if lane < 2u { atomicStore(&words[lane], 0u); }
    workgroupBarrier();
    let place = element_index(group, visible_shape());
    let plane = mask_row(vec3u(0u, place.zw));
    let k = (place.x * THREADS + lane) * 8u;
    let end = select(0u, min(ceil_div((place.y + 1u) * p.rows, p.family), p.queries), k < p.keys);
    var found = vec2(false);
    for (var query = place.y * p.rows / p.family; query < end; query += 8u) {
#for q in range(8)
        found |= classify_eight(plane + min(query + {{ q }}u, end - 1u) * p.mask_s1, k);
#endfor
    }
    if found.x { atomicOr(&words[0], 1u << (lane / 4u)); }
    if found.y { atomicOr(&words[1], 1u << (lane / 4u)); }
    workgroupBarrier();
    if lane == 0u {
        visible_put_bits(visible_element(place), atomicLoad(&words[0]));
        masked_put_bits(masked_element(place), atomicLoad(&words[1]));
    }
}
