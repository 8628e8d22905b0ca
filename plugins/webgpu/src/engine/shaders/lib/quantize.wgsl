// Turns 32 elements of `a` into one block of `out`, rounding as ggml's CPU does.
// Inputs with few bits often fall exactly between two levels, so the last bit of each step matters.
#set levels = 32 if out.type in ["Q5_0", "Q5_1"] else 16
#set has_minimum = out.type in ["Q4_1", "Q5_1"]

// The nearest quotient, where a GPU's own may be two steps off. Products of the 12-bit halves are exact.
fn divide(a: f32, b: f32) -> f32 {
    if b == 0.0 { return 0.0; }
    let rough = vec2f(a / b, b);
    let high = bitcast<vec2f>(bitcast<vec2u>(rough) & vec2u(0xfffff000u));
    let low = rough - high;
    return rough.x + (a - high.x * high.y - high.x * low.y - low.x * high.y - low.x * low.y) / b;
}

fn quantize(row: u32, k: u32, block: u32) {
    var x: array<f32, 32>;
    for (var i = 0u; i < 32u; i += 8u) {
        let v = a_eight(row, k + i);
#for e in range(8)
        x[i + {{ e }}u] = v[{{ e // 4 }}][{{ e % 4 }}];
#endfor
    }
    var least = x[0];
    var most = x[0];
    var extreme = 0.0;
    for (var i = 0u; i < 32u; i++) {
        least = min(least, x[i]);
        most = max(most, x[i]);
        if abs(x[i]) > abs(extreme) { extreme = x[i]; }
    }
#if out.type == "Q8_0"
    let scale = divide(abs(extreme), 127.0);
#elif has_minimum
    let scale = divide(most - least, {{ levels - 1 }}.0);
    out_put_bits(block + 2u, pack2x16float(vec2f(least, 0.0)));
#else
    let scale = extreme / -{{ levels // 2 }}.0;
#endif
    out_put_bits(block, pack2x16float(vec2f(scale, 0.0)));
    let inverse = {{ "divide(127.0, abs(extreme))" if out.type == "Q8_0" else "divide(1.0, scale)" }};
    let body = block + {{ out.body_at }}u;
#if out.type == "Q8_0"
    for (var i = 0u; i < 32u; i += 2u) {
        let v = vec2f(x[i], x[i + 1u]) * inverse;
        let q = bitcast<vec2u>(vec2i(round(v))) & vec2u(255u);
        out_put_bits(body + i, q.x | (q.y << 8u));
    }
#else
    var fifth = 0u;
    for (var i = 0u; i < 16u; i += 2u) {
        let v = vec4f(x[i], x[i + 16u], x[i + 1u], x[i + 17u]);
        // `min` keeps the product from being fused with the sum.
        let scaled = min({{ "(v - least)" if has_minimum else "v" }} * inverse, vec4f({{ levels }}.0));
        let level = scaled + {{ 0 if has_minimum else levels // 2 }}.5;
        let q = min(vec4u(level), vec4u({{ levels - 1 }}u));
        out_put_bits(body + i, dot(q & vec4u(15u), vec4u(1u, 0x10u, 0x100u, 0x1000u)));
        fifth |= dot(q >> vec4u(4u), vec4u(1u, 0x10000u, 2u, 0x20000u)) << i;
    }
#if levels == 32
    out_put_bits(body - 4u, fifth);
    out_put_bits(body - 2u, fifth >> 16u);
#endif
#endif
}
