// Fills a row with minus infinity, and then copies the mask's values to the chosen columns. Each workgroup handles one
// row. An index that is out of range is ignored, and a negative one has wrapped around to a huge one.
fn keep(column: u32, i: vec3u) {
    if column < p.out_n0 {
        out_put_bits(out_element(vec4u(column, i)), mask_bits(mask_element(vec4u(column, i % mask_shape().yzw))));
    }
}

fn is_scored(pick: u32, i: vec3u) -> bool {
#if scores
    if pick >= p.scores_n0 { return false; }
    let bits = scores_word(scores_element(vec4u(pick, i)));
    return bits != MINUS_INFINITY_BITS && !is_nan(bitcast<vec4f>(vec4u(bits))).x;
#else
    return true;
#endif
}

fn run(group: u32, lane: u32) {
    let i = row_index(group, out_shape());
    for (var column = lane; column < p.out_n0; column += THREADS) {
        out_put_bits(out_element(vec4u(column, i)), {{ "0xfc00u" if out.type == "F16" else "MINUS_INFINITY_BITS" }});
    }
    storageBarrier();
    let block_len = {{ "p.blocks_n0" if blocks else "1u" }};
    for (var item = lane; item < p.picks_n0 * block_len; item += THREADS) {
        let pick = picks_word(picks_element(vec4u(item / block_len, i)));
        if !is_scored(pick, i) { continue; }
#if blocks
        if pick < p.blocks_n1 { keep(blocks_word(blocks_element(vec4u(item % block_len, pick, 0u, 0u))), i); }
#else
        keep(pick, i);
#endif
    }
#if extra
    for (var item = lane; item < p.extra_n0; item += THREADS) { keep(extra_word(extra_element(vec4u(item, i))), i); }
#endif
}
