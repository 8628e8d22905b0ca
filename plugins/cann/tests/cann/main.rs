//! The plugin file against the ACL stand-in, inside real ggml releases.

mod applications;
mod exports;
mod failures;
mod graphs;
mod loading;
mod memory;
mod operations;
mod rig;
mod streams;
