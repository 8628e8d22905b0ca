// The lightning indexer's scores. Each thread keeps one key in registers and scores it for one token. A workgroup's
// threads read the same queries, so each of those loads is a broadcast.
#set chunks = (width + 7) // 8

fn run(group: u32, lane: u32) {
    let place = row_index(group, vec4u(1u, p.out_n1, ceil_div(p.out_n0, THREADS), 1u));
    let i = vec4u(place.y * THREADS + lane, place.x, 0u, place.z);
    if i.x >= p.out_n0 { return; }
    let masking = mask_logit(mask_element(vec4u(i.xyz, i.w % p.mask_n3)), 1.0);
    if is_masked(vec4u(bitcast<u32>(masking))).x {
        out_put_bits(out_element(i), MINUS_INFINITY_BITS);
        return;
    }
#for c in range(chunks)
    let key{{ c }} = k_eight(k_row(i.zxw), {{ 8 * c }}u);
#endfor
    var score = 0.0;
    for (var head = 0u; head < p.q_n1; head++) {
        let query = q_row(vec3u(head, i.yw));
        var product = 0.0;
#for c in range(chunks)
        product += dot_eight(key{{ c }}, q_eight(query, {{ 8 * c }}u));
#endfor
        score += weights_get(weights_element(vec4u(head, i.yzw))) * max(product, 0.0);
    }
    out_put(out_element(i), score + masking);
}
