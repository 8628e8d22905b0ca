//! Integration tests of the built plugin, loaded into real ggml releases and running on the ACL stand-in.

mod applications;
mod experts;
mod exports;
mod failures;
mod graphs;
mod loading;
mod memory;
mod missing;
mod models;
mod operations;
mod rig;
mod samples;
mod streams;
