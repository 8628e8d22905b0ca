// Multiplies up to three weight matrices by the same few activation columns. It can fuse an RMS norm before the matmuls
// (`gain` is the norm's weights), and after them bias and residual ADDs, a GLU, RoPE (`turned`) and SET_ROWS.
//
// A workgroup computes `places` rows of one matrix, or of both gate and up with a GLU, `rows` at a time. Each thread
// keeps a slice of the activations in registers and multiplies it with all of those rows. The RMS norm's sum of squares
// is reduced along with the dot products and scales the results at the end, so nothing waits for it.
#include "lib/functions.wgsl"
#if positions
#include "lib/rotation.wgsl"
#endif
#set matrices = 2 if glu else 1
#set products = matrices * places * columns
{# The number of subgroups decides how many barriers `share_products` has. A strict compiler knows that it is the same in
    every thread only if it is passed down as a parameter, which then hides the prelude's variable. #}
#set count_parameter = ", subgroup_count: u32" if subgroups and strict_wgsl else ""
#set count_argument = ", subgroup_count" if count_parameter else ""
#include "lib/shares.wgsl"
#include "lib/activations.wgsl"

#if operands | selectattr("quantized") | list
#include "lib/run.wgsl"

fn dot_unit(u: Unit, low: Run, high: Run) -> f32 {
    return u.scale.x * dot_run(u.low, low) + u.scale.y * dot_run(u.high, high) + dot(u.bias, vec2f(low.sum, high.sum));
}
#endif

#macro weights_row(part, m, place, r)
start{{ m }} + row_of{{ part }}({{ place }} + {{ r }}u) * p.w{{ part + m }}_s1{{ "" -}}
#endmacro

#macro share_sums(done, adds)
            share_products({{ done }}, array(
#for m in range(matrices)
#for c in range(columns)
                {% for r in range(rows) %}sum{{ m }}_{{ r }}_{{ c }}, {% endfor %}
#endfor
#endfor
            ), {{ adds }}, lane{{ count_argument }});
#endmacro

#for part in range(parts)
#set w = tensors["w" ~ part]
#set turned = [turned0, turned1, turned2][part]

// Maps a position in the workgroups' row order to a weight row, so that the two rows of a RoPE pair are neighbours.
fn row_of{{ part }}(place: u32) -> u32 {
#if turned and neox
    let pair = place / 2u;
    let row = pair / p.pairs * 2u * p.pairs + pair % p.pairs + place % 2u * p.pairs;
#else
    let row = place;
#endif
    return min(row, p.w{{ part }}_n1 - 1u);
}

fn addend{{ part }}(matrix: u32, row: u32, column: u32) -> f32 {
    var value = 0.0;
#for m in range(matrices)
#for name in ["bias" ~ (part + m), "residual" ~ (part + m)] if name in tensors
    if matrix == {{ m }}u { value += {{ name }}_get(p.{{ name }}_at + row * 4u + column * p.{{ name }}_s1); }
#endfor
#endfor
    return value;
}

fn part{{ part }}(tile: u32, first_column: u32, batch: vec2u, lane: u32{{ count_parameter }}) {
    var x_start = p.x_at;
    var out_start = p.out{{ part }}_at;
    var plane = vec2u();
#if ids
    let expert = ids_word(p.ids_at + first_column * p.ids_s0 + batch.x * p.ids_s1);
    plane.x = select(0u, expert, expert < p.w0_n2);
#elif batched
    plane = batch / vec2u(p.x_n2 / p.w0_n2, p.x_n3 / p.w0_n3);
#endif
#if batched
    x_start += batch.x * p.x_s2 + batch.y * p.x_s3;
    out_start += batch.x * p.out{{ part }}_s2 + batch.y * p.out{{ part }}_s3;
#endif
#for c in range(columns)
    let x{{ c }} = x_start + {{ "first_column % p.x_n1" if ids else "min(first_column + " ~ c ~ "u, p.x_n1 - 1u)" }} * p.x_s1;
    var squares{{ c }} = 0.0;
#endfor
#for m in range(matrices)
#set n = "w" ~ (part + m)
    let start{{ m }} = p.{{ n }}_at{{ " + plane.x * p." ~ n ~ "_s2 + plane.y * p." ~ n ~ "_s3" if batched else "" }};
#endfor

    // The first threads each finish one result. They load the epilogue's inputs now, to hide the latency.
    let first_place = tile * {{ places }}u;
    let place = first_place + lane % {{ places }}u;
    let row = row_of{{ part }}(place);
    let column = first_column + lane / {{ places }}u;
    let finishes = lane < {{ places * columns }}u && place < p.w{{ part }}_n1 && column < p.columns;
    var out_column = vec2u(column, 0u);
    var added: vec2f;
    var turn: vec2f;
    if finishes {
        added.x = addend{{ part }}(0u, row, column);
#if glu
        added.y = addend{{ part }}(1u, row, column);
#elif turned
        added.y = addend{{ part }}(0u, row_of{{ part }}(place ^ 1u), column);
        let pair = place / 2u % p.pairs;
        turn = rotation(column, pair, pair);
#endif
#if ("indices" ~ part) in tensors
        out_column = indices{{ part }}_index(p.indices{{ part }}_at + column * p.indices{{ part }}_s0);
#endif
    }

#if w.quantized
    // Prefetch the weights one loop iteration ahead. Otherwise compilers load each row only when it is needed.
    let units = p.x_n0 / 32u;
#for m in range(matrices)
#for r in range(rows)
    var next{{ m }}_{{ r }} = w{{ part + m }}_fetch({{ weights_row(part, m, "first_place", r) }}, min(lane, units - 1u));
#endfor
#endfor
    for (var slice = 0u; slice < units; slice += THREADS) {
        let unit = min(slice + lane, units - 1u);
        let is_spare = slice + lane >= units;
        let k = w{{ part }}_unit_start(unit);
#for c in range(columns)
        var own_squares{{ c }} = 0.0;
        let low{{ c }} = input_run(x{{ c }}, k, &own_squares{{ c }});
        let high{{ c }} = input_run(x{{ c }}, k + {{ w.gap }}u, &own_squares{{ c }});
        squares{{ c }} += select(own_squares{{ c }}, 0.0, is_spare);
#endfor
        for (var done = 0u; done < p.places; done += {{ rows }}u) {
#for m in range(matrices)
#for r in range(rows)
            let u{{ m }}_{{ r }} = w{{ part + m }}_decode(next{{ m }}_{{ r }}, unit);
#for c in range(columns)
            let sum{{ m }}_{{ r }}_{{ c }} = select(dot_unit(u{{ m }}_{{ r }}, low{{ c }}, high{{ c }}), 0.0, is_spare);
#endfor
#endfor
#endfor
            let is_last = done + {{ rows }}u == p.places;
            if !is_last || slice + THREADS < units {
                let next_place = first_place + select(done + {{ rows }}u, 0u, is_last);
                let next_unit = min(unit + select(0u, THREADS, is_last), units - 1u);
#for m in range(matrices)
#for r in range(rows)
                next{{ m }}_{{ r }} = w{{ part + m }}_fetch({{ weights_row(part, m, "next_place", r) }}, next_unit);
#endfor
#endfor
            }
{{ share_sums("done", "slice > 0u") }}
        }
    }
#else
    for (var done = 0u; done < {{ places }}u; done += {{ rows }}u) {
#for c in range(columns)
        squares{{ c }} = 0.0;
#for m in range(matrices)
#for r in range(rows)
        var sum{{ m }}_{{ r }}_{{ c }} = 0.0;
#endfor
#endfor
#endfor
        for (var k = lane * 8u; k < p.x_n0; k += THREADS * 8u) {
#for c in range(columns)
            let v{{ c }} = input_eight(x{{ c }}, k, &squares{{ c }});
#endfor
#for m in range(matrices)
#for r in range(rows)
            let u{{ m }}_{{ r }} = w{{ part + m }}_eight({{ weights_row(part, m, "first_place + done", r) }}, k);
#for c in range(columns)
            sum{{ m }}_{{ r }}_{{ c }} += dot(u{{ m }}_{{ r }}[0], v{{ c }}[0]) + dot(u{{ m }}_{{ r }}[1], v{{ c }}[1]);
#endfor
#endfor
#endfor
        }
{{ share_sums("done", "false") }}
    }
#endif

#if gain
    share_squares({{ products }}u, array({% for c in range(columns) %}squares{{ c }}, {% endfor %}), false, lane{{ count_argument }});
#endif
    workgroupBarrier();

    if finishes {
#if ("indices" ~ part) in tensors
        if !check_index(out_column, p.out{{ part }}_n1, SET_ROWS) { return; }
#endif
#if gain
        let scale = inverseSqrt(shared_sum({{ products }}u + lane / {{ places }}u) / f32(p.x_n0) + p.eps);
#else
        let scale = 1.0;
#endif
        var value = shared_sum(lane) * scale + added.x;
#if glu
        value = glu(vec4f(value), vec4f(shared_sum({{ places * columns }}u + lane) * scale + added.y)).x;
#elif turned
        let other = shared_sum(lane ^ 1u) * scale + added.y;
        value = value * turn.x + other * select(-turn.y, turn.y, lane % 2u == 1u);
#endif
#if ids
        if expert == NO_EXPERT {
            value = 0.0;
        } else if !check_index(widened(expert), p.w0_n2, MUL_MAT_ID) {
            value = nan();
        }
#endif
        out{{ part }}_put(out_start + out_column.x * p.out{{ part }}_s1 + row * {{ tensors["out" ~ part].bytes }}u, value);
    }
}
#endfor

fn run(group: u32, lane: u32{{ count_parameter }}) {
#if batched or columns > 1
    // Workgroups that read the same weights are adjacent, so that they hit in the GPU's cache.
    let blocks = ceil_div(p.columns, {{ columns }}u);
    let first_column = group % blocks * {{ columns }}u;
    let tile = group / blocks % p.tiles;
    let plane = group / blocks / p.tiles;
    let batch = vec2u(plane % p.x_n2, plane / p.x_n2);
#else
    let first_column = 0u;
    let tile = group;
    let batch = vec2u();
#endif
#for part in range(1, parts) | reverse
    if tile >= p.first_tile{{ part }} {
        part{{ part }}(tile - p.first_tile{{ part }}, first_column, batch, lane{{ count_argument }});
        return;
    }
#endfor
    part0(tile, first_column, batch, lane{{ count_argument }});
}
