// Argsort of each row. The first pass sorts runs of `span` elements in workgroup memory, and later passes (those with
// `runs`) merge the runs in pairs. Only as many indices as a row of `out` holds are written.
#include "lib/order.wgsl"

// The key is reversed for a descending sort.
fn sort_key(row: u32, index: u32) -> u32 {
    return ordered(a_word(row + index * p.a_s0)) ^ p.flip;
}

#if runs
fn entry(i: vec3u, place: u32) -> vec2u {
    let index = runs_word(runs_row(i) + place * 4u);
    return vec2u(sort_key(a_row(i), index), index);
}

// Merge pass: an entry's rank is its position in its own run plus the number of entries that precede it in the other
// run.
fn run(group: u32, lane: u32) {
    let i = element_index(group * THREADS + lane, a_shape());
    if i.w >= p.a_n3 { return; }
    let own = entry(i.yzw, i.x);
    let other = min(((i.x / p.span) ^ 1u) * p.span, p.a_n0);
    var low = other;
    var high = min(other + p.span, p.a_n0);
    while low < high {
        let middle = (low + high) / 2u;
        if precedes(entry(i.yzw, middle), own) { low = middle + 1u; } else { high = middle; }
    }
    let rank = (i.x & ~p.span) + low - other;
    if rank < p.out_n0 { out_put_bits(out_row(i.yzw) + rank * 4u, own.y); }
}
#else
var<workgroup> entries: array<vec2u, {{ longest_run }}>;

// First pass: a bitonic sorting network.
fn run(group: u32, lane: u32) {
    let count = ceil_div(p.a_n0, p.span);
    let i = row_index(group / count, a_shape());
    let start = group % count * p.span;
    for (var k = lane; k < p.span; k += THREADS) {
        var key = 0xffffffffu;
        if start + k < p.a_n0 { key = sort_key(a_row(i), start + k); }
        entries[k] = vec2u(key, start + k);
    }
    workgroupBarrier();
    for (var size = 2u; size <= p.span; size *= 2u) {
        for (var reach = size / 2u; reach > 0u; reach /= 2u) {
            for (var pair = lane; pair < p.span / 2u; pair += THREADS) {
                let k = pair + (pair & ~(reach - 1u));
                let first = entries[k];
                let second = entries[k + reach];
                if precedes(second, first) == ((k & size) == 0u) {
                    entries[k] = second;
                    entries[k + reach] = first;
                }
            }
            workgroupBarrier();
        }
    }
    for (var k = lane; k < p.span && start + k < p.out_n0; k += THREADS) {
        out_put_bits(out_row(i) + (start + k) * 4u, entries[k].y);
    }
}
#endif
