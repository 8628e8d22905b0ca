// Workgroup-wide sum and maximum of `Reduced`, a type that the including shader defines. Every thread must call them,
// and every thread gets the result. The array is sized for the smallest subgroups, because the driver may pick a
// different subgroup size for each pipeline.
var<workgroup> reduced: array<Reduced, {{ threads // smallest_subgroup if subgroups else threads }}>;

#for name, across, join in [("sum_all", "subgroupAdd", "add"), ("max_all", "subgroupMax", "max")]
fn {{ name }}(value: Reduced, lane: u32) -> Reduced {
#if subgroups
    let own = {{ across }}(value);
    if subgroup_lane == 0u { reduced[subgroup] = own; }
    workgroupBarrier();
    var result = reduced[0];
    for (var i = 1u; i < subgroup_count; i++) { result = {{ join }}(result, reduced[i]); }
#else
    reduced[lane] = value;
    workgroupBarrier();
    for (var reach = THREADS / 2u; reach > 0u; reach /= 2u) {
        if lane < reach { reduced[lane] = {{ join }}(reduced[lane], reduced[lane + reach]); }
        workgroupBarrier();
    }
    let result = reduced[0];
#endif
    workgroupBarrier();
    return result;
}
#endfor

fn add(a: Reduced, b: Reduced) -> Reduced {
    return a + b;
}
