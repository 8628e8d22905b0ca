// The main loop of matvec.wgsl with dot products. A team of TEAM threads shares out the K dimension of `rows` rows, and
// its partial sums are added up once, at the end, through workgroup memory. An RMS norm's sum of squares is added up
// with them and scales the results, so nothing waits for it.
//
// For quantized weights the workgroup first stages the activations as runs (see `run.wgsl`), CHUNK pairs of units at a
// time. A thread takes two adjacent units in each step, because they usually share their block's scales.
#include "lib/activations.wgsl"
#set sums = matrices * rows * columns
#set sum_vectors = (sums + (columns if gain else 0) + 3) // 4
#set run_vectors = 1 if integer_dot else 4
#set stages = operands | selectattr("quantized") | list
#set slots = 4 * columns * (chunk + 2) if stages else 0

const TEAM = {{ team }}u;
const CHUNK = {{ chunk }}u;
// Both are padded to avoid bank conflicts.
const RUNS_PITCH = CHUNK + 2u;
const SUMS_PITCH = THREADS + THREADS / TEAM;
// Holds the staged activations, and then the partial sums.
var<workgroup> vectors: array<vec4u, {{ [slots * run_vectors, sum_vectors * (threads + threads // team)] | max }}>;

fn input_column(work: Work, column: u32) -> u32 {
    return work.x + {{ "work.first_column % p.x_n1" if ids else "min(work.first_column + column, p.x_n1 - 1u)" }} * p.x_s1;
}

#if stages
#include "lib/run.wgsl"
var<workgroup> scales_and_sums: array<vec2f, {{ slots }}>;
#if gain or runs
// Each thread's sum of squares, and later the results that are quantized.
var<workgroup> scalars: array<f32, {{ columns }} * THREADS>;
#endif

fn put_run(slot: u32, own: Run, is_inside: bool) {
#if integer_dot
    vectors[slot] = own.bytes;
    scales_and_sums[slot] = select(vec2f(), vec2f(own.scale, own.sum), is_inside);
#else
#for four in ["a[0]", "a[1]", "b[0]", "b[1]"]
    vectors[slot + {{ loop.index0 * slots }}u] = select(vec4u(), bitcast<vec4u>(own.{{ four }}), is_inside);
#endfor
    scales_and_sums[slot] = vec2f(1.0, select(0.0, own.sum, is_inside));
#endif
}

fn staged_run(slot: u32) -> Run {
    let factors = scales_and_sums[slot];
#if integer_dot
    return Run(vectors[slot], factors.x, factors.y);
#else
#for i in range(4)
    let four{{ i }} = bitcast<vec4f>(vectors[slot + {{ i * slots }}u]);
#endfor
    return Run(Eight(four0, four1), Eight(four2, four3), factors.y);
#endif
}

#if chosen
// A row is the rows of the `chosen` experts joined end to end, and so are their activations.
fn chosen_expert(k: u32) -> u32 {
    return chosen_word(p.chosen_at + k / p.x_n0 * p.chosen_s0);
}

fn expert_offset(pair: u32) -> u32 {
    let expert = chosen_expert(pair * 64u);
    return select(0u, expert, expert < p.w0_n2) * p.w0_s2;
}

// The run at `k`, times its expert's routing weight.
fn expert_run(k: u32) -> Run {
    let expert = chosen_expert(k);
    let factor = routing_get(p.routing_at + k / p.x_n0 * p.routing_s1);
    var unused = 0.0;
    let own = input_run(p.x_at + k / p.x_n0 * p.x_s1, k % p.x_n0, &unused);
    if expert >= p.w0_n2 {
        let is_valid = expert == NO_EXPERT || check_index(widened(expert), p.w0_n2, MUL_MAT_ID);
        return scaled_run(Run(), select(nan(), factor, is_valid));
    }
    return scaled_run(own, factor);
}
#endif

fn dot_unit(u: Unit, low: Run, high: Run, sum: f32) -> f32 {
    let biased = fma(u.bias.x, low.sum, fma(u.bias.y, high.sum, sum));
    return fma(u.scale.x, dot_run(u.low, low), fma(u.scale.y, dot_run(u.high, high), biased));
}
#endif

fn team_sum(owner: u32, sum: u32) -> f32 {
    let first = sum / 4u * SUMS_PITCH + owner * (TEAM + 1u);
    var totals = vec4f();
    for (var i = first; i < first + TEAM; i += 4u) {
        totals += bitcast<vec4f>(vec4u({% for i in range(4) %}vectors[i + {{ i }}u][sum % 4u], {% endfor %}));
    }
    return total(totals);
}

fn product(matrix: u32, place: u32, column: u32) -> f32 {
    return team_sum(place / {{ rows }}u, (matrix * {{ rows }}u + place % {{ rows }}u) * {{ columns }}u + column);
}

fn column_scale(work: Work, column: u32) -> f32 {
    return {{ "inverseSqrt(team_sum(0u, " ~ sums ~ "u + column) / f32(p.x_n0) + p.eps)" if gain else "1.0" }};
}

{# Only blocks of 32 can leave a row's last pair incomplete. Its missing unit meets activations of zero. #}
#macro unit_of(w, pair, second)
{{- "min(" if w.block_len == 32 and second }}2u * {{ pair }} + {{ second }}u{{ ", units - 1u)" if w.block_len == 32 and second -}}
#endmacro

#macro fetch(part, pair)
#for line in range(matrices * rows)
#set w = tensors["w" ~ (part + line // rows)]
#for u in range(2)
#if chosen
    fetched{{ line }}_{{ u }} = w0_fetch(row{{ line }} + expert_offset({{ pair }}), {{ pair }} % (p.x_n0 / 64u) * 2u + {{ u }}u);
#else
    fetched{{ line }}_{{ u }} = {{ w.name }}_fetch(row{{ line }}, {{ unit_of(w, pair, u) }});
#endif
#endfor
#endfor
#endmacro

#for part in range(parts)
#set w = tensors["w" ~ part]
fn multiply{{ part }}(work: Work, lane: u32) {
    let member = lane % TEAM;
#for line in range(matrices * rows)
    let place{{ line }} = work.first_place + lane / TEAM * {{ rows }}u + {{ line % rows }}u;
    let row{{ line }} = work.weights[{{ line // rows }}] + row_of{{ part }}(place{{ line }}) * p.w{{ part + line // rows }}_s1;
#endfor
#for i in range(4 * sum_vectors)
    var sum{{ i }} = 0.0;
#endfor
#for c in range(columns)
    var squares{{ c }} = 0.0;
#endfor

#if w.quantized
    let units = p.x_n0 / 32u{{ " * p.x_n1" if chosen }};
    let pairs = ceil_div(units, 2u);
    // The first weights are on their way while the activations are staged.
#for line in range(matrices * rows)
    var fetched{{ line }}_0 = Fetched();
    var fetched{{ line }}_1 = Fetched();
#endfor
{{ fetch(part, "min(member, pairs - 1u)") }}
    {{ "for (var first = 0u; first < pairs; first += CHUNK) {" if chunked else "{ let first = 0u;" }}
#for round in range((4 * chunk + threads - 1) // threads)
        {
            let i = min(lane + {{ round }}u * THREADS, 4u * CHUNK - 1u);
            let is_own = {{ "lane + " ~ round ~ "u * THREADS < 4u * CHUNK" if 4 * chunk % threads else "true" }};
            let unit = 2u * first + i / 2u;
            let k = w{{ part }}_unit_start(min(unit, units - 1u)) + i % 2u * {{ w.gap }}u;
#for c in range(columns)
            var own_squares{{ c }} = 0.0;
            let run{{ c }} = {{ "expert_run(k)" if chosen else "input_run(input_column(work, " ~ c ~ "u), k, &own_squares" ~ c ~ ")" }};
            squares{{ c }} += select(0.0, own_squares{{ c }}, is_own && unit < units);
            if is_own { put_run(({{ 4 * c }}u + i % 4u) * RUNS_PITCH + i / 4u, run{{ c }}, unit < units); }
#endfor
        }
#endfor
#for c in range(columns if gain else 0)
        scalars[{{ c }}u * THREADS + lane] = squares{{ c }};
#endfor
        workgroupBarrier();
        let end = {{ "min(first + CHUNK, pairs)" if chunked else "pairs" }};
        for (var pair = first + member; pair < end; pair += TEAM) {
#for u in range(2)
#for line in range(matrices * rows)
            var unit{{ line }}_{{ u }} = w{{ part + line // rows }}_decode(fetched{{ line }}_{{ u }}, {{ unit_of(w, "pair", u) }});
#if chosen
            // Expert 0 was fetched instead, and a NaN in its scales must not reach the result.
            if chosen_expert(pair * 64u) == NO_EXPERT {
                unit{{ line }}_{{ u }}.scale = vec2f();
                unit{{ line }}_{{ u }}.bias = vec2f();
            }
#endif
#endfor
#for c in range(columns)
            {
                let low = staged_run({{ 4 * c + 2 * u }}u * RUNS_PITCH + pair - first);
                let high = staged_run({{ 4 * c + 2 * u + 1 }}u * RUNS_PITCH + pair - first);
#for line in range(matrices * rows)
                sum{{ line * columns + c }} = dot_unit(unit{{ line }}_{{ u }}, low, high, sum{{ line * columns + c }});
#endfor
            }
#endfor
#endfor
            let next = pair + TEAM;
            if next < pairs {
{{ fetch(part, "next") }}
            }
        }
        workgroupBarrier();
    }
#if gain
    // This must stay outside the loop: NVIDIA's driver 580 miscompiles a test for the last chunk.
    if lane < TEAM {
        for (var i = lane; i < THREADS; i += TEAM) {
#for c in range(columns)
            sum{{ sums + c }} += scalars[{{ c }}u * THREADS + i];
#endfor
        }
    }
#endif
#else
    // Several loads are issued together. One past the end repeats the first, and its product is dropped.
    for (var start = member * 8u; start < p.x_n0; start += {{ 8 * batch }}u * TEAM) {
#for b in range(batch)
        let is_inside{{ b }} = start + {{ 8 * b }}u * TEAM < p.x_n0;
        let k{{ b }} = select(start, start + {{ 8 * b }}u * TEAM, is_inside{{ b }});
#for line in range(matrices * rows)
        let weights{{ b }}_{{ line }} = w{{ part + line // rows }}_eight(row{{ line }}, k{{ b }});
#endfor
#endfor
#for b in range(batch)
#for c in range(columns)
        {
            var own_squares = 0.0;
            let v = input_eight(input_column(work, {{ c }}u), k{{ b }}, &own_squares);
#if gain
            sum{{ sums + c }} += select(0.0, own_squares, is_inside{{ b }});
#endif
#for line in range(matrices * rows)
            sum{{ line * columns + c }} += select(0.0, dot_eight(weights{{ b }}_{{ line }}, v), is_inside{{ b }});
#endfor
        }
#endfor
#endfor
    }
#endif
#for v in range(sum_vectors)
    vectors[{{ v }}u * SUMS_PITCH + lane + lane / TEAM] = bitcast<vec4u>(vec4f({% for i in range(4) %}sum{{ 4 * v + i }}, {% endfor %}));
#endfor
}
#endfor
