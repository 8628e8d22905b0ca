//! The SDK, driven through the C functions of real cores.

// These tests play the C application: every block calls the core with objects that the test keeps alive.
#![allow(clippy::undocumented_unsafe_blocks)]

mod application;
mod decoding;
mod failures;
mod fallback;
mod loading;
mod optional_slots;
mod scripted;
mod views;
