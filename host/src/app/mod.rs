//! Working with an existing ggml application: standing in for its loader, installing plugins into it, and judging the
//! devices against its model. The public items here serve the C library, and are no part of this crate's API.

#[cfg(any(target_os = "linux", feature = "cli"))]
mod markers;
#[cfg(target_os = "linux")]
mod obstacle;
mod options;
#[cfg(target_os = "linux")]
mod stock_search;

// Only the command uses these.
#[cfg(feature = "cli")]
pub(crate) mod application;
#[cfg(feature = "cli")]
pub(crate) mod apps;
#[cfg(feature = "cli")]
pub(crate) mod bench;
#[cfg(feature = "cli")]
pub(crate) mod diagnosis;
#[cfg(feature = "cli")]
pub(crate) mod gpus;
#[cfg(feature = "cli")]
pub(crate) mod install;
#[cfg(feature = "cli")]
pub(crate) mod model;
#[cfg(all(feature = "cli", target_os = "linux"))]
pub(crate) mod preload;
#[cfg(all(feature = "cli", target_os = "linux"))]
pub(crate) mod trace;
#[cfg(feature = "cli")]
pub(crate) mod tune;

#[cfg(target_os = "linux")]
pub use {obstacle::Obstacle, stock_search::files_that_stock_opens};
