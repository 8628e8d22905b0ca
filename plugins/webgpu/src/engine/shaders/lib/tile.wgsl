// The tile of a matrix product that a workgroup takes. With experts, its columns come from one expert's list.
struct Tile {
    first_row: u32,
    first_column: u32,
    // The batch, or the expert in `.x`.
    batch: vec2u,
    weights: u32,
    // The length of the sums: none for the columns that chose no expert.
    width: u32,
    // Where workgroups share out the sums, its share. Each has a plane of the result.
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

// A column's position in the result.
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

// What a column's sums must be multiplied by: the scale of its F16 activations, or NaN for a bad expert id.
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

// Rows and columns past the edge repeat the last one, and their results are dropped.
fn weights_row(tile: Tile, row: u32) -> u32 {
    return tile.weights + min(tile.first_row + row, p.w_n1 - 1u) * p.w_s1;
}

fn input_column(tile: Tile, column: u32, count: u32) -> u32 {
    let i = column_index(tile, min(tile.first_column + column, count - 1u));
    return x_row(vec3u(i.x % p.x_n1, i.yz));
}
