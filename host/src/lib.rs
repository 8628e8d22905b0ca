//! Loads, checks and ranks ggml backend plugins.

#![cfg_attr(not(feature = "cli"), allow(dead_code, reason = "the probe's side of the loader runs in the command"))]

#[cfg(feature = "cli")]
mod bench;
mod boundary;
#[cfg(feature = "check")]
pub mod check;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod embedding;
mod error;
mod fallback;
#[cfg(all(unix, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod graph;
#[cfg(feature = "cli")]
mod install;
mod ladder;
mod loader;
#[cfg(feature = "cli")]
mod model;
mod rpc;
mod runtime;

pub use error::{Error, Result};
pub use fallback::{FallbackReason, FallbackReport, FellBack};
pub use ggml_plugin_abi::diagnostics::Diagnostics;
pub use ggml_plugin_abi::{BufferUsage, Core, DeviceType, EntryPoints, Type, TypeInfo};
pub use graph::{
    Attention, Context, Element, Glu, Graph, InPlace, Pool, Resample, Rope, RopeMode, Scheduler, Shape, SoftMax,
    SortOrder, Split, Tensor, Unary, Window, Yarn, tensor_types, type_info,
};
pub use ladder::{Ladder, Ready};
pub use loader::{
    CoreReport, DeviceReport, DroppedDeviceReport, Host, LoadOptions, Origin, PlaceReport, PluginReport, Probe, Report,
    Verdict,
};
pub use runtime::{Backend, Buffer, BufferType, Caps, Device, Event, Memory, PendingRead, Stream};

#[cfg(all(doctest, feature = "check"))]
#[doc = concat!(include_str!("../../docs/loading.md"), include_str!("../../docs/check.md"))]
struct Manual;

/// The same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(3);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
