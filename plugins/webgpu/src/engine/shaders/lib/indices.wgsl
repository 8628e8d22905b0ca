// Checks the indices that come from a tensor's data, and records the first bad one for `bad_index.rs` to report.
struct BadIndex { found: atomic<u32>, operation: u32, index: vec2u, limit: u32 }
@group(0) @binding({{ bad_index_binding }}) var<storage, read_write> bad_index: BadIndex;

#for name in index_operations
const {{ name }} = {{ loop.index0 }}u;
#endfor

// The id -1, with which MUL_MAT_ID gives zeros and ADD_ID adds nothing.
const NO_EXPERT = 0xffffffffu;

// An I32 as the low and high words of an I64.
fn widened(index: u32) -> vec2u {
    return vec2u(index, bitcast<u32>(bitcast<i32>(index) >> 31u));
}

// Whether the index is from 0 to below `limit`. If it is not, the stream's next wait fails.
fn check_index(index: vec2u, limit: u32, operation: u32) -> bool {
    if index.y == 0u && index.x < limit { return true; }
    if atomicOr(&bad_index.found, 1u) == 0u {
        bad_index.operation = operation;
        bad_index.index = index;
        bad_index.limit = limit;
    }
    return false;
}
