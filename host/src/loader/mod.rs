//! From folders of plugin files to devices. [`load`] has the steps of one load, and [`Host`] keeps the result.

mod announce;
mod bundled;
mod candidate;
mod choose_core;
mod conclude;
pub(crate) mod dependencies;
mod discover;
pub(crate) mod drivers;
mod env_defaults;
mod environment;
pub(crate) mod examine;
pub(crate) mod file_name;
mod host;
pub(crate) mod isolate;
pub(crate) mod linked;
mod load;
mod neighbours;
pub(crate) mod options;
pub(crate) mod probe;
pub(crate) mod rank;
mod registry;
pub(crate) mod report;
mod retry;
pub(crate) mod rpc;
mod select;

#[cfg(feature = "cli")]
pub use choose_core::core_in;
pub(crate) use env_defaults::EnvDefaults;
pub use host::Host;
pub use options::{LoadOptions, Probe};
pub use report::{CoreReport, DeviceReport, DroppedDeviceReport, Origin, PlaceReport, PluginReport, Report};
