// Mamba's selective scan. A row of the state is spread over `team` threads, each of which keeps eight of its elements in
// registers across all tokens. Their shares of the outputs are added up in workgroup memory, for several tokens at once.
#include "lib/functions.wgsl"

const TOKENS = 8u;
var<workgroup> shares: array<f32, TOKENS * THREADS>;

// A row's column of `x`, its head and its sequence.
fn place_of(row: u32) -> vec3u {
    return row_index(row, vec4u(1u, p.x_n0, p.x_n1, 1u));
}

fn initial_state(place: vec3u, k: u32) -> Eight {
#if ids
    let stored = ids_word(p.ids_at + place.z * p.ids_s0);
    if !check_index(widened(stored), p.start_n3, SSM_SCAN) { return Eight(vec4f(nan()), vec4f(nan())); }
    return start_eight(start_row(vec3u(place.xy, stored)), k);
#else
    return start_eight(start_row(place), k);
#endif
}

fn run(group: u32, lane: u32) {
    let teams = THREADS / p.team;
    let rows = p.x_n0 * p.x_n1 * p.x_n3;
    // Spare threads repeat the last row's work, and store nothing.
    let row = group * teams + lane / p.team;
    let stores = row < min((group + 1u) * teams, rows);
    let place = place_of(min(row, rows - 1u));
    let k = lane % p.team * 8u;
    let rates = a_repeated(a_row(vec3u(place.y, 0u, 0u)), k);
    var state = initial_state(place, k);
    for (var first = 0u; first < p.x_n2; first += TOKENS) {
        let count = min(TOKENS, p.x_n2 - first);
        for (var token = first; token < first + count; token++) {
            let step = softplus(vec4f(dt_get(dt_element(vec4u(place.y, token, place.z, 0u))))).x;
            let input = step * x_get(x_element(vec4u(place.xy, token, place.z)));
            let i = vec3u(place.y / (p.x_n1 / p.b_n1), token, place.z);
            state = Eight(state[0] * exp(step * rates[0]), state[1] * exp(step * rates[1])) + b_eight(b_row(i), k) * input;
            shares[(token - first) * THREADS + lane] = dot_eight(state, c_eight(c_row(i), k));
            let tokens_left = p.x_n2 - 1u - token;
            if stores && tokens_left < p.snapshots {
                states_put_eight(states_row(vec3u(tokens_left * rows + row, 0u, 0u)), k, state);
            }
        }
        workgroupBarrier();
        for (var item = lane; item < count * teams; item += THREADS) {
            let team = item % teams;
            var sum = 0.0;
            for (var member = 0u; member < p.team; member++) {
                sum += shares[item / teams * THREADS + team * p.team + member];
            }
            let to = place_of(group * teams + team);
            if to.z < p.x_n3 { out_put(out_element(vec4u(to.xy, first + item / teams, to.z)), sum); }
        }
        workgroupBarrier();
    }
}
