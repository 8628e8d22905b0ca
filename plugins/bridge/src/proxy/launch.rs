//! How to start the child.

use crate::child::ARGUMENT;
use ggml_plugin_sdk::abi::variant::FileName;
use ggml_plugin_sdk::log;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

const TIMEOUT: &str = "GGML_HOST_TIMEOUT";
pub const GRAPH_TIMEOUT: &str = "GGML_BRIDGE_GRAPH_TIMEOUT";

/// What to run in the child, and how long to wait for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Launch {
    program: PathBuf,
    pub(super) plugin: PathBuf,
    core: PathBuf,
    dropped_devices: Vec<usize>,
    pub(super) timeout: Duration,
    /// The longest that a graph may take, if the user has set a limit.
    pub(super) graph_timeout: Option<Duration>,
}

impl Launch {
    /// `program` is the `ggml-host` command. All three paths should be absolute.
    pub fn new(program: PathBuf, plugin: PathBuf, core: PathBuf) -> Self {
        let graph_timeout = seconds_in(GRAPH_TIMEOUT);
        Self { program, plugin, core, dropped_devices: Vec::new(), timeout: Duration::from_secs(30), graph_timeout }
    }

    /// How long the child may give no sign of life, or idle in a call that is not a graph. 30 seconds by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        // The heartbeat needs some room on a busy machine.
        Self { timeout: timeout.max(Duration::from_secs(1)), ..self }
    }

    /// Leaves out the plugin's devices with these indices.
    pub fn without_devices(self, dropped_devices: Vec<usize>) -> Self {
        Self { dropped_devices, ..self }
    }

    pub(super) fn with_timeout_from_env(self) -> Self {
        let timeout = seconds_in(TIMEOUT).unwrap_or(self.timeout);
        self.timeout(timeout)
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.arg(ARGUMENT).args([&self.plugin, &self.core]).args(self.dropped_devices.iter().map(usize::to_string));
        // A backtrace would push the cause out of the child's last words, and ggml starts a debugger to get one.
        command.env("GGML_NO_BACKTRACE", "1").env("RUST_BACKTRACE", "0");
        drop_preloaded_cores(&mut command);
        command
    }
}

/// Reads a time as people type it: `5`, `0.5` or `5s`.
fn seconds_in(variable: &str) -> Option<Duration> {
    let text = std::env::var_os(variable)?;
    let text = Some(text.to_string_lossy()).filter(|text| !text.trim().is_empty())?;
    let seconds = text.trim().trim_end_matches(['s', 'S']).trim_end().parse().ok();
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).filter(|time| !time.is_zero());
    if time.is_none() {
        log::warn!("{variable}={text:?} is ignored: it is not a positive number of seconds");
    }
    time
}

/// Keeps a child from inheriting a ggml core through `LD_PRELOAD`, which would take the place of the core that it
/// opens.
pub fn drop_preloaded_cores(command: &mut Command) {
    const PRELOAD: &str = "LD_PRELOAD";
    let Ok(list) = std::env::var(PRELOAD) else { return };
    let is_core = |entry: &str| {
        let file = Path::new(entry).canonicalize().unwrap_or_else(|_| entry.into());
        let name = file.file_name().map(OsString::from).unwrap_or_default();
        FileName::parse(&name.to_string_lossy()).is_some_and(|name| name.short.split('-').next() == Some("base"))
    };
    command.env(PRELOAD, Vec::from_iter(list.split([':', ' ']).filter(|entry| !is_core(entry))).join(":"));
}
