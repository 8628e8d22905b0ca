// The type F8_E4M3: a sign, 4 bits of exponent with a bias of 7, and 3 bits of mantissa. It has NaN but no infinity.

// Decodes the four FP8 values packed in a word.
fn unpack_fp8(word: u32) -> vec4f {
    let bytes = vec4u(word) >> vec4u(0u, 8u, 16u, 24u);
    let code = bytes & vec4u(0x7fu);
    var bits = (code + (120u << 3u)) << vec4u(20u);
    bits = select(bits, bitcast<vec4u>(vec4f(code) * (1.0 / 512.0)), code < vec4u(8u));
    bits = select(bits, vec4u(0x7fc00000u), code == vec4u(0x7fu));
    return bitcast<vec4f>(bits | ((bytes & vec4u(0x80u)) << vec4u(24u)));
}

// Encodes four values, rounding to nearest even and saturating at 448, as ggml's CPU backend does.
fn pack_fp8(v: vec4f) -> u32 {
    let magnitude = min(abs(v), vec4f(448.0));
    let bits = bitcast<vec4u>(magnitude);
    let normal = ((bits + 0x7ffffu + ((bits >> vec4u(20u)) & vec4u(1u))) >> vec4u(20u)) - (120u << 3u);
    let code = select(normal, vec4u(round(magnitude * 512.0)), magnitude < vec4f(1.0 / 64.0));
    let bytes = select(code | ((bitcast<vec4u>(v) >> vec4u(24u)) & vec4u(0x80u)), vec4u(0x7fu), is_nan(v));
    return dot(bytes, vec4u(1u, 0x100u, 0x10000u, 0x1000000u));
}
