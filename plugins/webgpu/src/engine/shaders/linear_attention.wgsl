// RWKV 6, RWKV 7 and gated linear attention. Each thread keeps the part of a head's state that belongs to one element
// of the value in registers, across all tokens. `out` is the whole result: the outputs, and then the final states.
#set chunks = (width + 7) // 8

fn product(a: Eight, b: Eight) -> Eight {
    return Eight(a[0] * b[0], a[1] * b[1]);
}

fn run(group: u32, lane: u32) {
    // The element of the value, the head and the sequence.
    let place = row_index(group * THREADS + lane, start_shape());
    if place.z >= p.start_n3 { return; }
#for c in range(chunks)
    var state{{ c }} = start_eight(start_row(place), {{ 8 * c }}u);
#endfor
    let tokens = p.v_n2 / p.start_n3;
    for (var token = place.z * tokens; token < (place.z + 1u) * tokens; token++) {
        let i = vec3u(place.y, token, 0u);
        let value = v_get(v_element(vec4u(place.x, i)));
#if rule == "rwkv7"
        var recalled = 0.0;
#for c in range(chunks)
        recalled += dot_eight(state{{ c }}, a_eight(a_row(i), {{ 8 * c }}u));
#endfor
#endif
        var result = 0.0;
#for c in range(chunks)
        {
            let query = q_eight(q_row(i), {{ 8 * c }}u);
            let added = k_eight(k_row(i), {{ 8 * c }}u) * value;
#if rule == "rwkv6"
            result += dot_eight(query, state{{ c }} + product(added, bonus_eight(bonus_row(vec3u(i.x, 0u, 0u)), {{ 8 * c }}u)));
#endif
            state{{ c }} = product(state{{ c }}, decay_eight(decay_row(i), {{ 8 * c }}u)) + added;
#if rule == "rwkv7"
            state{{ c }} += b_eight(b_row(i), {{ 8 * c }}u) * recalled;
#endif
#if rule != "rwkv6"
            result += dot_eight(query, state{{ c }});
#endif
        }
#endfor
        out_put(p.out_at + ((token * p.v_n1 + place.y) * {{ width }}u + place.x) * 4u, result * p.scale);
    }
    // The final states have the layout of the initial ones.
    let to = p.out_at + {{ 4 * width }}u * p.v_n1 * p.v_n2 + start_row(place) - p.start_at;
#for e in range(width)
    out_put(to + {{ e }}u * p.start_s0, state{{ e // 8 }}[{{ e // 4 % 2 }}][{{ e % 4 }}]);
#endfor
}
