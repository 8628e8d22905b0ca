// Maps the bits of a float to an unsigned integer with the same ordering.
fn ordered(bits: u32) -> u32 {
    return select(bits | 0x80000000u, ~bits, bits >= 0x80000000u);
}

// Compares two (key, index) pairs. The index breaks ties, so no two pairs are equal.
fn precedes(first: vec2u, second: vec2u) -> bool {
    return first.x < second.x || (first.x == second.x && first.y < second.y);
}
