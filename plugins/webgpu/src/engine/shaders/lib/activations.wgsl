// Reads eight activations. Before an RMS norm, it multiplies them by the norm's weights and adds up their squares.
fn input_eight(column: u32, k: u32, squares: ptr<function, f32>) -> Eight {
    let v = x_eight(column, k);
#if gain
    *squares += dot(v[0], v[0]) + dot(v[1], v[1]);
    let gains = gain_eight(p.gain_at, k);
    return Eight(v[0] * gains[0], v[1] * gains[1]);
#else
    return v;
#endif
}
