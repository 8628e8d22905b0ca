//! Tests the ABI crate against real ggml releases.

mod cores;
mod headers;
mod patched;
