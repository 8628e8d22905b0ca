//! Indices that are out of range. Only the GPU sees them, so `lib/indices.wgsl` records the first in a small buffer.

use ggml_plugin_sdk::{Error, Result};

/// The operations that take indices, with what their indices choose. A record holds a position in this list.
pub const OPERATIONS: [(&str, &str); 5] = [
    ("GET_ROWS", "row"),
    ("SET_ROWS", "row"),
    ("MUL_MAT_ID", "expert"),
    ("ADD_ID", "row"),
    ("FLASH_ATTN_EXT", "KV cache row"),
];

/// The size of the shaders' `BadIndex`.
pub const RECORD_BYTES: usize = 24;

/// Fails if the record, as read back from the GPU, holds an index.
pub fn check(record: &[u8]) -> Result<()> {
    let [found, operation, low, high, limit, _]: [u32; 6] = bytemuck::pod_read_unaligned(record);
    if found == 0 {
        return Ok(());
    }
    let (operation, chosen) = OPERATIONS[operation as usize];
    let index = (u64::from(high) << 32 | u64::from(low)).cast_signed();
    Err(Error::Failed(format!("{operation} was given the {chosen} {index}, but there are {limit} to choose from")))
}
