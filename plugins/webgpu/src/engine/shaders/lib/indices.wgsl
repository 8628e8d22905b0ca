// Bounds checks for indices that come from tensor data. The first bad index is recorded for `bad_index.rs` to report.
struct BadIndex { found: atomic<u32>, operation: u32, index: vec2u, limit: u32 }
@group(0) @binding({{ bad_index_binding }}) var<storage, read_write> bad_index: BadIndex;

#for name in index_operations
const {{ name }} = {{ loop.index0 }}u;
#endfor

// The expert id -1, for which MUL_MAT_ID gives zeros and ADD_ID adds nothing.
const NO_EXPERT = 0xffffffffu;

// Sign-extends an I32 to the low and high words of an I64.
fn widened(index: u32) -> vec2u {
    return vec2u(index, bitcast<u32>(bitcast<i32>(index) >> 31u));
}

// Whether the 64-bit index is in `0..limit`. If not, it is recorded and the stream's next synchronization fails.
fn check_index(index: vec2u, limit: u32, operation: u32) -> bool {
    if index.y == 0u && index.x < limit { return true; }
    if atomicOr(&bad_index.found, 1u) == 0u {
        bad_index.operation = operation;
        bad_index.index = index;
        bad_index.limit = limit;
    }
    return false;
}
