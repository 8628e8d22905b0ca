// Reads flash attention's mask eight keys at a time.

// Which logits are not masked. Masked logits are exactly LOWEST, and comparing bits makes NaN count as unmasked.
fn is_visible(logits: vec4f) -> vec4<bool> {
    return bitcast<vec4u>(logits) != bitcast<vec4u>(vec4f(LOWEST));
}

#if mask
// Eight mask values from key `k` on, times the ALiBi slope. Those past the end of the row are zero.
fn mask_logits(row: u32, k: u32, slope: f32) -> Eight {
#if mask.type == "F16" and mask.aligned
    let v = mask_vector(row + k * 2u);
    return Eight(
        vec4f(mask_two_logits(v.x, slope), mask_two_logits(v.y, slope)),
        vec4f(mask_two_logits(v.z, slope), mask_two_logits(v.w, slope)),
    );
#else
    var v = Eight();
#for i in range(8)
    if k + {{ i }}u < p.keys { v[{{ i // 4 }}][{{ i % 4 }}] = mask_logit(row + (k + {{ i }}u) * p.mask_s0, slope); }
#endfor
    return v;
#endif
}
#endif
