//! The reference backend in real ggml releases: against upstream's suite, the stock CPU, known answers and llama.cpp.

// These tests play the C application: every block calls the core with objects that the test keeps alive.
#![allow(clippy::undocumented_unsafe_blocks)]

#[macro_use]
extern crate ggml_testkit;

mod bad_input;
mod beyond_the_suite;
mod custom;
mod exactness;
mod ggml;
mod llama;
mod stream;
mod suite;
