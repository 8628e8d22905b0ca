//! Tests the built plugin inside real ggml releases, on a GPU if there is one and otherwise on Mesa's software adapter.

mod applications;
mod bindings;
mod devices;
mod fusion;
mod graphs;
mod hadamard;
mod indices;
mod kv_cache;
mod memory;
mod nan;
mod outliers;
mod rig;
mod weights;
mod whisper;
