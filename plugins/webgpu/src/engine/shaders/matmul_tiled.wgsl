// A matrix product in F32, in tiles of 64 by 64 with 4 by 4 results in each thread's registers.
#include "lib/tile.wgsl"

// Each holds 24 steps of the sums, four to a vector. More would leave no room in the smallest workgroup memory.
const STEP = 24u;
var<workgroup> weights: array<vec4f, 384>;
var<workgroup> inputs: array<vec4f, 384>;

fn run(group: u32, lane: u32) {
    let tile = tile_of(group);
    let count = column_count(tile, lane);
    if tile.first_column >= count { return; }
    let row = weights_row(tile, lane % 64u);
    let column = input_column(tile, lane % 64u, count);
    let own = vec2u(lane % 16u, lane / 16u);
    var sums: mat4x4f;
    for (var start = 0u; start < tile.width; start += STEP) {
        if lane < STEP * 8u {
            let k = start + lane / 64u * 8u;
            var a: Eight;
            var b: Eight;
            if k < tile.width {
                a = w_eight(row, k);
                b = x_eight(column, k);
            }
            let at = lane / 64u * 128u + lane % 64u;
            weights[at] = a[0];
            weights[at + 64u] = a[1];
            inputs[at] = b[0];
            inputs[at + 64u] = b[1];
        }
        workgroupBarrier();
        for (var at = 0u; at < STEP * 16u; at += 64u) {
            let i = at + own.x;
            let a = mat4x4f(weights[i], weights[i + 16u], weights[i + 32u], weights[i + 48u]);
#for c in range(4)
            sums[{{ c }}] += inputs[at + own.y + {{ 16 * c }}u] * a;
#endfor
        }
        workgroupBarrier();
    }
#for c in range(4)
    if tile.first_column + own.y + {{ 16 * c }}u < count {
        let to = out_row(column_index(tile, tile.first_column + own.y + {{ 16 * c }}u));
        let first = tile.first_row + own.x;
#for r in range(4)
        if first + {{ 16 * r }}u < p.w_n1 { out_put(to + (first + {{ 16 * r }}u) * 4u, sums[{{ c }}][{{ r }}]); }
#endfor
    }
#endfor
}
