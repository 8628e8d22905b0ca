//! "Why is my GPU not used?", on machines that the tests lay out, with the real Vulkan plugin and loader.

mod cuda;
mod hardware;
mod libraries;
mod listing;
mod machine;
#[path = "../loading/support.rs"]
#[expect(dead_code, reason = "the loader's tests use the rest")]
mod support;
mod vulkan;
