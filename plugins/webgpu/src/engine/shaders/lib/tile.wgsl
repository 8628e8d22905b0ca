// Maps a workgroup to its tile of a matmul's result. For MUL_MAT_ID, the tile's columns come from one expert's list
// (see `expert_lists.wgsl`).
struct Tile {
    first_row: u32,
    first_column: u32,
    // The indices along dimensions 2 and 3, or for MUL_MAT_ID the expert in `.x`.
    batch: vec2u,
    weights: u32,
    // The length of the K dimension, or 0 for the columns that are routed to no expert.
    width: u32,
    // With split-K, the index of this workgroup's split. Each split writes its own plane of the result.
    split: u32,
}

fn tile_of(group: u32) -> Tile {
    let across = ceil_div(p.columns, {{ tile_columns }}u);
    let down = ceil_div(p.w_n1, {{ tile_rows }}u);
    let plane = group / across / down;
    var tile = Tile(group / across % down * {{ tile_rows }}u, group % across * {{ tile_columns }}u, vec2u(), p.w_at, p.w_n0, 0u);
#if lists
    tile.batch.x = plane;
    tile.weights = p.w_at + plane * p.w_s2;
    if plane == p.w_n2 { tile.width = 0u; }
#elif split
    tile.split = plane;
#else
    tile.batch = vec2u(plane % p.x_n2, plane / p.x_n2);
    tile.weights = w_row(vec3u(0u, tile.batch / vec2u(p.x_n2 / p.w_n2, p.x_n3 / p.w_n3)));
#endif
    return tile;
}

#if lists
var<workgroup> listed: u32;

fn column_count(tile: Tile, lane: u32) -> u32 {
    if lane == 0u { listed = lists_word(lists_row(vec3u(tile.batch.x, 0u, 0u))); }
    return workgroupUniformLoad(&listed);
}

fn list_entry(tile: Tile, column: u32) -> u32 {
    return lists_word(lists_row(vec3u(tile.batch.x, 0u, 0u)) + 4u + column * 4u);
}

// A column's indices along dimensions 1 to 3 of the result.
fn column_index(tile: Tile, column: u32) -> vec3u {
    let choice = list_entry(tile, column) & ~BAD_ID;
    return vec3u(choice % p.out_n1, choice / p.out_n1, 0u);
}
#else
fn column_count(tile: Tile, lane: u32) -> u32 {
    return p.columns;
}

fn column_index(tile: Tile, column: u32) -> vec3u {
    return vec3u(column, tile.batch);
}
#endif

fn result_column(tile: Tile, column: u32) -> u32 {
    return out_row(column_index(tile, column) + vec3u(0u, tile.split, 0u));
}

// The factor for a column's results: the scale of its F16 activations, or NaN for an out-of-range expert id.
fn column_scale(tile: Tile, column: u32) -> f32 {
#if lists
    if (list_entry(tile, column) & BAD_ID) != 0u { return nan(); }
#endif
#if scales
    let i = column_index(tile, column);
    return scales_get(scales_row({{ "vec3u(i.x % p.x_n1, i.yz)" if lists else "i" }}));
#else
    return 1.0;
#endif
}

// Rows and columns past the matrix's edge are clamped to the last one, and their results are discarded.
fn weights_row(tile: Tile, row: u32) -> u32 {
    return tile.weights + min(tile.first_row + row, p.w_n1 - 1u) * p.w_s1;
}

fn input_column(tile: Tile, column: u32, count: u32) -> u32 {
    let i = column_index(tile, min(tile.first_column + column, count - 1u));
    return x_row(vec3u(i.x % p.x_n1, i.yz));
}
