//! The ABI crate against real releases.

mod cores;
mod headers;
mod patched;
