// Ranges, timestep embeddings, diagonal matrices and triangular masks, where an element depends on its position. Each
// thread handles one.
#include "lib/functions.wgsl"

fn run(group: u32, lane: u32) {
    let i = element_index(group * THREADS + lane, out_shape());
    if i.w >= p.out_n3 { return; }
#if mode == "range"
    let value = p.start + f32(i.x) * p.step;
#elif mode == "timesteps"
    let half = p.out_n0 / 2u;
    let frequency = exp2(p.log_step * f32(select(i.x, i.x - half, i.x >= half)));
    let angle = principal(vec4f(a_get(p.a_at + i.y * p.a_s0) * frequency)).x;
    let value = select(select(cos(angle), sin(angle), i.x >= half), 0.0, i.x >= 2u * half);
#elif mode == "diagonal"
    let value = select(0.0, a_get(a_element(vec4u(i.x, 0u, i.zw))), i.x == i.y);
#else
    let diagonal = i32(i.x) - i32(i.y);
    let kept = diagonal {{ "<=" if mode == "lower" else ">=" }} bitcast<i32>(p.edge);
    let value = select(p.otherwise, a_get(a_element(i)), kept);
#endif
    out_put(out_element(i), value);
}
