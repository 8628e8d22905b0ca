//! Reports out-of-range row and expert indices.
//!
//! Indices are tensor data, which only the GPU sees. `lib/indices.wgsl` records the first bad index in a small buffer,
//! and the stream reads that record back when it synchronizes.

use ggml_plugin_sdk::{Error, Result};

/// The operations that take indices, each with the noun for what its indices select. A record identifies its operation
/// by the position in this list.
pub const OPERATIONS: [(&str, &str); 6] = [
    ("GET_ROWS", "row"),
    ("SET_ROWS", "row"),
    ("MUL_MAT_ID", "expert"),
    ("ADD_ID", "row"),
    ("FLASH_ATTN_EXT", "KV cache row"),
    ("SSM_SCAN", "state"),
];

/// The size of the `BadIndex` struct in `lib/indices.wgsl`.
pub const RECORD_BYTES: usize = 24;

/// Fails if the record, as read back from the GPU, reports a bad index.
pub fn check(record: &[u8]) -> Result<()> {
    let [found, operation, low, high, limit, _]: [u32; 6] = bytemuck::pod_read_unaligned(record);
    if found == 0 {
        return Ok(());
    }
    let (operation, chosen) = OPERATIONS[operation as usize];
    let index = (u64::from(high) << 32 | u64::from(low)).cast_signed();
    Err(Error::Failed(format!("{operation} was given the {chosen} {index}, but there are {limit} to choose from")))
}
