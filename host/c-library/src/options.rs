//! The C struct of load options, and its conversion to `LoadOptions`.

use crate::error::invalid;
use crate::marshal::{entries, path, sized, texts};
use ggml_host::{LoadOptions, Probe, Result};
use std::ffi::c_char;
use std::time::Duration;

/// Controls which plugins are loaded. The fields match the options of the ggml-host command. A field that is left zero
/// takes its value from the matching GGML_HOST_* environment variable.
#[repr(C)]
pub struct ggml_host_load_options {
    /// sizeof(ggml_host_load_options)
    pub struct_size: usize,
    /// Folders to search for plugins instead of the default folders.
    pub paths: *const *const c_char,
    /// Additional plugin files to load, without ranking them against other variants.
    pub plugins: *const *const c_char,
    /// Glob patterns of plugin files to skip before any of their code runs, such as "*vulkan*".
    pub exclude: *const *const c_char,
    /// Glob patterns of variants to choose regardless of their score, such as "haswell".
    pub prefer: *const *const c_char,
    /// Devices that must be present for the load to succeed, in any form that ggml_host_select accepts.
    pub require: *const *const c_char,
    /// RPC servers whose devices to add, each as "HOST:PORT".
    pub rpc: *const *const c_char,
    /// The path of the ggml core (libggml-base) to load if the process has none yet. Default: the core that the plugins
    /// were built for, else the bundled core.
    pub core: *const c_char,
    /// The path of the ggml-host command, which tests ("probes") each plugin in a child process. Default: the command
    /// installed near this library, else the one on PATH.
    pub probe_helper: *const c_char,
    /// If true, plugins are loaded straight into this process, without being probed first.
    pub no_probe: bool,
    /// If true, only the folders in `paths` are searched.
    pub no_default_places: bool,
    /// If true, every variant that this machine can run is loaded, not only the best.
    pub all_variants: bool,
    /// If true, GGML_BACKEND_PATH and the environment variables for these options are ignored.
    pub ignore_environment: bool,
    /// The time limit for probing one plugin, or for connecting to one RPC server. Default: 30.
    pub timeout_seconds: f64,
    /// Glob patterns of plugins to run in a child process, each with its own core. Such a plugin may come from another
    /// ggml release, and its crash only fails a call.
    pub isolate: *const *const c_char,
}

/// Converts the C options, and fills those left unset from the environment.
///
/// # Safety
/// `given` must be NULL or hold `struct_size` bytes, and its strings and lists must be NULL or properly terminated.
pub unsafe fn read(given: *const ggml_host_load_options) -> Result<LoadOptions> {
    const NAME: &str = "ggml_host_load_options";
    // SAFETY: all zeros are valid options, and the caller guarantees the struct's size and that its strings and lists
    // are terminated.
    unsafe {
        let given = sized(NAME, given)?;
        let paths = |list| entries(list).into_iter().filter_map(|entry| path(entry));
        let mut options = LoadOptions::new().default_places(!given.no_default_places).all_variants(given.all_variants);
        options = paths(given.paths).fold(options, LoadOptions::path);
        options = paths(given.plugins).fold(options, LoadOptions::plugin);
        options = texts(given.exclude).into_iter().fold(options, LoadOptions::exclude);
        options = texts(given.prefer).into_iter().fold(options, LoadOptions::prefer);
        options = texts(given.isolate).into_iter().fold(options, LoadOptions::isolate);
        options = texts(given.require).into_iter().fold(options, LoadOptions::require);
        options = texts(given.rpc).into_iter().fold(options, LoadOptions::rpc);
        options = path(given.core).into_iter().fold(options, LoadOptions::core);
        let helper = path(given.probe_helper).map_or(Probe::Auto, Probe::Helper);
        options = options.probe(if given.no_probe { Probe::Off } else { helper });
        if !given.ignore_environment {
            options = options.or_env()?;
        }
        match Duration::try_from_secs_f64(given.timeout_seconds) {
            Ok(Duration::ZERO) => Ok(options),
            Ok(timeout) => Ok(options.timeout(timeout)),
            Err(_) => Err(invalid(NAME, format!("timeout_seconds is {}, which is no time", given.timeout_seconds))),
        }
    }
}
