// The prefix sum of each row, in one workgroup. Each thread sums one segment of the row, and then scans that segment
// starting from the total of the earlier segments.
var<workgroup> stretches: array<f32, THREADS>;

fn run(group: u32, lane: u32) {
    let i = row_index(group, a_shape());
    let len = ceil_div(p.a_n0, THREADS);
    let end = min((lane + 1u) * len, p.a_n0);
    var sum = 0.0;
    for (var k = lane * len; k < end; k++) { sum += a_get(a_element(vec4u(k, i))); }
    stretches[lane] = sum;
    workgroupBarrier();
    sum = 0.0;
    for (var before = 0u; before < lane; before++) { sum += stretches[before]; }
    for (var k = lane * len; k < end; k++) {
        sum += a_get(a_element(vec4u(k, i)));
        out_put(out_element(vec4u(k, i)), sum);
    }
}
