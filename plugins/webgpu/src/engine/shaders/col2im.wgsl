// Adds patches back into an image. Each thread sums the taps that fall on one element of the result.
fn run(group: u32, lane: u32) {
    let i = element_index(group * THREADS + lane, out_shape());
    if i.w >= p.out_n3 { return; }
    let padded = i.xy + vec2u(p.padding_x, p.padding_y);
    let stride = vec2u(p.stride_x, p.stride_y);
    var sum = 0.0;
    for (var y = 0u; y < p.size_y; y++) {
        for (var x = 0u; x < p.size_x; x++) {
            let reach = vec2u(x * p.dilation_x, y * p.dilation_y);
            let position = (padded - reach) / stride;
            if all(reach <= padded) && all(position * stride + reach == padded) && all(position < a_shape().yz) {
                sum += a_get(a_element(vec4u((i.z * p.size_y + y) * p.size_x + x, position, i.w)));
            }
        }
    }
    out_put(out_element(i), sum);
}
