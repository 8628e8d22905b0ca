{#- Macros for workgroup memory that cooperative matrices load from. Places and pitches count vectors of eight halves. -#}

#macro halves(name, len)
// naga takes a matrix's element type from the memory that it is loaded from.
var<workgroup> {{ name }}: array<vec4h, {{ 2 * len }}>;

fn put_{{ name }}(at: u32, halves: vec4u) {
    {{ name }}[2u * at] = bitcast<vec4h>(halves.xy);
    {{ name }}[2u * at + 1u] = bitcast<vec4h>(halves.zw);
}
#endmacro

{#- `load` is `coopLoad` where a matrix's columns lie `pitch` apart, and `coopLoadT` where its rows do. #}
#macro block(load, role, name, at, pitch)
{{- load }}<coop_mat16x16<f16, {{ role }}>>(&{{ name }}[2u * ({{ at }})], 2u * {{ pitch }}){{ "" -}}
#endmacro
