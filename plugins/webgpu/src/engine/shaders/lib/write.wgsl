// Write accessors for the operand `t`, whose name is `n` and whose binding is `memory`. A kernel writes an operand
// either eight elements at a time or one at a time, never both. `cells.rs` chooses the binding's type from that.
#set by_eights = (n ~ "_put_eight(") in body
#set cell = memory.cell
#set is_atomic = cell == "atomic<u32>"
#set is_partial = is_atomic and t.bytes != 4 and not (by_eights and t.aligned)

// `put_bits` stores a whole cell, or one element that is part of a word: 16 bits, if the type is quantized.
#for name, is_partial in [("bits", is_partial)] + ([("word", false)] if t.quantized else [])
fn {{ n }}_put_{{ name }}(at: u32, bits: {{ "u32" if is_atomic else cell }}) {
#if is_partial
    let shift = (at & 3u) * 8u;
    let mask = {{ "0xffu" if t.bytes == 1 else "0xffffu" }} << shift;
#endif
    let i = at / {{ memory.cell_bytes }}u;
#for piece in range(memory.pieces) | reverse
    if {{ "i >= " ~ piece * memory.piece_len ~ "u" if piece else "true" }} {
#set place = memory.name ~ "_piece" ~ piece ~ "[i - " ~ piece * memory.piece_len ~ "u]"
#if is_partial
        atomicAnd(&{{ place }}, ~mask);
        atomicOr(&{{ place }}, (bits << shift) & mask);
#elif is_atomic
        atomicStore(&{{ place }}, bits);
#else
        {{ place }} = bits;
#endif
        return;
    }
#endfor
}
#endfor

#if by_eights and t.aligned
#set words = 2 if t.bytes == 1 else 4
fn {{ n }}_put_vector(at: u32, bits: vec{{ words }}u) {
#if memory.cell_bytes == 4
#for i in range(words)
    {{ n }}_put_bits(at + {{ 4 * i }}u, bits[{{ i }}]);
#endfor
#else
    {{ n }}_put_bits(at, bits);
#endif
}

fn {{ n }}_put_eight(row: u32, k: u32, v: Eight) {
    let at = row + k * {{ t.bytes }}u;
#if t.type == "F16" and intermediate
    {{ n }}_put_vector(at, pack_halves(v));
#elif t.type == "F16"
    let even = to_f16(vec4f(v[0].xz, v[1].xz));
    {{ n }}_put_vector(at, even | (to_f16(vec4f(v[0].yw, v[1].yw)) << vec4u(16u)));
#elif t.type == "BF16"
    let even = vec4u(to_bf16(v[0].x), to_bf16(v[0].z), to_bf16(v[1].x), to_bf16(v[1].z));
    let odd = vec4u(to_bf16(v[0].y), to_bf16(v[0].w), to_bf16(v[1].y), to_bf16(v[1].w));
    {{ n }}_put_vector(at, even | (odd << vec4u(16u)));
#elif t.type == "F8_E4M3"
    {{ n }}_put_vector(at, vec2u(pack_fp8(v[0]), pack_fp8(v[1])));
#else
    {{ n }}_put_vector(at, bitcast<vec4u>(v[0]));
    {{ n }}_put_vector(at + 16u, bitcast<vec4u>(v[1]));
#endif
}
#elif not t.quantized
fn {{ n }}_put(at: u32, value: f32) {
#if cell == "f32"
    {{ n }}_put_bits(at, value);
#elif cell == "f16"
    {{ n }}_put_bits(at, bitcast<vec2h>(to_f16(vec4f(value)).x).x);
#elif t.type == "F16"
    {{ n }}_put_bits(at, to_f16(vec4f(value)).x);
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
