// Copies rows with type conversion. With `indices` it is SET_ROWS if `scatter` is set, and GET_ROWS otherwise. Each
// thread handles one block of a quantized result, one integer, or eight floats.
#set span = 32 if out.quantized else 1 if out.type == "I32" else 8

#if out.quantized
#set t = out
#include "lib/divide.wgsl"
#include "lib/quantize.wgsl"
#endif

fn run(group: u32, lane: u32) {
    let shape = {{ "a" if scatter else "out" }}_shape();
    let i = element_index(group * THREADS + lane, vec4u(ceil_div(shape.x, {{ span }}u), shape.yzw));
    if i.w >= shape.w { return; }
    var source = i.yzw;
    var destination = i.yzw;
#if indices
    let index = indices_index(indices_element(vec4u(i.yzw % indices_shape().xyz, 0u)));
#if scatter
    if !check_index(index, p.out_n1, SET_ROWS) { return; }
    destination.x = index.x;
#else
    if !check_index(index, p.a_n1, GET_ROWS) {
#if span == 8
        out_put_eight(out_row(destination), i.x * 8u, Eight(vec4f(nan()), vec4f(nan())));
#endif
        return;
    }
    source.x = index.x;
#endif
#endif
#if out.quantized
    let values = array({% for k in range(0, 32, 8) %}a_eight(a_row(source), i.x * 32u + {{ k }}u), {% endfor %});
    out_quantize(values, out_row(destination) + i.x * {{ out.bytes }}u);
#elif span == 1
    out_put_bits(out_element(vec4u(i.x, destination)), a_bits(a_element(vec4u(i.x, source))));
#else
    out_put_eight(out_row(destination), i.x * 8u, a_eight(a_row(source), i.x * 8u));
#endif
}
