//! Everything that differs between a native plugin and a browser: the exports, finding adapters, and waiting.
//!
//! A native thread blocks. A browser's thread may not, so there the WebAssembly stack is suspended instead.

#[cfg_attr(not(target_os = "emscripten"), path = "native.rs")]
#[cfg_attr(target_os = "emscripten", path = "browser.rs")]
mod current;
#[cfg(not(any(target_vendor = "apple", target_family = "wasm")))]
mod vulkan;

pub use current::{MAPS_DIRECTLY, Submission, Timeline, adapters, block_on, highest_tier, request_device, wake};
