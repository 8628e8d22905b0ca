// How the sums of matmul_cooperative.wgsl reach the result when they cannot be stored as they are.
const ONE_BITS = 0x3f800000u;

// A subgroup has 32 columns, and each of its threads knows one of them.
struct Column { at: u32, scale: f32 }

fn column_of(tile: Tile, column: u32) -> Column {
    return Column(result_column(tile, column), column_scale(tile, column));
}

fn is_finite(value: f32) -> bool {
    return (bitcast<u32>(value) & 0x7f800000u) != 0x7f800000u;
}

// Stores a block, of which a thread takes one row and every other column. Says whether the thread's first sum is finite.
// `first_column` and `columns` count within the subgroup's own.
fn put_block(block: coop_mat16x16<f32, C>, own: Column, first_row: u32, first_column: u32, columns: u32) -> bool {
    let to = &results[subgroup * 256u];
    coopStore(block, to, 16u);
    workgroupBarrier();
    let row = first_row + subgroup_lane % 16u;
    let finite = is_finite(results[subgroup * 256u + subgroup_lane]);
    for (var i = 0u; i < 8u; i++) {
        let column = first_column + 2u * i + subgroup_lane / 16u;
        let at = subgroupShuffle(own.at, column);
        let value = results[subgroup * 256u + 32u * i + subgroup_lane] * subgroupShuffle(own.scale, column);
        if row < p.w_n1 && column < columns { out_put(at + row * 4u, value); }
    }
    workgroupBarrier();
    return finite;
}

#if may_overflow
// Of the blocks of all subgroups, so the whole workgroup gets the same answer.
fn is_first_column_finite(block: coop_mat16x16<f32, C>) -> bool {
    let to = &results[subgroup * 256u];
    coopStore(block, to, 16u);
    workgroupBarrier();
    var finite = true;
#for pair in range(threads // 64)
    finite &= is_finite(results[{{ 512 * pair }}u + subgroup_lane / 16u * 256u + subgroup_lane % 16u]);
#endfor
    workgroupBarrier();
    return subgroupAll(finite);
}

// Replaces all that this thread stored in `put_block`. It is slow, but takes weights that F16 cannot hold.
fn multiply_in_f32(tile: Tile, corner: vec2u, count: u32, steps: vec2u) {
    for (var i = 0u; i < {{ 16 * down }}u; i++) {
        let own = corner + vec2u(i / 16u * 16u + subgroup_lane % 16u, i % 16u * 2u + subgroup_lane / 16u);
        let place = vec2u(tile.first_row, tile.first_column) + own;
        if place.x >= p.w_n1 || place.y >= count { continue; }
        var sum = 0.0;
        for (var eight = steps.x * 8u; eight < steps.y * 8u; eight++) {
            let k = own_eight(eight / 8u, eight / 4u % 2u, eight % 4u);
            if k >= tile.width { continue; }
            let a = w_eight(weights_row(tile, own.x), k);
            let b = x_eight(input_column(tile, own.y, count), k);
            sum += dot(a[0], b[0]) + dot(a[1], b[1]);
        }
        out_put(result_column(tile, place.y) + place.x * 4u, sum * column_scale(tile, place.y));
    }
}
#endif
