//! Tests the CPU backend in real ggml releases: against naive arithmetic, the reference backend, upstream's
//! `test-backend-ops` and applications.

// These tests act as a C application: every unsafe block calls ggml with objects that the test keeps alive.
#![allow(clippy::undocumented_unsafe_blocks)]

#[macro_use]
extern crate ggml_testkit;

mod accuracy;
mod architectures;
mod fusion;
mod graphs;
mod interruptions;
mod llama;
mod loading;
mod matmul;
mod operations;
mod repacking;
mod rig;
mod stock_fallback;
mod stock_kernels;
mod suite;
mod whisper;
