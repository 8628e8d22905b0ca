// Quantizes 32 values into one block of the operand `t`, with the same rounding as ggml's CPU backend. Low-precision
// inputs often fall exactly between two quantization levels, so the last bit of every intermediate value matters.
// The including shader must include `divide.wgsl`.
#set levels = 32 if t.type in ["Q5_0", "Q5_1"] else 16
#set has_minimum = t.type in ["Q4_1", "Q5_1"]

#if t.type == "IQ4_NL"
#set steps = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
// The index and the value of the IQ4_NL level nearest to `v`.
fn {{ t.name }}_nearest_level(v: f32) -> vec2f {
    var nearest = vec2f(0.0, {{ steps[0] }}.0);
#for i in range(1, 16)
    if v >= {{ (steps[i - 1] + steps[i]) / 2 }} { nearest = vec2f({{ i }}.0, {{ steps[i] }}.0); }
#endfor
    return nearest;
}
#endif

fn {{ t.name }}_quantize(values: array<Eight, 4>, block: u32) {
    var x = array({% for i in range(32) %}values[{{ i // 8 }}][{{ i // 4 % 2 }}][{{ i % 4 }}], {% endfor %});
    // The block, in pieces of 16 bits.
    var shorts = array<u32, {{ t.bytes // 2 }}>();
    var least = x[0];
    var most = x[0];
    var extreme = 0.0;
    var has_nan = false;
    for (var i = 0u; i < 32u; i++) {
        least = min(least, x[i]);
        most = max(most, x[i]);
        if abs(x[i]) > abs(extreme) { extreme = x[i]; }
        has_nan |= is_nan(vec4f(x[i])).x;
    }
#if t.type == "Q8_0"
    var scale = divide(abs(extreme), 127.0);
#elif t.type == "IQ4_NL"
    var scale = divide(extreme, -127.0);
#elif has_minimum
    var scale = divide(most - least, {{ levels - 1 }}.0);
    shorts[1] = to_f16(vec4f(least)).x;
#else
    var scale = extreme / -{{ levels // 2 }}.0;
#endif
    let inverse = {{ "divide(127.0, abs(extreme))" if t.type == "Q8_0" else "divide(1.0, scale)" }};
    let body = {{ t.body_at // 2 }}u;
#if t.type == "Q8_0"
    for (var i = 0u; i < 32u; i += 2u) {
        let v = vec2f(x[i], x[i + 1u]) * inverse;
        let q = bitcast<vec2u>(vec2i(round(v))) & vec2u(255u);
        shorts[body + i / 2u] = q.x | (q.y << 8u);
    }
#elif t.type == "IQ4_NL"
    // Once the levels are chosen, the scale is fitted to them by least squares, weighted by each element's square.
    var fit = vec2f();
    for (var i = 0u; i < 16u; i += 2u) {
        var nibbles = 0u;
        for (var j = 0u; j < 4u; j++) {
            let v = x[i + j / 2u + j % 2u * 16u];
            let nearest = {{ t.name }}_nearest_level(v * inverse);
            fit += v * v * nearest.y * vec2f(v, nearest.y);
            nibbles |= u32(nearest.x) << (4u * j);
        }
        shorts[body + i / 2u] = nibbles;
    }
    scale = divide(fit.x, fit.y);
#else
    var fifth = 0u;
    for (var i = 0u; i < 16u; i += 2u) {
        let v = vec4f(x[i], x[i + 16u], x[i + 1u], x[i + 17u]);
        // The `min` keeps the compiler from fusing the multiplication and the addition into an FMA, which rounds
        // differently.
        let scaled = min({{ "(v - least)" if has_minimum else "v" }} * inverse, vec4f({{ levels }}.0));
        let level = scaled + {{ 0 if has_minimum else levels // 2 }}.5;
        let q = min(vec4u(level), vec4u({{ levels - 1 }}u));
        shorts[body + i / 2u] = dot(q & vec4u(15u), vec4u(1u, 0x10u, 0x100u, 0x1000u));
        fifth |= dot(q >> vec4u(4u), vec4u(1u, 0x10000u, 2u, 0x20000u)) << i;
    }
#if levels == 32
    shorts[body - 2u] = fifth & 0xffffu;
    shorts[body - 1u] = fifth >> 16u;
#endif
#endif
    // Quants cannot represent NaN, so a block that contains one gets a NaN scale.
    shorts[0] = select(to_f16(vec4f(scale)).x, 0x7e00u, has_nan);

    // Part of a word takes two slow atomic operations to store, so only the piece at a block's odd end is stored alone.
    let is_shifted = {{ "(block & 2u) != 0u" if t.bytes % 4 else "false" }};
#for i in range(t.bytes // 4)
#set piece = 2 * i
    {
        let pair = vec2u(shorts[{{ piece }}], shorts[{{ piece + 1 }}]);
        let own = {{ "select(pair, vec2u(pair.y, shorts[" ~ (piece + 2) ~ "]), is_shifted)" if t.bytes % 4 else "pair" }};
        {{ t.name }}_put_word(block + select({{ 4 * i }}u, {{ 4 * i + 2 }}u, is_shifted), own.x | (own.y << 16u));
    }
#endfor
#if t.bytes % 4
    {{ t.name }}_put_bits(block + select({{ t.bytes - 2 }}u, 0u, is_shifted), select(shorts[{{ t.bytes // 2 - 1 }}], shorts[0], is_shifted));
#endif
}
