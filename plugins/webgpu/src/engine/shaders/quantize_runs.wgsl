// Quantizes the activations of a matvec to int8, after an optional RMS norm. Each thread handles one run of 16 (see
// `lib/run.wgsl`): its bytes go to `runs`, and its scale and its sum to `factors`.
#include "lib/activations.wgsl"
#include "lib/run.wgsl"
#if gain
alias Reduced = f32;
#include "lib/reduce.wgsl"
#endif

fn run(group: u32, lane: u32) {
    let parts = ceil_div(p.x_n0, 16u * THREADS);
    let i = row_index(group / parts, x_shape());
    let k = (group % parts * THREADS + lane) * 16u;
    var squares = 0.0;
    let own = input_run(x_row(i), min(k, p.x_n0 - 16u), &squares);
#if gain
    squares = select(squares, 0.0, k >= p.x_n0);
    // Each workgroup of a long row also sums the other workgroups' parts.
    for (var other = lane * 16u; other < p.x_n0; other += THREADS * 16u) {
        if other == k { continue; }
        let a = x_eight(x_row(i), other);
        let b = x_eight(x_row(i), other + 8u);
        squares += dot_eight(a, a) + dot_eight(b, b);
    }
    let scale = inverseSqrt(sum_all(squares, lane) / f32(p.x_n0) + p.eps);
#else
    let scale = 1.0;
#endif
    if k < p.x_n0 { store_run(i, k, scaled_run(own, scale)); }
}
