//! Loads, checks and ranks ggml backend plugins.
