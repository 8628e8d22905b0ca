// Hyper-connections: merges a token's residual streams into a layer's input, or spreads the layer's output over them.
// Each thread computes one element.
#include "lib/functions.wgsl"

fn run(group: u32, lane: u32) {
    let i = element_index(group * THREADS + lane, out_shape());
    if i.w >= p.out_n3 { return; }
#if not residual
    var sum = 0.0;
    for (var stream = 0u; stream < p.x_n1; stream++) {
        let source = vec4u(i.x, stream, i.y, 0u);
#if gated
        let weight = sigmoid(vec4f(weights_get(weights_element(source)))).x;
#else
        let weight = weights_get(weights_element(source.yzww));
#endif
        sum += weight * x_get(x_element(source));
    }
    sum *= p.scale;
#else
    var sum = x_get(x_element(i.xzww)) * weights_get(weights_element(i.yzww));
#if mixing
    for (var stream = 0u; stream < p.out_n1; stream++) {
        sum += residual_get(residual_element(vec4u(i.x, stream, i.zw))) * mixing_get(mixing_element(vec4u(i.y, stream, i.zw)));
    }
#else
    sum += residual_get(residual_element(i));
#endif
#endif
    out_put(out_element(i), sum);
}
