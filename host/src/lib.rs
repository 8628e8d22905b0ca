//! Loads, checks and ranks ggml backend plugins.

// From the bottom up: a module uses only those in the groups above it.
mod error;
mod limits;
mod text;
mod verdict;

mod ggml;
mod os;

mod loader;

#[cfg(feature = "check")]
pub mod check;
mod ladder;

#[doc(hidden)]
pub mod app;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(all(target_os = "linux", feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;

pub use error::{Error, Result};
pub use ggml::graph::{
    Attention, Context, Element, Glu, Graph, InPlace, PendingRead, Pool, Resample, Rope, RopeMode, Scheduler, Shape,
    SoftMax, SortOrder, Split, Tensor, Unary, Window, Yarn, tensor_types, type_info,
};
pub use ggml::runtime::{Backend, Buffer, BufferType, Caps, Device, Event, Memory, Stream};
pub use ggml_plugin_abi::diagnostics::Diagnostics;
pub use ggml_plugin_abi::{BufferUsage, Core, DeviceType, EntryPoints, Type, TypeInfo};
pub use ladder::{FallbackReason, FallbackReport, FellBack, Ladder, Ready};
pub use loader::{
    CoreReport, DeviceReport, DroppedDeviceReport, Host, LoadOptions, Origin, PlaceReport, PluginReport, Probe, Report,
};
pub use verdict::Verdict;

// For the command's `main` and the C library, which are separate crates. No part of the API.
#[doc(hidden)]
pub use {
    ggml::runtime::call,
    loader::dependencies::find_library,
    loader::probe::{is_probe, serve as serve_probe},
    os::{modules_loaded_so_far, variable},
    text::escape,
};

#[cfg(all(doctest, feature = "check"))]
#[doc = concat!(include_str!("../../docs/loading.md"), include_str!("../../docs/check.md"))]
struct Manual;

/// The same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(3);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
