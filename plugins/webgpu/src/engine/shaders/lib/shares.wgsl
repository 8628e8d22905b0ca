// Reduces many sums across the workgroup at once, for matvec.wgsl. Each sum has SLOTS partial sums (`shares`) in
// workgroup memory.
//
// Without subgroups every thread has its own slot. With subgroups, each subgroup reduces its values and one thread
// stores the total. The number of subgroups is only known at run time, so any beyond SLOTS take turns adding to the
// same slots.
const SLOTS = {{ slots }}u;
var<workgroup> shares: array<f32, {{ (products + (columns if gain else 0)) * slots }}>;

fn put_share(sum: u32, slot: u32, value: f32, adds: bool) {
    let at = sum * SLOTS + slot;
    shares[at] = select(0.0, shares[at], adds) + value;
}

{# Defines a function that adds to `count` sums from `first` on, in groups of `run` that start `places` apart. #}
#macro share_function(name, count, run)
fn {{ name }}(first: u32, values: array<f32, {{ count }}>, adds: bool, lane: u32{{ count_parameter }}) {
#if subgroups
#for i in range(count)
    let total{{ i }} = subgroupAdd(values[{{ i }}]);
#endfor
    if subgroup_lane == 0u && subgroup < SLOTS {
#for i in range(count)
        put_share(first + {{ i // run * places + i % run }}u, subgroup, total{{ i }}, adds);
#endfor
    }
    for (var turn = 1u; turn * SLOTS < subgroup_count; turn++) {
        workgroupBarrier();
        if subgroup_lane == 0u && subgroup / SLOTS == turn {
#for i in range(count)
            put_share(first + {{ i // run * places + i % run }}u, subgroup % SLOTS, total{{ i }}, true);
#endfor
        }
        workgroupBarrier();
    }
#else
#for i in range(count)
    put_share(first + {{ i // run * places + i % run }}u, lane, values[{{ i }}], adds);
#endfor
#endif
}
#endmacro

{{ share_function("share_products", matrices * columns * rows, rows) }}
#if gain
{{ share_function("share_squares", columns, columns) }}
#endif

// Adds up the partial sums of one sum. Call it only after a workgroup barrier.
fn shared_sum(sum: u32) -> f32 {
    var value = 0.0;
    for (var i = 0u; i < {{ "min(subgroup_count, SLOTS)" if subgroups else "SLOTS" }}; i++) {
        value += shares[sum * SLOTS + i];
    }
    return value;
}
