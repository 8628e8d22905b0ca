//! Shared helpers for the tests of accelerator plugins: running graphs and transfers on a device through `ggml-host`.

mod fusion;
mod job;
mod random_graph;
mod transfers;

pub use fusion::assert_fusion_is_invisible;
pub use job::{Job, assert_close, assert_same_on, noise, stream_on};
pub use transfers::{assert_ranges_read_back, bytes_of, pattern};
