// Linear attention with the gated delta rule. Each thread keeps one row of a head's state in registers across all
// tokens.
#set chunks = (width + 7) // 8

fn run(group: u32, lane: u32) {
    let number = group * THREADS + lane;
    let place = row_index(number, vec4u(1u, {{ width }}u, p.v_n1, 1u));
    if place.z >= p.v_n3 { return; }
    let rows = {{ width }}u * p.v_n1 * p.v_n3;
#for c in range(chunks)
    var state{{ c }} = start_eight(start_row(vec3u(number, 0u, 0u)), {{ 8 * c }}u);
#endfor
    for (var token = 0u; token < p.v_n2; token++) {
        let i = vec3u(place.y, token, place.z);
        let query = q_row(vec3u(i.x % p.q_n1, token, i.z / (p.v_n3 / p.q_n3)));
        let key = k_row(vec3u(i.x % p.k_n1, token, i.z / (p.v_n3 / p.k_n3)));
#if not wide_gate
        let decay = exp(gate_get(gate_row(i)));
#endif
        var recalled = 0.0;
#for c in range(chunks)
#if wide_gate
        let gates{{ c }} = gate_eight(gate_row(i), {{ 8 * c }}u);
        state{{ c }} = Eight(state{{ c }}[0] * exp(gates{{ c }}[0]), state{{ c }}[1] * exp(gates{{ c }}[1]));
#else
        state{{ c }} *= decay;
#endif
        recalled += dot_eight(state{{ c }}, k_eight(key, {{ 8 * c }}u));
#endfor
        let change = beta_get(beta_row(i)) * (v_get(v_element(vec4u(place.x, i))) - recalled);
        var result = 0.0;
#for c in range(chunks)
        state{{ c }} += k_eight(key, {{ 8 * c }}u) * change;
        result += dot_eight(state{{ c }}, q_eight(query, {{ 8 * c }}u));
#endfor
        out_put(out_element(vec4u(place.x, i)), result * inverseSqrt({{ width }}.0));

        let tokens_left = p.v_n2 - 1u - token;
        if tokens_left < p.snapshots {
            let to = states_row(vec3u(tokens_left * rows + number, 0u, 0u));
#for c in range(chunks)
            states_put_eight(to, {{ 8 * c }}u, state{{ c }});
#endfor
        }
    }
}
