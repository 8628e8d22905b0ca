//! What to load.

use crate::error::invalid;
use crate::marshal::{entries, path, sized, texts};
use ggml_host::{LoadOptions, Probe, Result};
use std::ffi::c_char;
use std::time::Duration;

/// What to load: the options of the ggml-host command. One that is left zero comes from its GGML_HOST_* variable.
#[repr(C)]
pub struct ggml_host_load_options {
    /// sizeof(ggml_host_load_options)
    pub struct_size: usize,
    /// Folders to search in place of the default places.
    pub paths: *const *const c_char,
    /// Files to load as well, outside the ranking.
    pub plugins: *const *const c_char,
    /// Globs of files to drop before any of their code runs, such as "*vulkan*".
    pub exclude: *const *const c_char,
    /// Globs of variants that win whatever their score, such as "haswell".
    pub prefer: *const *const c_char,
    /// Devices without which the load fails: anything that ggml_host_select takes.
    pub require: *const *const c_char,
    /// RPC servers whose devices to add, each as "HOST:PORT".
    pub rpc: *const *const c_char,
    /// The core, for a process that has none yet. Default: the one that the plugins belong to, else the bundled one.
    pub core: *const c_char,
    /// The ggml-host command to probe with. Default: the one near this library, else the one on PATH.
    pub probe_helper: *const c_char,
    /// Runs plugins in this process at once, unproved.
    pub no_probe: bool,
    /// Searches no folder but the paths.
    pub no_default_places: bool,
    /// Loads every variant that can run, side by side.
    pub all_variants: bool,
    /// Reads neither GGML_BACKEND_PATH nor the variables of these options.
    pub ignore_environment: bool,
    /// How long one plugin's probe, or reaching one RPC server, may take. Default: 30.
    pub timeout_seconds: f64,
}

/// # Safety
/// `given` is NULL or follows the header.
pub unsafe fn read(given: *const ggml_host_load_options) -> Result<LoadOptions> {
    const NAME: &str = "ggml_host_load_options";
    // SAFETY: the caller's contract.
    unsafe {
        let given = sized(NAME, given)?;
        let paths = |list| entries(list).into_iter().filter_map(|entry| path(entry));
        let mut options = LoadOptions::new().default_places(!given.no_default_places).all_variants(given.all_variants);
        options = paths(given.paths).fold(options, LoadOptions::path);
        options = paths(given.plugins).fold(options, LoadOptions::plugin);
        options = texts(given.exclude).into_iter().fold(options, LoadOptions::exclude);
        options = texts(given.prefer).into_iter().fold(options, LoadOptions::prefer);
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
