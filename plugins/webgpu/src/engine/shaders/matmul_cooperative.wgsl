// Matmul on cooperative matrices, with F16 activations and weights that are dequantized into workgroup memory.
//
// Each loop step consumes 64 elements of K, which is two units of 32 weights (see `lib/units.wgsl`). The loop is
// software-pipelined: while the units' low runs are multiplied their high runs are stored to workgroup memory, and vice
// versa, and every global load is issued a whole step before it is needed.
#include "lib/tile.wgsl"
#from "lib/cooperative.wgsl" import halves, block
#set down = tile_rows // 16 // subgroups_down
#set across = tile_columns // 16 // (threads // 32 // subgroups_down)
#set stores_directly = not lists and out.has_own_array and out.aligned
#set may_overflow = w.quantized or w.type == "BF16"
#set lines_at_once = threads // 4
#set units_each = tile_rows * 2 // threads if w.quantized else 0
{# Operands that need no dequantizing: the name, the workgroup array, and how many lines each thread copies. #}
#set copied = [("x", "inputs", tile_columns // lines_at_once)]
#if not w.quantized
#set copied = copied + [("w", "weights", tile_rows // lines_at_once)]
#endif

// The stride of a line (a weight row or an activation column) in workgroup memory: eight vectors of eight halves, plus
// one vector of padding to avoid bank conflicts.
const PITCH = 9u;
{{ halves("weights", tile_rows * 9) }}
{{ halves("inputs", tile_columns * 9) }}
// Workgroup-wide votes reuse this array: with one more workgroup variable, NVIDIA's driver gave wrong MUL_MAT_ID
// results.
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

// The K index of the eight elements that a thread copies in one half of a step.
fn own_eight(step: u32, half: u32, lane: u32) -> u32 {
    let unit = step * 2u + lane / 2u % 2u;
    return {{ "w_unit_start(unit)" if w.quantized else "unit * 32u" }} + half * {{ w.gap or 16 }}u + lane % 2u * 8u;
}

{# A branch around a load would make the GPU wait for it at once, so loads past the end are clamped instead. #}
#macro fetch(half, step)
    {
        let k = min(own_eight({{ step }}, {{ half }}u, lane), (tile.width - 1u) / 8u * 8u);
#for name, memory, count in copied
#for i in range(count)
        {{ name }}_next{{ half }}_{{ i }} = {{ name }}_halves({{ name }}_line{{ i }}, k);
#endfor
#endfor
#for i in range(units_each if half == 0 else 0)
        fetched{{ i }} = w_fetch(row{{ i }}, min(({{ step }}) * 2u + lane % 2u, tile.width / 32u - 1u));
#endfor
    }
#endmacro

#macro store(half, step)
    {
        let inside = {{ "own_eight(" ~ step ~ ", " ~ half ~ "u, lane) < tile.width" if ragged else "true" }};
#for name, memory, count in copied
#for i in range(count)
        put_{{ memory }}(copy_to + {{ 9 * i * lines_at_once + 2 * half }}u, select(vec4u(), {{ name }}_next{{ half }}_{{ i }}, inside));
#endfor
#endfor
#for i in range(units_each)
#if half == 0
        unit{{ i }} = w_decode(fetched{{ i }}, ({{ step }}) * 2u + lane % 2u);
#endif
#for words in ["xy", "zw"]
        put_weights(
            decode_to + {{ 9 * i * threads // 2 + 2 * half + loop.index0 }}u,
            scaled_halves(unit{{ i }}.{{ ["low", "high"][half] }}.{{ words }}, unit{{ i }}.scale[{{ half }}], unit{{ i }}.bias[{{ half }}]),
        );
#endfor
#endfor
    }
#endmacro

#macro multiply(half)
#for at in [2 * half, 4 + 2 * half]
    {
#for c in range(across)
        let b{{ c }} = {{ block("coopLoad", "B", "inputs", "own_column * PITCH + " ~ (16 * 9 * c + at), "PITCH") }};
#endfor
#for r in range(down)
        let a{{ r }} = {{ block("coopLoadT", "A", "weights", "own_row * PITCH + " ~ (16 * 9 * r + at), "PITCH") }};
#for c in range(across)
        sum{{ r }}_{{ c }} = coopMultiplyAdd(a{{ r }}, b{{ c }}, sum{{ r }}_{{ c }});
#endfor
#endfor
    }
#endfor
#endmacro

{# Loads the column scales. Wide tiles do so before the loop to hide latency; the narrowest needs the registers. #}
#macro load_columns()
    let own = column_of(tile, min(tile.first_column + own_column + subgroup_lane, count - 1u));
#if stores_directly and scales
    // Each subgroup checks the scales of all the tile's columns, so the whole workgroup agrees without a barrier.
    var scale_bits = bitcast<u32>(own.scale) ^ ONE_BITS;
#for i in range(1, tile_columns // 32)
    let other{{ i }} = tile.first_column + (own_column + {{ 32 * i }}u) % {{ tile_columns }}u + subgroup_lane;
    scale_bits |= bitcast<u32>(column_scale(tile, min(other{{ i }}, count - 1u))) ^ ONE_BITS;
#endfor
#endif
#endmacro

fn run(group: u32, lane: u32) {
    let tile = tile_of(group);
    let count = column_count(tile, lane);
    if tile.first_column >= count { return; }
    // Neighbouring threads copy lines that are two apart, to avoid bank conflicts.
    let line = lane / 16u * 4u + lane / 4u % 2u * 2u + lane / 8u % 2u;
    let copy_to = line * PITCH + lane / 2u % 2u * 4u + lane % 2u;
    let decode_to = lane / 2u * PITCH + lane % 2u * 4u;
#for name, memory, count in copied
#for i in range(count)
#set line = "line + " ~ (i * lines_at_once) ~ "u"
    let {{ name }}_line{{ i }} = {{ "input_column(tile, " ~ line ~ ", count)" if name == "x" else "weights_row(tile, " ~ line ~ ")" }};
    var {{ name }}_next0_{{ i }}: vec4u;
    var {{ name }}_next1_{{ i }}: vec4u;
#endfor
#endfor
#for i in range(units_each)
    let row{{ i }} = weights_row(tile, lane / 2u + {{ i * threads // 2 }}u);
    var fetched{{ i }}: Fetched;
    var unit{{ i }}: Unit;
#endfor
    let own_row = subgroup % {{ subgroups_down }}u * {{ down * 16 }}u;
    let own_column = subgroup / {{ subgroups_down }}u * {{ across * 16 }}u;
#for r in range(down)
#for c in range(across)
    var sum{{ r }}_{{ c }}: coop_mat16x16<f32, C>;
#endfor
#endfor

{{ load_columns() if tile_columns > 32 }}
    let first = tile.split * p.split_steps;
    let end = min(first + p.split_steps, ceil_div(tile.width, 64u));
    if first < end {
{{ fetch(0, "first") }}
{{ fetch(1, "first") }}
{{ store(0, "first") }}
{{ fetch(0, "first + 1u") }}
    }
    workgroupBarrier();
    for (var step = first; step < end; step++) {
{{ multiply(0) }}
{{ store(1, "step") }}
{{ fetch(1, "step + 1u") }}
        workgroupBarrier();
{{ multiply(1) }}
{{ store(0, "step + 1u") }}
{{ fetch(0, "step + 2u") }}
        workgroupBarrier();
    }

{{ load_columns() if tile_columns == 32 }}
#if stores_directly
    var is_plain = tile.first_row + {{ tile_rows }}u <= p.w_n1 && tile.first_column + {{ tile_columns }}u <= count;
#if scales
    is_plain &= !subgroupAny(scale_bits != 0u);
#endif
#if may_overflow
    // A weight that overflows F16 makes every result in its row non-finite, so checking one column is enough.
    if is_plain { is_plain = is_first_column_finite(sum0_0{% for r in range(1, down) %} + sum{{ r }}_0{% endfor %}); }
#endif
    if is_plain {
        let corner = result_column(tile, tile.first_column + own_column) / 4u + tile.first_row + own_row;
        let pitch = p.out_s1 / 4u;
#for r in range(down)
#for c in range(across)
        {
            // Works around naga, which evaluates a cooperative store's arguments too late unless they have names.
            let block = sum{{ r }}_{{ c }};
            let to = &memory{{ out.binding }}_piece0[corner + {{ 16 * c }}u * pitch + {{ 16 * r }}u];
            coopStore(block, to, pitch);
        }
#endfor
#endfor
        return;
    }
#endif
    // For edge tiles, and for scattered or scaled columns, each block is stored through workgroup memory.
    let columns = count - min(tile.first_column + own_column, count);
    var is_right = true;
#for c in range(across)
#for r in range(down)
    is_right &= put_block(sum{{ r }}_{{ c }}, own, tile.first_row + own_row + {{ 16 * r }}u, {{ 16 * c }}u, columns);
#endfor
#endfor
#if may_overflow
    if !is_right { multiply_in_f32(tile, vec2u(own_row, own_column), count, vec2u(first, end)); }
#endif
}

#include "lib/cooperative_results.wgsl"
