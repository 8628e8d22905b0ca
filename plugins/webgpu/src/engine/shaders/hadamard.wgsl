// The fast Walsh-Hadamard transform of the rows of up to three operands. With `indicesN`, a result is quantized and
// stored as by SET_ROWS. Each thread holds eight elements, and a workgroup holds whole rows of one operand.
#if operands | selectattr("quantized") | list
#include "lib/divide.wgsl"
#endif

var<workgroup> exchange: array<Eight, THREADS>;

fn transformed_four(v: vec4f) -> vec4f {
    let pairs = v.xxzz + v.yyww * vec4f(1.0, -1.0, 1.0, -1.0);
    return vec4f(pairs.xy + pairs.zw, pairs.xy - pairs.zw);
}

// Transforms a row that `team` adjacent threads hold, and returns this thread's part of it.
fn transformed(own: Eight, team: u32, lane: u32) -> Eight {
    let low = transformed_four(own[0]);
    let high = transformed_four(own[1]);
    var v = Eight(low + high, low - high);
    for (var reach = 1u; reach < team; reach *= 2u) {
        exchange[lane] = v;
        workgroupBarrier();
        v = exchange[lane ^ reach] + v * select(1.0, -1.0, (lane & reach) != 0u);
        workgroupBarrier();
    }
    return v;
}

#for part in range(parts)
#set a = "a" ~ part
#set t = tensors["out" ~ part]
#set out = t.name
#if t.quantized
#include "lib/quantize.wgsl"
#endif

fn part{{ part }}(group: u32, lane: u32) {
    let team = p.{{ a }}_n0 / 8u;
    let eights = team * p.{{ a }}_n1 * p.{{ a }}_n2 * p.{{ a }}_n3;
    let eight = group * THREADS + lane;
    let row = row_index(min(eight, eights - 1u) / team, {{ a }}_shape());
    let own = {{ a }}_eight({{ a }}_row(row), lane % team * 8u) * p.scale{{ part }};
#if t.quantized
    // A quarter of the threads then quantize one block each.
    let block = min(group * THREADS + 4u * lane, eights - 1u) / 4u;
    let blocks = p.{{ out }}_n0 / 32u;
    let index = indices{{ part }}_index(p.indices{{ part }}_at + block / blocks * p.indices{{ part }}_s0);
    exchange[lane] = transformed(own, team, lane);
    workgroupBarrier();
    if 4u * lane < min(THREADS, eights - group * THREADS) && check_index(index, p.{{ out }}_n1, SET_ROWS) {
        let values = array({% for i in range(4) %}exchange[4u * lane + {{ i }}u], {% endfor %});
        {{ out }}_quantize(values, p.{{ out }}_at + index.x * p.{{ out }}_s1 + block % blocks * {{ t.bytes }}u);
    }
#else
    let result = transformed(own, team, lane);
    if eight < eights { {{ out }}_put_eight({{ out }}_row(row), lane % team * 8u, result); }
#endif
}
#endfor

fn run(group: u32, lane: u32) {
#for part in range(1, parts) | reverse
    if group >= p.first_group{{ part }} {
        part{{ part }}(group - p.first_group{{ part }}, lane);
        return;
    }
#endfor
    part0(group, lane);
}
