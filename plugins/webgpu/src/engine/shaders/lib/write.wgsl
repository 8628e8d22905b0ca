// Bindings and write accessors for the operand `t`, whose name is `n`. A kernel writes an operand either eight elements
// at a time or one at a time, never both.
#set by_eights = (n ~ "_put_eight(") in body
#if by_eights and t.aligned and t.bytes == 1
#set cell, cell_bytes = "vec2u", 8
#elif by_eights and t.aligned
#set cell, cell_bytes = "vec4u", 16
#elif t.type == "F16" and f16 and (n ~ "_put_bits(") not in body
#set cell, cell_bytes = "f16", 2
#elif t.type == "F32" and "&out_piece0" in body
#set cell, cell_bytes = "f32", 4
#elif t.bytes == 4
#set cell, cell_bytes = "u32", 4
#else
// Elements are smaller than a word, and other threads may be writing the rest of it, so stores are atomic.
#set cell, cell_bytes = "atomic<u32>", 4
#endif
#set piece_len = piece_bytes // cell_bytes
#for piece in range(t.pieces)
@group(0) @binding({{ t.binding + piece }}) var<storage, read_write> {{ n }}_piece{{ piece }}: array<{{ cell }}>;
#endfor

#if cell == "atomic<u32>"
fn {{ n }}_put_bits(at: u32, bits: u32) {
    let shift = (at & 3u) * 8u;
    let mask = {{ "0xffu" if t.bytes == 1 else "0xffffu" }} << shift;
#else
fn {{ n }}_put_bits(at: u32, bits: {{ cell }}) {
#endif
    let i = at / {{ cell_bytes }}u;
#for piece in range(t.pieces) | reverse
    if {{ "i >= " ~ piece * piece_len ~ "u" if piece else "true" }} {
#set place = n ~ "_piece" ~ piece ~ "[i - " ~ piece * piece_len ~ "u]"
#if cell == "atomic<u32>"
        atomicAnd(&{{ place }}, ~mask);
        atomicOr(&{{ place }}, (bits << shift) & mask);
#else
        {{ place }} = bits;
#endif
        return;
    }
#endfor
}

#if by_eights and t.aligned
fn {{ n }}_put_eight(row: u32, k: u32, v: Eight) {
    let at = row + k * {{ t.bytes }}u;
#if t.type == "F16"
    {{ n }}_put_bits(at, pack_halves(v));
#elif t.type == "BF16"
    let even = vec4u(to_bf16(v[0].x), to_bf16(v[0].z), to_bf16(v[1].x), to_bf16(v[1].z));
    let odd = vec4u(to_bf16(v[0].y), to_bf16(v[0].w), to_bf16(v[1].y), to_bf16(v[1].w));
    {{ n }}_put_bits(at, even | (odd << vec4u(16u)));
#elif t.type == "F8_E4M3"
    {{ n }}_put_bits(at, vec2u(pack_fp8(v[0]), pack_fp8(v[1])));
#else
    {{ n }}_put_bits(at, bitcast<vec4u>(v[0]));
    {{ n }}_put_bits(at + 16u, bitcast<vec4u>(v[1]));
#endif
}
#elif not t.quantized
fn {{ n }}_put(at: u32, value: f32) {
#if cell in ["f16", "f32"]
    {{ n }}_put_bits(at, {{ cell }}(value));
#elif t.type == "F16"
    {{ n }}_put_bits(at, pack2x16float(vec2f(value, 0.0)));
#elif t.type == "BF16"
    {{ n }}_put_bits(at, to_bf16(value));
#elif t.type == "F8_E4M3"
    {{ n }}_put_bits(at, pack_fp8(vec4f(value)));
#elif t.type == "F32"
    {{ n }}_put_bits(at, bitcast<u32>(value));
#else
    {{ n }}_put_bits(at, bitcast<u32>(i32(value)));
#endif
}
#if by_eights
fn {{ n }}_put_eight(row: u32, k: u32, v: Eight) {
#for i in range(8)
    if k + {{ i }}u < p.{{ n }}_n0 { {{ n }}_put(row + (k + {{ i }}u) * p.{{ n }}_s0, v[{{ i // 4 }}][{{ i % 4 }}]); }
#endfor
}
#endif
#endif
