//! Tests the reference backend in real ggml releases: against upstream's `test-backend-ops`, the stock CPU backend,
//! known answers and llama.cpp.

// These tests act as a C application: every unsafe block calls ggml with objects that the test keeps alive.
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
