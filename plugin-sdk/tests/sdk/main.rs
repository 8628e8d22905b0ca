//! Tests the SDK through the C functions of real ggml cores.

// These tests act as the C application: every `unsafe` block calls the core with objects that the test keeps alive.
#![allow(clippy::undocumented_unsafe_blocks)]

mod application;
mod decoding;
mod failures;
mod fallback;
mod loading;
mod optional_slots;
mod scripted;
mod views;
