// Matmul in F32 without cooperative matrices. A workgroup computes a tile of 128 rows by 64 columns, and each thread
// keeps 8 by 4 results in registers.
#include "lib/tile.wgsl"

// Each array holds 16 elements of K per line, four to a vector. More would not fit in the minimum workgroup memory.
var<workgroup> weights: array<vec4f, 4 * 128>;
var<workgroup> inputs: array<vec4f, 4 * 64>;

fn run(group: u32, lane: u32) {
    let tile = tile_of(group);
    let count = column_count(tile, lane);
    if tile.first_column >= count { return; }
    let row = weights_row(tile, lane / 2u);
    let column = input_column(tile, lane / 2u % 64u, count);
    let own = vec2u(lane % 16u, lane / 16u);
    var upper: mat4x4f;
    var lower: mat4x4f;
    for (var start = 0u; start < tile.width; start += 16u) {
        let k = start + lane % 2u * 8u;
        var a: Eight;
        var b: Eight;
        if k < tile.width {
            a = w_eight(row, k);
            if lane < 128u { b = x_eight(column, k); }
        }
        workgroupBarrier();
#for i in range(2)
        weights[(lane % 2u * 2u + {{ i }}u) * 128u + lane / 2u] = a[{{ i }}];
        if lane < 128u { inputs[(lane % 2u * 2u + {{ i }}u) * 64u + lane / 2u] = b[{{ i }}]; }
#endfor
        workgroupBarrier();
        for (var four = 0u; four < 4u; four++) {
#for sums in ["upper", "lower"]
#set first = 64 * loop.index0
#for r in range(4)
            let {{ sums }}_row{{ r }} = weights[four * 128u + own.x + {{ first + 16 * r }}u];
#endfor
            // Transposed so that each column is one K index, which makes the update a chain of vector FMAs.
            let {{ sums }}_steps = transpose(mat4x4f({% for r in range(4) %}{{ sums }}_row{{ r }}, {% endfor %}));
#endfor
#for c in range(4)
            let input{{ c }} = inputs[four * 64u + own.y + {{ 16 * c }}u];
#for sums in ["upper", "lower"]
#for i in range(4)
            {{ sums }}[{{ c }}] = fma({{ sums }}_steps[{{ i }}], vec4f(input{{ c }}[{{ i }}]), {{ sums }}[{{ c }}]);
#endfor
#endfor
#endfor
        }
    }
#for c in range(4)
    if tile.first_column + own.y + {{ 16 * c }}u < count {
        let to = result_column(tile, tile.first_column + own.y + {{ 16 * c }}u);
        let scale = column_scale(tile, tile.first_column + own.y + {{ 16 * c }}u);
        let first = tile.first_row + own.x;
#for r in range(8)
        if first + {{ 16 * r }}u < p.w_n1 {
            out_put(to + (first + {{ 16 * r }}u) * 4u, {{ "upper" if r < 4 else "lower" }}[{{ c }}][{{ r % 4 }}] * scale);
        }
#endfor
    }
#endfor
}
