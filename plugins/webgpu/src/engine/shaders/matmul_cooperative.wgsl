// A matrix product on cooperative matrices, from an F16 input and weights that are decoded into workgroup memory.
//
// The sums advance 64 at a step. The next step's operands are fetched into registers while this one is multiplied.
#include "lib/tile.wgsl"
#from "lib/cooperative.wgsl" import halves, block
#set down = tile_rows // 16 // subgroups_down
#set across = tile_columns // 16 // (threads // 32 // subgroups_down)
#set rows_at_once = threads // 8
#set units_each = tile_rows * 2 // threads

// Eight vectors of eight halves, and one more that spreads the rows over the memory's banks.
const PITCH = 9u;
{{ halves("weights", tile_rows * 9) }}
{{ halves("inputs", tile_columns * 9) }}
var<workgroup> results: array<f32, {{ threads * 8 }}>;

#if w.quantized
fn scaled_four(word: u32, scale: f16, bias: f16) -> vec2u {
    let even = bitcast<vec2h>((word & 0x00ff00ffu) ^ 0x64806480u) - f16(BYTE_OFFSET);
    let odd = bitcast<vec2h>(((word >> 8u) & 0x00ff00ffu) ^ 0x64806480u) - f16(BYTE_OFFSET);
    let a = fma(even, vec2h(scale), vec2h(bias));
    let b = fma(odd, vec2h(scale), vec2h(bias));
    return bitcast<vec2u>(vec4h(a.x, b.x, a.y, b.y));
}

fn scaled_halves(words: vec2u, scale: f32, bias: f32) -> vec4u {
    return vec4u(scaled_four(words.x, f16(scale), f16(bias)), scaled_four(words.y, f16(scale), f16(bias)));
}
#endif

#macro fetch(step)
    {
#if w.quantized
        // The input is read in the order of the weights' units.
        let input_unit = {{ step }} * 2u + lane % 8u / 4u;
        let k = w_unit_start(input_unit) + lane % 4u / 2u * {{ w.gap }}u + lane % 2u * 8u;
        let unit = min({{ step }} * 2u + lane % 2u, tile.width / 32u - 1u);
#for i in range(units_each)
        next_weights{{ i }} = w_fetch(row{{ i }}, unit);
#endfor
#else
        let k = {{ step }} * 64u + lane % 8u * 8u;
#for i in range(tile_rows // rows_at_once)
        next_weights{{ i }} = vec4u();
        if k < tile.width { next_weights{{ i }} = w_halves(row{{ i }}, k); }
#endfor
#endif
#for i in range(tile_columns // rows_at_once)
        next_inputs{{ i }} = vec4u();
        if k < tile.width { next_inputs{{ i }} = x_halves(column{{ i }}, k); }
#endfor
    }
#endmacro

fn run(group: u32, lane: u32) {
    let tile = tile_of(group);
    let count = column_count(tile, lane);
    if tile.first_column >= count { return; }
#if w.quantized
#for i in range(units_each)
    let row{{ i }} = weights_row(tile, lane / 2u + {{ i * threads // 2 }}u);
    var next_weights{{ i }}: Fetched;
#endfor
#else
#for i in range(tile_rows // rows_at_once)
    let row{{ i }} = weights_row(tile, lane / 8u + {{ i * rows_at_once }}u);
    var next_weights{{ i }}: vec4u;
#endfor
#endif
#for i in range(tile_columns // rows_at_once)
    let column{{ i }} = input_column(tile, lane / 8u + {{ i * rows_at_once }}u, count);
    var next_inputs{{ i }}: vec4u;
#endfor
    let own_row = subgroup % {{ subgroups_down }}u * {{ down * 16 }}u;
    let own_column = subgroup / {{ subgroups_down }}u * {{ across * 16 }}u;
#for r in range(down)
#for c in range(across)
    var sum{{ r }}_{{ c }}: coop_mat16x16<f32, C>;
#endfor
#endfor

    let steps = ceil_div(tile.width, 64u);
    if steps > 0u {{ fetch("0u") }}
    for (var step = 0u; step < steps; step++) {
#if w.quantized
#for i in range(units_each)
        {
            let u = w_decode(next_weights{{ i }}, step * 2u + lane % 2u);
            let at = (lane / 2u + {{ i * threads // 2 }}u) * PITCH + lane % 2u * 4u;
            put_weights(at, scaled_halves(u.low.xy, u.scale.x, u.bias.x));
            put_weights(at + 1u, scaled_halves(u.low.zw, u.scale.x, u.bias.x));
            put_weights(at + 2u, scaled_halves(u.high.xy, u.scale.y, u.bias.y));
            put_weights(at + 3u, scaled_halves(u.high.zw, u.scale.y, u.bias.y));
        }
#endfor
#else
#for i in range(tile_rows // rows_at_once)
        put_weights((lane / 8u + {{ i * rows_at_once }}u) * PITCH + lane % 8u, next_weights{{ i }});
#endfor
#endif
#for i in range(tile_columns // rows_at_once)
        put_inputs((lane / 8u + {{ i * rows_at_once }}u) * PITCH + lane % 8u, next_inputs{{ i }});
#endfor
        workgroupBarrier();
        if step + 1u < steps {{ fetch("(step + 1u)") }}
#for k in range(4)
        {
#for c in range(across)
            let b{{ c }} = {{ block("coopLoad", "B", "inputs", "own_column * PITCH + " ~ (16 * 9 * c + 2 * k), "PITCH") }};
#endfor
#for r in range(down)
            let a{{ r }} = {{ block("coopLoadT", "A", "weights", "own_row * PITCH + " ~ (16 * 9 * r + 2 * k), "PITCH") }};
#for c in range(across)
            sum{{ r }}_{{ c }} = coopMultiplyAdd(a{{ r }}, b{{ c }}, sum{{ r }}_{{ c }});
#endfor
#endfor
        }
#endfor
        workgroupBarrier();
    }

#if not lists and out.pieces == 1 and out.aligned
    if tile.first_row + {{ tile_rows }}u <= p.w_n1 && tile.first_column + {{ tile_columns }}u <= count {
        let corner = out_row(column_index(tile, tile.first_column + own_column)) / 4u + tile.first_row + own_row;
        let pitch = p.out_s1 / 4u;
#for r in range(down)
#for c in range(across)
        {
            // naga evaluates the arguments of a store too late, unless they have names.
            let block = sum{{ r }}_{{ c }};
            let to = &out_piece0[corner + {{ 16 * c }}u * pitch + {{ 16 * r }}u];
            coopStore(block, to, pitch);
        }
#endfor
#endfor
        return;
    }
#endif
    // At an edge, or with scattered columns, each block passes through workgroup memory.
#for c in range(across)
#for r in range(down)
    put_block(sum{{ r }}_{{ c }}, tile, own_row + {{ 16 * r }}u, own_column + {{ 16 * c }}u, count);
#endfor
#endfor
}

fn put_block(block: coop_mat16x16<f32, C>, tile: Tile, first_row: u32, first_column: u32, count: u32) {
    let to = &results[subgroup * 256u];
    coopStore(block, to, 16u);
    workgroupBarrier();
    let row = tile.first_row + first_row + subgroup_lane % 16u;
    for (var i = subgroup_lane; i < 256u; i += 32u) {
        let column = tile.first_column + first_column + i / 16u;
        if row < p.w_n1 && column < count {
            out_put(out_row(column_index(tile, column)) + row * 4u, results[subgroup * 256u + i]);
        }
    }
    workgroupBarrier();
}
