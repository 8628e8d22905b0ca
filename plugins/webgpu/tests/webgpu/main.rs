//! The plugin file inside real ggml releases, on Mesa's software adapter or on a GPU where there is one.

mod applications;
mod devices;
mod fusion;
mod graphs;
mod indices;
mod kv_cache;
mod memory;
mod nan;
mod outliers;
mod rig;
