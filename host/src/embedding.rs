//! What the C library in `host/c-library` needs beyond the public API. No part of that API.

use crate::loader::library::{Library, Resolver};
use crate::loader::os::FileId;
use crate::{Backend, Core, Error, FallbackReport, Host, Ladder, LoadOptions, Probe, Result};
use ggml_plugin_abi::sys::{ggml_backend, ggml_cgraph};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[cfg(unix)]
pub use crate::loader::application::{Obstacle, files_that_stock_opens, modules_loaded_so_far};
pub use crate::loader::text::escape;

/// Nothing is preloaded on Windows, so ggml's own registry library is there from the start or never.
#[cfg(windows)]
pub fn modules_loaded_so_far() -> u64 {
    0
}

/// A variable's value, unless it is empty or the process is privileged.
pub fn variable(name: &str) -> Option<OsString> {
    crate::loader::environment::variable(name)
}

/// Makes a call that can reach a plugin, and stops what it throws.
pub fn call<T>(during: &'static str, body: impl FnOnce() -> T) -> Result<T> {
    crate::runtime::call(during, body)
}

/// [`Graph::make_names_unique`](crate::Graph::make_names_unique) for a graph that C code has built.
///
/// # Safety
/// The graph and its tensors are live, and nothing else uses them.
pub unsafe fn make_names_unique(core: &'static Core, graph: *mut ggml_cgraph) -> Result<usize> {
    // SAFETY: the caller's contract.
    unsafe { crate::ladder::names::make_names_unique(core, graph) }
}

/// [`Stream::fallback_report`](crate::Stream::fallback_report) for a stream that C code owns.
pub fn fallback_report(stream: *const ggml_backend) -> Option<FallbackReport> {
    crate::fallback::report_of(stream)
}

/// Does what a ladder must do before the backends that the program links are registered.
pub fn prepare(ladder: &Ladder) -> Result<()> {
    ladder.prepare()
}

/// The backend whose code lies in a file, however it came to be registered.
pub fn backend_in(host: &Host, file: &Path) -> Option<Backend> {
    let id = FileId::of(file)?;
    let holds_it = |backend: &Backend| backend.file().is_some_and(|own| FileId::of(&own) == Some(id));
    host.backend_of(&std::path::absolute(file).ok()?).or_else(|| host.backends().into_iter().find(holds_it))
}

/// Whether some of a backend's devices failed their probe.
pub fn has_dropped_devices(backend: &Backend) -> bool {
    backend.dropped_count() > 0
}

/// The file that the library at `caller` would get if it opened another by its bare name.
pub fn find_library(caller: &Path, name: &Path) -> Option<PathBuf> {
    Resolver::new(None).find_for(&Library::read(caller).ok()?, name.as_os_str())
}

/// The options, with the environment's in place of each that is not given, as the command treats its flags.
pub fn or_environment(mut options: LoadOptions) -> Result<LoadOptions> {
    fn fill<T>(given: &mut Vec<T>, environment: Vec<T>) {
        if given.is_empty() {
            *given = environment;
        }
    }

    let environment = LoadOptions::from_env()?;
    fill(&mut options.paths, environment.paths);
    fill(&mut options.plugins, environment.plugins);
    fill(&mut options.backend_path, environment.backend_path);
    fill(&mut options.exclude, environment.exclude);
    fill(&mut options.prefer, environment.prefer);
    fill(&mut options.require, environment.require);
    fill(&mut options.rpc, environment.rpc);
    options.core = options.core.or(environment.core);
    if options.probe == Probe::Auto {
        options.probe = environment.probe;
    }
    Ok(options.timeout(environment.timeout))
}

/// Only the options that say how to load, not what.
pub fn manner_of(options: &LoadOptions) -> LoadOptions {
    let LoadOptions { core, exclude, prefer, timeout, probe, replaces_stock_loader, .. } = options.clone();
    LoadOptions { core, exclude, prefer, timeout, probe, replaces_stock_loader, ..LoadOptions::new() }
        .default_places(false)
}

/// The options for a load that stands in for an application's own loader, which would try `stock_files`.
pub fn for_application(options: LoadOptions, stock_files: Vec<PathBuf>) -> LoadOptions {
    LoadOptions { library_plugins: false, replaces_stock_loader: true, stock_files, ..options }
}

/// Takes out the requirements, for a caller that checks them after further loads.
pub fn take_requirements(options: &mut LoadOptions) -> Vec<String> {
    std::mem::take(&mut options.require)
}

/// Takes out the entries of `GGML_BACKEND_PATH` that ggml would have the dynamic linker look for.
pub fn take_bare_names(options: &mut LoadOptions) -> Vec<PathBuf> {
    options.backend_path.extract_if(.., |path| path.file_name() == Some(path.as_os_str()) && !path.is_dir()).collect()
}

/// Fails if the user insists on a device, which an application that keeps its own loader cannot be held to.
pub fn refuse_requirements(options: &LoadOptions) -> Result<()> {
    let demands = [("--require", &options.require), ("--rpc", &options.rpc)];
    let Some((flag, values)) = demands.into_iter().find(|(_, values)| !values.is_empty()) else { return Ok(()) };
    let reason = format!("{} cannot be ensured, since the application keeps its own loader", values.join(", "));
    Err(Error::Setting { name: flag.into(), reason })
}

/// Whether this process is the probe helper, which inherits the variables and the preloaded library.
pub fn is_probe() -> bool {
    std::env::args_os().nth(1).is_some_and(|argument| argument == crate::loader::probe::ARGUMENT)
}

/// Whether the user asks for something that an application would not load or check by itself. Never in a probe, which
/// must not start probes of its own.
pub fn asks_for_more(options: &LoadOptions) -> bool {
    let LoadOptions { paths, plugins, rpc, require, .. } = options;
    !is_probe() && paths.len() + plugins.len() + rpc.len() + require.len() > 0
}

/// Whether the options name folders to search in place of the default places.
pub fn has_paths(options: &LoadOptions) -> bool {
    !options.paths.is_empty()
}

/// Whether a load failed because of something that the user has set.
pub fn is_users_error(options: &LoadOptions, error: &Error) -> bool {
    let is_about_the_core = matches!(error, Error::Core(_) | Error::UnusableCore { .. });
    matches!(error, Error::Rpc { .. } | Error::Setting { .. } | Error::Probe(_))
        || is_about_the_core && options.core.is_some()
}
