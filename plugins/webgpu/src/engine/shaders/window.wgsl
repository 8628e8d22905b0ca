// Pooling and depthwise convolution. Each thread computes one result element from a window of one plane of `a`.
fn run(group: u32, lane: u32) {
    let i = element_index(group * THREADS + lane, out_shape());
    if i.w >= p.out_n3 { return; }
    let corner = i.xy * vec2u(p.stride_x, p.stride_y) - vec2u(p.padding_x, p.padding_y);
    var value = {{ "-3.4028234e38" if mode == "max" else "0.0" }};
    var covered = 0u;
    for (var y = 0u; y < p.size_y; y++) {
        for (var x = 0u; x < p.size_x; x++) {
            // A negative index has wrapped around to a huge one, so one comparison checks both bounds.
            let pixel = corner + vec2u(x * p.dilation_x, y * p.dilation_y);
            if any(pixel >= a_shape().xy) { continue; }
            let element = a_get(a_element(vec4u(pixel, i.zw)));
            covered++;
#if mode == "max"
            value = keep_nan(vec4f(value), keep_nan(vec4f(element), vec4f(max(value, element)))).x;
#elif taps
            value += element * taps_get(taps_element(vec4u(x, y, 0u, i.z)));
#else
            value += element;
#endif
        }
    }
#if mode == "mean"
    value /= f32(p.size_x * p.size_y);
#elif mode == "mean_inside"
    value /= f32(max(covered, 1u));
#endif
    out_put(out_element(i), value);
}
