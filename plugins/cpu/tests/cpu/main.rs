//! The CPU backend in real ggml releases: against naive arithmetic, the reference, upstream's suite and applications.

// These tests play the C application: every block calls the core with objects that the test keeps alive.
#![allow(clippy::undocumented_unsafe_blocks)]

#[macro_use]
extern crate ggml_testkit;

mod accuracy;
mod fusion;
mod graphs;
mod interruptions;
mod llama;
mod loading;
mod neighbours;
mod products;
mod repacking;
mod rig;
mod stock_kernels;
mod suite;
mod whisper;
