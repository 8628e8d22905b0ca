{#- Macros for the workgroup memory that cooperative matrices load from. Offsets and pitches count 8-half vectors. -#}

#macro halves(name, len)
// The array has F16 elements because naga infers a matrix's element type from the memory that it is loaded from.
var<workgroup> {{ name }}: array<vec4h, {{ 2 * len }}>;

fn put_{{ name }}(at: u32, halves: vec4u) {
    {{ name }}[2u * at] = bitcast<vec4h>(halves.xy);
    {{ name }}[2u * at + 1u] = bitcast<vec4h>(halves.zw);
}
#endmacro

{#- Loads a 16x16 block. `load` is `coopLoad` if its columns are `pitch` apart, and `coopLoadT` if its rows are. #}
#macro block(load, role, name, at, pitch)
{{- load }}<coop_mat16x16<f16, {{ role }}>>(&{{ name }}[2u * ({{ at }})], 2u * {{ pitch }}){{ "" -}}
#endmacro
