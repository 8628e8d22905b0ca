//! [`LoadOptions`]: what to load, and how.

use crate::{Error, Result};
use ggml_plugin_abi::EntryPoints;
use std::path::PathBuf;
use std::time::Duration;

/// Where each plugin first runs: in a child process, the probe, or directly in this process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Probe {
    /// In a child, with the `ggml-host` command that lies near this code or on `PATH`.
    /// Without one, plugins load unprobed and [`Report::warnings`](crate::Report::warnings) says so.
    #[default]
    Auto,
    /// In a child, with this `ggml-host` command. Loading fails if it does not work.
    Helper(PathBuf),
    /// In this process. Nothing is proved, and a plugin that crashes takes the process with it.
    Off,
}

/// What a [`Host`](crate::Host) loads.
///
/// ```
/// let options = ggml_host::LoadOptions::new().path("/opt/llama.cpp/bin").exclude("*vulkan*").require("cpu");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct LoadOptions {
    pub(crate) paths: Vec<PathBuf>,
    pub(crate) default_places: bool,
    /// Whether the default places include the C library's own plugin folder.
    pub(crate) library_plugins: bool,
    /// The load replaces an application's own loader, so it must not lose a plugin that would work with that loader.
    pub(crate) replaces_stock_loader: bool,
    /// The files that the application's own loader would try. They are ranked together with those that a search finds.
    pub(crate) stock_files: Vec<PathBuf>,
    pub(crate) plugins: Vec<PathBuf>,
    /// The entries of `GGML_BACKEND_PATH`: files to load, and folders to search besides the others.
    pub(crate) backend_path: Vec<PathBuf>,
    pub(crate) core: Option<PathBuf>,
    pub(crate) exclude: Vec<String>,
    pub(crate) prefer: Vec<String>,
    pub(crate) isolate: Vec<String>,
    pub(crate) require: Vec<String>,
    pub(crate) rpc: Vec<String>,
    pub(crate) env_defaults: super::EnvDefaults,
    pub(crate) timeout: Duration,
    pub(crate) probe: Probe,
    pub(crate) built_ins: Vec<(String, EntryPoints)>,
    pub(crate) all_variants: bool,
    /// Loads a named plugin even if it computes a known answer wrongly, so that `check` can show what it gets wrong.
    pub(crate) admit_wrong: bool,
    /// The stock CPU variants that our CPU backend must not fall back on, if an earlier load has already worked that
    /// out.
    pub(crate) pass_over: Option<Vec<Vec<u8>>>,
    /// Runs once the core is open, before any plugin.
    pub(crate) on_core: Option<fn(&'static ggml_plugin_abi::Core)>,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self {
            paths: Vec::new(),
            default_places: true,
            library_plugins: true,
            replaces_stock_loader: false,
            stock_files: Vec::new(),
            plugins: Vec::new(),
            backend_path: Vec::new(),
            core: None,
            exclude: Vec::new(),
            prefer: Vec::new(),
            isolate: Vec::new(),
            require: Vec::new(),
            rpc: Vec::new(),
            env_defaults: Default::default(),
            timeout: Self::DEFAULT_TIMEOUT,
            probe: Probe::Auto,
            built_ins: Vec::new(),
            all_variants: false,
            admit_wrong: false,
            pass_over: None,
            on_core: None,
        }
    }
}

impl LoadOptions {
    pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

    /// Options that search the default places and ignore the environment. See also [`from_env`](Self::from_env).
    pub fn new() -> Self {
        Self::default()
    }

    /// Searches a folder and its subfolders, in place of the default places. Repeatable.
    pub fn path(mut self, folder: impl Into<PathBuf>) -> Self {
        self.paths.push(folder.into());
        self
    }

    /// Whether to search the default places when no [`path`](Self::path) is given. On by default.
    pub fn default_places(mut self, search: bool) -> Self {
        self.default_places = search;
        self
    }

    /// Also loads this file, whether or not another variant of its family ranks higher. Repeatable.
    pub fn plugin(mut self, file: impl Into<PathBuf>) -> Self {
        self.plugins.push(file.into());
        self
    }

    /// Uses this core. By default a load uses the core that the process has, else the one that the plugins belong to,
    /// else the bundled one.
    pub fn core(mut self, file: impl Into<PathBuf>) -> Self {
        self.core = Some(file.into());
        self
    }

    /// Drops the files that match, before any of their code runs. Repeatable.
    ///
    /// The glob is tried, in any letter case, on the file's name, `cpu-haswell`, `cpu` and `haswell`.
    /// One with a slash is tried on the whole path.
    pub fn exclude(mut self, glob: impl Into<String>) -> Self {
        self.exclude.push(glob.into());
        self
    }

    /// Lets a supported variant that matches win whatever its score. Repeatable; an earlier glob takes precedence.
    pub fn prefer(mut self, glob: impl Into<String>) -> Self {
        self.prefer.push(glob.into());
        self
    }

    /// Runs the plugins that match in a child process, each with its own core. Such a plugin may come from another
    /// ggml release, and its crash only fails a call. Globs are as for [`exclude`](Self::exclude). Repeatable.
    pub fn isolate(mut self, glob: impl Into<String>) -> Self {
        self.isolate.push(glob.into());
        self
    }

    /// Fails the load unless there is such a device: anything that [`Host::select`](crate::Host::select) takes.
    pub fn require(mut self, device: impl Into<String>) -> Self {
        self.require.push(device.into());
        self
    }

    /// Adds the devices of a ggml RPC server at `HOST:PORT`, through ggml's RPC plugin. Repeatable.
    pub fn rpc(mut self, server: impl Into<String>) -> Self {
        self.rpc.push(server.into());
        self
    }

    /// How long one plugin's probe, or reaching one RPC server, may take. 30 seconds by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Where plugins first run.
    pub fn probe(mut self, probe: Probe) -> Self {
        self.probe = probe;
        self
    }

    /// Offers a linked backend under a plugin's short name, such as `cpu-rs`.
    ///
    /// It is loaded after the plugin files, and only if no path or plugin is given and no file of that name was loaded.
    pub fn built_in(mut self, name: impl Into<String>, entry_points: EntryPoints) -> Self {
        self.built_ins.push((name.into(), entry_points));
        self
    }

    /// Loads every variant that can run, side by side, under labels such as `CPU-haswell`.
    pub fn all_variants(mut self, all: bool) -> Self {
        self.all_variants = all;
        self
    }
}

/// Reads a timeout as people type it: `5`, `0.5` or `5s`.
pub(crate) fn parse_timeout(name: &str, text: &str) -> Result<Duration> {
    let seconds = text.trim().trim_end_matches(['s', 'S']).trim_end().parse().ok();
    let timeout = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    timeout.filter(|timeout| !timeout.is_zero()).ok_or_else(|| Error::Setting {
        name: name.into(),
        reason: format!("{text:?} is not a positive number of seconds"),
    })
}
