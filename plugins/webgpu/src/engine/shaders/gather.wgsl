// Copies each result element from the source element that `mode` maps it to, or writes zero for padding. Each thread
// handles one element.
#macro copy_from(source, index)
#if same_type
    out_put_bits(to, {{ source }}_bits({{ source }}_element({{ index }})));
#else
    out_put(to, {{ source }}_get({{ source }}_element({{ index }})));
#endif
#endmacro

fn run(group: u32, lane: u32) {
    let element = group * THREADS + lane;
    let i = element_index(element, out_shape());
    if i.w >= p.out_n3 { return; }
    let to = out_element(i);
    let shape = a_shape();
#if mode == "copy"
    {{ copy_from("a", "element_index(element, shape)") }}
#elif mode == "repeat"
    {{ copy_from("a", "i % shape") }}
#elif mode == "concat"
    if all(i < shape) {
        {{ copy_from("a", "i") }}
    } else {
        {{ copy_from("b", "select(i, i - shape, i >= shape)") }}
    }
#else
#if mode == "im2col_3d"
    let tap = element_index(i.x, vec4u(p.size_x, p.size_y, p.size_z, 1u));
    let pixel = vec3u(i.yz, i.w % p.layers) * vec3u(p.stride_x, p.stride_y, p.stride_z)
        + tap.xyz * vec3u(p.dilation_x, p.dilation_y, p.dilation_z);
    let j = vec4u(pixel - vec3u(p.padding_x, p.padding_y, p.padding_z), i.w / p.layers * p.channels + tap.w);
#elif mode == "reflect"
    let last = i32(shape.x) - 1;
    let j = vec4u(u32(last - abs(last - abs(i32(i.x) - i32(p.before0)))), i.yzw);
#elif mode == "im2col"
    let taps = vec2u(p.size_x, p.size_y);
    let tap = vec2u(i.x % taps.x, i.x / taps.x % taps.y);
    let pixel = i.yz * vec2u(p.stride_x, p.stride_y) + tap * vec2u(p.dilation_x, p.dilation_y);
    let j = vec4u(pixel - vec2u(p.padding_x, p.padding_y), i.x / (taps.x * taps.y), i.w);
#else
    let before = vec4u(p.before0, p.before1, p.before2, p.before3);
    let j = {{ "(i + shape - before % shape) % shape" if mode == "wrap" else "i - before" }};
#endif
    // A negative index has wrapped around to a huge one, so one comparison checks both bounds.
    if all(j < shape) {
        {{ copy_from("a", "j") }}
    } else {
        {{ "out_put_bits(to, 0u)" if same_type else "out_put(to, 0.0)" }};
    }
#endif
}
