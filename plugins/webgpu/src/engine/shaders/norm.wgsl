// Normalizes each row in one workgroup, then optionally multiplies by the norm's weights (`gain`) and adds a bias
// (`shift`).
alias Reduced = f32;
#include "lib/reduce.wgsl"

// Eight elements minus the mean, with zeros past the end of the row.
fn centred(row: u32, k: u32, mean: f32) -> Eight {
    let v = a_eight(row, k);
#if mode == "layer"
    let columns = k + vec4u(0u, 1u, 2u, 3u);
    let end = vec4u(p.a_n0);
    return Eight(select(vec4f(), v[0] - mean, columns < end), select(vec4f(), v[1] - mean, columns + 4u < end));
#else
    return v;
#endif
}

fn run(group: u32, lane: u32) {
    let i = row_index(group, a_shape());
    let row = a_row(i);
    var mean = 0.0;
#if mode == "layer"
    for (var k = lane * 8u; k < p.a_n0; k += THREADS * 8u) {
        let v = a_eight(row, k);
        mean += total(v[0] + v[1]);
    }
    mean = sum_all(mean, lane) / f32(p.a_n0);
#endif
    var squares = 0.0;
    for (var k = lane * 8u; k < p.a_n0; k += THREADS * 8u) {
        let v = centred(row, k, mean);
        squares += dot(v[0], v[0]) + dot(v[1], v[1]);
    }
    squares = sum_all(squares, lane);
    let scale = {{ "1.0 / max(sqrt(squares), p.eps)" if mode == "l2" else "inverseSqrt(squares / f32(p.a_n0) + p.eps)" }};
    for (var k = lane * 8u; k < p.a_n0; k += THREADS * 8u) {
        var v = centred(row, k, mean) * scale;
#if gain
        let gains = gain_repeated(gain_row(i % gain_shape().yzw), k);
        v = Eight(v[0] * gains[0], v[1] * gains[1]);
#endif
#if shift
        v += shift_repeated(shift_row(i % shift_shape().yzw), k);
#endif
        out_put_eight(out_row(i), k, v);
    }
}
