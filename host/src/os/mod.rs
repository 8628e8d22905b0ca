//! The platform layer: everything that differs between Linux and Windows, behind one interface.

pub mod gpus;
pub mod library;
mod quote;
#[cfg(feature = "cli")]
pub mod resources;
#[cfg(feature = "cli")]
#[cfg_attr(target_os = "linux", path = "stdout/linux.rs")]
#[cfg_attr(windows, path = "stdout/windows.rs")]
pub mod stdout;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;

pub use quote::quote;
pub use system::*;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

/// Reads an environment variable. A blank value counts as unset. In a set-user-ID or set-group-ID program every
/// variable counts as unset, because a less privileged user controls the environment.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.as_encoded_bytes().trim_ascii().is_empty() && !is_privileged())
}

/// Makes a path absolute, or leaves it unchanged if the current folder no longer exists.
pub fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

/// A path's last component as text, or the whole path if it has none.
pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

/// Called in a supervised child process: opens the channel to the parent, and prepares the process to run plugins that
/// may crash.
pub fn become_child() -> io::Result<ggml_host_process::Channel> {
    let channel = ggml_host_process::become_child()?;
    #[cfg(windows)]
    system::c_runtime::run_unattended();
    Ok(channel)
}
