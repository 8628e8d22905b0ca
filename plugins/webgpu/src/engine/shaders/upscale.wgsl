// Resamples images. Each thread computes one element. Coordinates are rounded as on a CPU, since their last bit can
// decide which element is taken.
#include "lib/divide.wgsl"

// The filter's weight at a distance that is measured in its own widths.
fn weight(distance: f32) -> f32 {
#if mode == "bicubic"
    // Keys's cubic convolution kernel, with a = -0.75.
    let inner = (1.25 * distance - 2.25) * distance * distance + 1.0;
    return select(-0.75 * (distance - 1.0) * (distance - 2.0) * (distance - 2.0), inner, distance <= 1.0);
#else
    return max(1.0 - distance, 0.0);
#endif
}

fn run(group: u32, lane: u32) {
    let i = element_index(group * THREADS + lane, out_shape());
    if i.w >= p.out_n3 { return; }
    let scaled = vec4f({% for d in range(4) %}divide(f32(i[{{ d }}]), p.factor{{ d }}), {% endfor %});
    let nearest = min(vec4u(scaled), a_shape() - 1u);
#if mode == "nearest"
    out_put(out_element(i), a_get(a_element(nearest)));
#else
    let size = vec2i(a_shape().xy);
    let place = vec2f(divide(f32(i.x) + p.centre, p.factor0), divide(f32(i.y) + p.centre, p.factor1));
#if mode == "antialiased"
    // The filter widens as the image shrinks, and is normalized over the elements that it covers.
    let width = max(1.0 / vec2f(p.factor0, p.factor1), vec2f(1.0));
    let first = max(vec2i(place - width + p.centre), vec2i());
    let end = min(vec2i(place + width + p.centre), size);
#else
    let width = vec2f(1.0);
    let first = vec2i(floor(place - p.centre)) - {{ 1 if mode == "bicubic" else 0 }};
    let end = first + {{ 4 if mode == "bicubic" else 2 }};
#endif
    var sum = 0.0;
    var weights = 0.0;
    for (var y = first.y; y < end.y; y++) {
        for (var x = first.x; x < end.x; x++) {
            let distance = abs(vec2f(vec2i(x, y)) - (place - p.centre)) / width;
            let share = weight(distance.x) * weight(distance.y);
            sum += share * a_get(a_element(vec4u(vec2u(clamp(vec2i(x, y), vec2i(), size - 1)), nearest.zw)));
            weights += share;
        }
    }
    out_put(out_element(i), sum{{ " / select(weights, 1.0, weights == 0.0)" if mode == "antialiased" else "" }});
#endif
}
