//! Loads, checks and ranks ggml backend plugins.

#[allow(dead_code)]
mod boundary;
