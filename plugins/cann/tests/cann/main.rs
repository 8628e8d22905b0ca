//! Integration tests of the built plugin, loaded into real ggml releases and running on the ACL stand-in.

mod applications;
mod exports;
mod failures;
mod graphs;
mod loading;
mod memory;
mod operations;
mod rig;
mod streams;
