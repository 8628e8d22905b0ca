// Steps through tiles of 32 keys by the tables of `mask_tiles.wgsl`. A tile that is masked out for all of the workgroup's
// queries is skipped, and the mask of a tile that is all zeros is not read.

// A position in the tiles that have a visible key. It keeps the current word of both tables.
struct Cursor { tile: u32, has_mask: bool, later_visible: u32, masked: u32 }

// The tiles of a workgroup's split of the KV cache, and its row in the tables.
struct Tiles { first: u32, end: u32, row: vec3u }

#if mask
// The words of both tables that hold a tile's bits.
fn words_of(tiles: Tiles, tile: u32) -> vec2u {
    let i = vec4u(tile / 32u, tiles.row);
    return vec2u(visible_word(visible_element(i)), masked_word(masked_element(i)));
}
#endif

fn first_tile(tiles: Tiles) -> Cursor {
#if mask
    let words = words_of(tiles, tiles.first);
    return next_tile(Cursor(tiles.first, false, words.x & (0xffffffffu << (tiles.first % 32u)), words.y), tiles);
#else
    return Cursor(tiles.first, false, 0u, 0u);
#endif
}

// Moves to the next tile with a visible key, or to at least `tiles.end` if there is none.
fn next_tile(cursor: Cursor, tiles: Tiles) -> Cursor {
#if mask
    var first = cursor.tile & ~31u;
    var words = vec2u(cursor.later_visible, cursor.masked);
    while words.x == 0u {
        first += 32u;
        if first >= tiles.end { return Cursor(first, false, 0u, 0u); }
        words = words_of(tiles, first);
    }
    let bit = firstTrailingBit(words.x);
    return Cursor(first + bit, ((words.y >> bit) & 1u) != 0u, words.x & (words.x - 1u), words.y);
#else
    return Cursor(cursor.tile + 1u, false, 0u, 0u);
#endif
}
