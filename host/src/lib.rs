//! Loads, checks and ranks [ggml](https://github.com/ggml-org/ggml) backend plugins, and gives Rust programs safe
//! handles to their devices.
//!
//! A ggml build with `GGML_BACKEND_DL` has one *core* (`libggml-base`) and a plugin for each backend, such as
//! `libggml-cuda.so` or `libggml-cpu-haswell.so`. The `cpu` in that name is the plugin's *family*, and `haswell` its
//! *variant*. ggml's own loader opens these files directly, so a faulty one can crash the application or be skipped
//! without a word. This crate first runs each plugin in a child process, the *probe*, loads the best working variant of
//! each family, and gives every file a [`Verdict`] with a reason.
//!
//! | To | Use |
//! | --- | --- |
//! | Load plugins and list their devices | [`Host`], [`LoadOptions`] |
//! | Learn why a plugin was not loaded | [`Host::report`], [`PluginReport`] |
//! | Start the best backend in one call | [`Ladder`] |
//! | Build a graph | [`Context`], [`Tensor`], [`Graph`] |
//! | Run it on one device, or split over several | [`Stream`], [`Scheduler`] |
//! | Send a device's unsupported operations to the CPU | [`Stream::with_fallback`] |
//! | Test a plugin against the reference backend | the `check` module |
//!
//! # Computing a graph
//!
//! A [`Stream`] is what ggml's C API calls `ggml_backend`, and a [`Backend`] is its `ggml_backend_reg`. This example
//! links our CPU backend (the crate `ggml-backend-cpu`) into the program, so it needs no plugin file. To load files
//! instead, start from [`LoadOptions::from_env`] or name a folder with [`LoadOptions::path`].
//!
//! ```
//! # #[cfg(all(feature = "bundled", feature = "cli"))] {
//! use ggml_host::{Context, Graph, Host, LoadOptions, Type};
//!
//! let cpu = ggml_plugin_sdk::entry_points::<ggml_backend_cpu::CpuBackend>();
//! let host = Host::load(&LoadOptions::new().default_places(false).built_in("cpu-rs", cpu))?;
//! let device = host.select("best")?;
//!
//! // Shapes are in ggml's order, row length first: two rows of three weights, and one token.
//! let context = Context::new(host.core()?);
//! let weights = context.tensor(Type::F32, &[3, 2])?;
//! let activations = context.tensor(Type::F32, &[3])?;
//! let result = context.mul_mat(&weights, &activations)?;
//! context.allocate(&device.buffer_type()?)?;
//!
//! weights.write(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! activations.write(&[1.0_f32, 0.0, 2.0])?;
//! device.stream()?.compute(&Graph::new(&[&result])?)?;
//! assert_eq!(result.read::<f32>()?, [7.0, 16.0]);
//!
//! // What would make ggml abort, such as shapes that do not match, is an error.
//! assert!(context.mul_mat(&weights, &result).is_err());
//! # }
//! # Ok::<(), ggml_host::Error>(())
//! ```
//!
//! # Finding out why a plugin did not load
//!
//! A faulty plugin does not fail the load. Its [`PluginReport`] has the cause, and advice for the user. To make a
//! missing device an error, use [`LoadOptions::require`].
//!
//! ```
//! # #[cfg(feature = "bundled")] {
//! use ggml_host::{Host, LoadOptions, Verdict};
//!
//! let host = Host::load(&LoadOptions::new().default_places(false).plugin("missing/libggml-cuda.so"))?;
//! let plugin = &host.report().plugins[0];
//! assert_eq!(plugin.verdict, Verdict::Broken);
//! assert_eq!(plugin.reason.as_deref(), Some("there is no such file"));
//! assert!(plugin.advice.is_some());
//! # }
//! # Ok::<(), ggml_host::Error>(())
//! ```
//!
//! # Starting the best backend
//!
//! A [`Ladder`] tries the device that the user names in `GGML_HOST_DEVICE`, then the application's choice, then the
//! best accelerator, and last the CPU. [`Ladder::start`] also does the loading; [`Ladder::start_on`] takes a host.
//!
//! ```
//! # #[cfg(all(feature = "bundled", feature = "cli"))] {
//! # let cpu = ggml_plugin_sdk::entry_points::<ggml_backend_cpu::CpuBackend>();
//! # let host = ggml_host::Host::load(&ggml_host::LoadOptions::new().default_places(false).built_in("cpu-rs", cpu))?;
//! use ggml_host::{DeviceType, Ladder};
//!
//! // This host has no GPU, so the ladder ends on the CPU, and the summary says why.
//! let ready = Ladder::new().device("gpu").threads(2).start_on(&host)?;
//! assert_eq!(ready.device.device_type(), DeviceType::Cpu);
//! eprintln!("{}", ready.summary);
//! # }
//! # Ok::<(), ggml_host::Error>(())
//! ```
//!
//! # What to keep in mind
//!
//! - A process has one core. The first load chooses it, and later loads use the same one.
//! - The probe is the `ggml-host` command, which must lie near the program or on `PATH`. Without it plugins load
//!   unprobed, with a warning. It contains crashes and hangs but is no sandbox, so search only folders that you trust.
//! - Hosts, backends, devices and buffer types may be used from any thread. Streams, buffers, contexts and tensors stay
//!   on the thread that made them.
//!
//! # Cargo features
//!
//! All three are on by default.
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `bundled` | A ggml core, compiled into the program, for when the plugins come with none |
//! | `check` | The `check` module, with the reference backend |
//! | `cli` | The `ggml-host` command, with its built-in backends |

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
