//! From folders to devices: discover, read, probe, rank, load, select.

mod announce;
mod appeal;
#[cfg(unix)]
pub(crate) mod application;
mod bundled;
mod candidate;
mod choose_core;
pub(crate) mod discover;
pub(crate) mod environment;
mod examine;
pub(crate) mod file_name;
mod host;
pub(crate) mod library;
pub(crate) mod limits;
pub(crate) mod linked;
mod load;
mod neighbours;
pub(crate) mod options;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
pub(crate) mod os;
pub(crate) mod probe;
pub(crate) mod rank;
mod refusal;
mod registry;
pub(crate) mod report;
mod select;
pub(crate) mod text;

#[cfg(feature = "cli")]
pub(crate) use examine::Survey;
pub use host::Host;
#[cfg(feature = "cli")]
pub(crate) use library::{Dependency, Location, exports};
pub use options::{LoadOptions, Probe};
pub use report::{CoreReport, DeviceReport, DroppedDeviceReport, Origin, PlaceReport, PluginReport, Report, Verdict};
