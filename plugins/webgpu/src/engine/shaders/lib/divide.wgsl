// Correctly rounded division: a GPU's own may be off by 2 ULP. The remainder is computed from 12-bit halves, whose
// products are exact.
fn divide(a: f32, b: f32) -> f32 {
    if b == 0.0 { return 0.0; }
    // A GPU divides by multiplying. Clearing the last bit keeps the compiler from fusing that into the subtraction below,
    // which would give the remainder of the unrounded quotient.
    let bits = bitcast<vec2u>(vec2f(a / b, b)) & vec2u(~1u, ~0u);
    let rough = bitcast<vec2f>(bits);
    let high = bitcast<vec2f>(bits & vec2u(0xfffff000u));
    let low = rough - high;
    return rough.x + (a - high.x * high.y - high.x * low.y - low.x * high.y - low.x * low.y) / b;
}
