// RoPE's cosine and sine for one pair of elements, with YaRN scaling. `step` is the frequency index, which equals
// `pair` in every mode except vision.
fn rotation(position: u32, pair: u32, step: u32) -> vec2f {
    var angle = f32(bitcast<i32>(positions_word(p.positions_at + position * 4u))) * exp2(p.log_step * f32(step));
#if factors
    angle /= factors_get(p.factors_at + pair * 4u);
#endif
    let plain = (1.0 - saturate((f32(pair) - p.ramp_start) * p.ramp_slope)) * p.ext_factor;
    let turned = principal(vec4f(angle * (p.freq_scale * (1.0 - plain) + plain))).x;
    return vec2f(cos(turned), sin(turned)) * p.magnitude;
}
