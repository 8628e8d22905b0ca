// Rotary position embedding. A thread turns one pair, or copies two elements outside the turned part.
#include "lib/functions.wgsl"
#include "lib/rotation.wgsl"

// Which of a token's four positions turns a pair, and the pair's step down the frequencies.
fn section_of(pair: u32) -> vec2u {
#if mode in ["normal", "neox"]
    return vec2u(0u, pair);
#else
    let lengths = vec4u(p.section0, p.section1, p.section2, p.section3);
    let starts = vec4u(0u, lengths.x, lengths.x + lengths.y, lengths.x + lengths.y + lengths.z);
    let place = pair % (starts.w + lengths.w);
#if mode == "interleaved"
    return vec2u(select(3u, place % 3u, place < 3u * lengths[place % 3u]), pair);
#else
    let section = u32(place >= starts.y) + u32(place >= starts.z) + u32(place >= starts.w);
    return vec2u(section, {{ "place - starts[section]" if mode == "vision" else "pair" }});
#endif
#endif
}

fn run(group: u32, lane: u32) {
    let shape = a_shape();
    let i = element_index(group * THREADS + lane, vec4u(shape.x / 2u, shape.yzw));
    if i.w >= shape.w { return; }
    var columns = vec2u(2u * i.x, 2u * i.x + 1u);
    var turn = vec2f(1.0, 0.0);
    let pair = i.x - p.offset / 2u;
    if pair < p.pairs {
#if mode != "normal"
        columns = p.offset + pair + vec2u(0u, p.pairs);
#endif
        let section = section_of(pair);
        turn = rotation(section.x * shape.z + i.z, pair, section.y);
    }
    let x = a_get(a_element(vec4u(columns.x, i.yzw)));
    let y = a_get(a_element(vec4u(columns.y, i.yzw)));
    out_put(out_element(vec4u(columns.x, i.yzw)), x * turn.x - y * turn.y);
    out_put(out_element(vec4u(columns.y, i.yzw)), x * turn.y + y * turn.x);
}
