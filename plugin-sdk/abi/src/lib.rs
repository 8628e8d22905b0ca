//! ggml's backend ABI in every layout that it has had, and the code that finds and measures a process's ggml core.
//!
//! The host and the plugin SDK share this crate. To write a backend, use `ggml-plugin-sdk` instead.
//!
//! The *core* is `libggml-base`. Its vtable structs have changed between releases, and neither its version string nor
//! its `api_version` identifies them. So this crate links no ggml library, and works out the ABI at run time:
//!
//! 1. [`Core::current`] finds the core among the loaded [`Module`]s, or [`Core::open`] loads one.
//! 2. Passing dummy objects to the core's accessors reveals the vtables' sizes and slots, and so the [`Layout`].
//! 3. Building a tiny graph reveals the [`Quirks`], which vary within one layout.
//!
//! A core that matches no known release is refused with a [`CoreError`] that says what differs. For an accepted core,
//! [`Api`] holds the common functions, [`sys`] has the C structs of each layout, and [`procs`] names the functions that
//! backends offer through `get_proc_address`.
//!
//! ```
//! use ggml_plugin_abi::{Core, CoreError, Layout};
//!
//! // Two layouts with different buffer vtables share one `api_version`.
//! assert_eq!(Layout::C.api_version(), Layout::D.api_version());
//! assert_ne!(Layout::C.measurement().buffer_slots, Layout::D.measurement().buffer_slots);
//!
//! match Core::current() {
//!     Ok(core) => println!("ggml {} has layout {}", core.version(), core.layout()),
//!     Err(CoreError::NotLoaded) => println!("this process has not loaded ggml"),
//!     Err(error) => println!("the core is refused: {error}"),
//! }
//! ```

mod core;
pub mod diagnostics;
mod entry_points;
mod kinds;
mod layout;
mod log_sink;
mod module;
pub mod pass_over;
pub mod procs;
pub mod sys;
mod types;
pub mod variant;

pub use crate::core::{Api, Core, CoreError, Quirks, c_text};
pub use entry_points::{EntryPoints, SDK_MARKER};
pub use kinds::{BufferUsage, DeviceType};
pub use layout::{Layout, Measurement};
pub use log_sink::LogSink;
pub use module::{Module, ModuleError};
pub use types::{Type, TypeInfo};
