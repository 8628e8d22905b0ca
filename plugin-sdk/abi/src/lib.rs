//! ggml's backend ABI in every layout, and finding and measuring a process's ggml core.
//!
//! The host and the plugin SDK share this crate. Backend authors use `ggml-plugin-sdk` instead.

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
