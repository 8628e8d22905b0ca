{#- The parts of `quantized.wgsl` for the types that have a codebook (see `codebooks.rs`). -#}

{#- Fetches the low eight bits of unit `j`'s indices into `f.a`, followed by its signs, and the rest into `f.c`. #}
#macro fetch_indices(n, type)
#if type in ["IQ1_S", "IQ1_M", "IQ2_S"]
    f.a.x = {{ n }}_body_word(body + 4u * j);
#else
    f.a.x = {{ n }}_body_word(body + 8u * j);
    f.a.y = {{ n }}_body_word(body + 8u * j + 4u);
#endif
#if type != "IQ1_M"
    f.c.x = {{ n }}_short(head);
#endif
#if type == "IQ1_S"
    f.c.y = {{ n }}_short(body + 32u + 2u * j);
#elif type == "IQ1_M"
    f.c = vec4u(0u, {{ n }}_short(body + 32u + 2u * j), {{ n }}_body_word(body + 48u), {{ n }}_body_word(body + 52u));
#elif type == "IQ2_XS"
    f.c.z = {{ n }}_byte(body + 64u + j);
#elif type == "IQ2_S"
    f.a.z = {{ n }}_body_word(body + 32u + 4u * j);
    f.c.y = {{ n }}_byte(body + 64u + j);
    f.c.z = {{ n }}_byte(body + 72u + j);
#elif type == "IQ3_XXS"
    f.a.z = {{ n }}_body_word(body + 64u + 4u * j);
#elif type == "IQ3_S"
    f.a.z = {{ n }}_body_word(body + 72u + 4u * j);
    f.c.y = {{ n }}_byte(body + 64u + j);
    f.c.z = {{ n }}_byte(body + 104u + j / 2u);
#endif
#endmacro

#macro entries(codebook, indices, components)
vec4u({% for c in components %}{{ codebook }}_entry({{ indices }}.{{ c }}), {% endfor %}){{ "" -}}
#endmacro

{#- Returns the `Unit` for what was fetched. #}
#macro look_up(codebook, type)
#if type in ["IQ1_S", "IQ1_M"]
#if type == "IQ1_S"
    let top = vec4u(f.c.y) >> vec4u(0u, 3u, 6u, 9u);
    let lowered = vec4((f.c.y & 0x8000u) != 0u);
    let scale = d.xx * f32(2u * ((f.c.y >> 12u) & 7u) + 1u) / 8.0;
#else
    let top = vec4u(f.c.y) >> vec4u(0u, 4u, 8u, 12u);
    let lowered = (top & vec4u(8u)) != vec4u();
    // The block's scale is spread over the top four bits of four shorts. The rest of each holds four 3-bit scales.
    let pieces = ((f.c.zw >> vec2u(12u)) & vec2u(15u)) | ((f.c.zw >> vec2u(24u)) & vec2u(0xf0u));
    let levels = select(f.c.z, f.c.w, j >= 4u) >> ((j & 2u) * 8u + j % 2u * 6u);
    let scale = unpack2x16float(pieces.x | (pieces.y << 8u)).x * (2.0 * two_bytes(levels, 3u, 7u) + 1.0) / 8.0;
#endif
    let indices = bytes_of(f.a.x) | ((top & vec4u(7u)) << vec4u(8u));
    // Each group of eight weights is raised or lowered by an eighth, which is one step of a byte.
    let raise = select(vec4u(0x02020202u), vec4u(), lowered);
    return Unit(
        {{ entries(codebook, "indices", "xy") }} + raise.xxyy,
        {{ entries(codebook, "indices", "zw") }} + raise.zzww,
        scale,
        scale * -9.0,
    );
#else
#if type in ["IQ2_XXS", "IQ3_XXS"]
    let packed = f.a.{{ "y" if type == "IQ2_XXS" else "z" }};
    let signs = completed_signs(vec4u(packed) >> vec4u(0u, 7u, 14u, 21u));
    let scale = d.xx * (0.5 + f32(packed >> 28u)) * {{ "0.25" if type == "IQ2_XXS" else "0.5" }};
    let first = bytes_of(f.a.x);
    let second = bytes_of(f.a.y);
#elif type == "IQ2_XS"
    let shorts = f.a.xxyy >> vec4u(0u, 16u, 0u, 16u);
    let signs = completed_signs(shorts >> vec4u(9u));
    let scale = d.x * (0.5 + two_bytes(f.c.z, 4u, 15u)) * 0.25;
    let first = shorts & vec4u(511u);
#elif type == "IQ2_S"
    let signs = f.a.z;
    let scale = d.x * (0.5 + two_bytes(f.c.z, 4u, 15u)) * 0.25;
    let first = bytes_of(f.a.x) | ((vec4u(f.c.y) << vec4u(8u, 6u, 4u, 2u)) & vec4u(0x300u));
#else
    let signs = f.a.z;
    let scale = d.xx * f32(2u * ((f.c.z >> (j % 2u * 4u)) & 15u) + 1u);
    let first = bytes_of(f.a.x) | ((vec4u(f.c.y) << vec4u(8u, 7u, 6u, 5u)) & vec4u(0x100u));
    let second = bytes_of(f.a.y) | ((vec4u(f.c.y) << vec4u(4u, 3u, 2u, 1u)) & vec4u(0x100u));
#endif
#set in_fours = type in ["IQ3_XXS", "IQ3_S"]
    return Unit(
        with_signs({{ entries(codebook, "first", "xyzw" if in_fours else "xy") }}, signs),
        with_signs({{ entries(codebook, "second", "xyzw") if in_fours else entries(codebook, "first", "zw") }}, signs >> 16u),
        scale,
        vec2f(),
    );
#endif
#endmacro
