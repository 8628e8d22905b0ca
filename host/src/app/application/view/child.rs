//! The child: loads an application's libraries as the application would, and reports each step.
//!
//! This process exists to run code that may be faulty. A fault ends only it, and the parent reports that. Every `unsafe`
//! call into the application's libraries below rests on this, and on ggml's public functions keeping their signatures.

use super::super::files::plugins_in;
use super::message::{Event, Job, Registered, Search, line};
use super::registry::{Entry, Queries, Registry};
use crate::ggml::runtime::text;
use crate::loader::file_name::PluginName;
use crate::os::{self, file_name};
use ggml_host_process::Channel;
use ggml_plugin_abi::variant::FileName;
use ggml_plugin_abi::{Core, Module};
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

static CHANNEL: OnceLock<Mutex<Channel>> = OnceLock::new();

pub fn serve() -> ! {
    let Ok(mut channel) = os::become_child() else { os::exit_now(2) };
    let mut request = Vec::new();
    let _ = BufReader::new(&mut channel).read_until(b'\n', &mut request);
    let Ok(job) = serde_json::from_slice(&request) else { os::exit_now(2) };
    CHANNEL.get_or_init(|| Mutex::new(channel));
    // A C++ exception is not caught, since it would end the application too.
    tell(&Event::Done(load_and_list(&job)));
    os::exit_now(0)
}

fn tell(event: &Event) {
    if let Some(channel) = CHANNEL.get() {
        let _ = channel.lock().unwrap_or_else(PoisonError::into_inner).write_all(&line(event));
    }
}

fn load_and_list(job: &Job) -> Result<Vec<Registered>, String> {
    let (queries, is_known_release) = open_core(job)?;
    let (linked, entries) = match &job.registry {
        Some(file) => {
            // SAFETY: the file is the application's registry library. See also the module's documentation.
            let registry = unsafe { Registry::of(open(file.as_ref())?) }?;
            let linked = registry.entries();
            load_with(&registry, &queries, job);
            (linked, registry.entries())
        }
        None => (Vec::new(), load_without_registry(job)),
    };
    tell(&Event::Listing);
    // SAFETY: each entry came from a backend of this core that stays loaded.
    Ok(entries
        .iter()
        .map(|entry| unsafe { queries.describe(*entry, linked.contains(entry), is_known_release) })
        .collect())
}

fn open(file: &Path) -> Result<Module, String> {
    // SAFETY: see the module's documentation.
    unsafe { Module::open(file) }.map_err(|error| format!("{} does not load: {error}", file_name(file)))
}

/// Loads what the application links, and reports the core. Also returns whether it is of a release that we know.
fn open_core(job: &Job) -> Result<(Queries, bool), String> {
    for (name, file) in &job.libraries {
        // SAFETY: see the module's documentation.
        unsafe { os::preload(name, file.as_ref()) };
        os::make_global(file.as_ref());
    }
    let core = open(job.core.as_ref())?;
    os::make_global(core.path());
    // SAFETY: see the module's documentation. `ggml_version` returns NULL or a string literal.
    unsafe {
        let version = core.function::<unsafe extern "C" fn() -> *const c_char>(c"ggml_version");
        let release = version.and_then(|version| text(version())).filter(|release| !release.is_empty());
        let problem = Core::open(core.path()).err().map(|error| error.to_string());
        tell(&Event::Core { release, problem: problem.clone() });
        Ok((Queries::of(core)?, problem.is_none()))
    }
}

fn load_with(registry: &Registry, queries: &Queries, job: &Job) {
    #[cfg(target_os = "linux")]
    let _watch = super::watch::start(registry, job);
    // SAFETY: the registry's entries are backends of this core.
    let has_gpu = || registry.entries().into_iter().any(|entry| unsafe { queries.has_gpu(entry) });
    match &job.search {
        Search::Nothing => {}
        // On Linux the watch makes the registry take that folder for the executable's.
        Search::Beside(folder) => registry.load_all(cfg!(windows).then(|| folder.as_ref())),
        Search::Folders(folders) => {
            for (_, folder) in folders.iter().enumerate().filter(|(index, _)| *index == 0 || !has_gpu()) {
                registry.load_all(Some(folder.as_ref()));
            }
        }
        Search::Files(files) => files.iter().for_each(|file| registry.load(file.as_ref())),
    }
}

/// Does what ggml's loader does, for a core that comes without one: starts the best variant of each family.
fn load_without_registry(job: &Job) -> Vec<Entry> {
    let mut files = match &job.search {
        Search::Nothing => Vec::new(),
        Search::Beside(folder) => loadable_in(folder.as_ref()),
        Search::Folders(folders) => folders.iter().flat_map(|folder| loadable_in(folder.as_ref())).collect(),
        Search::Files(files) => files.iter().map(PathBuf::from).collect(),
    };
    files.retain(|file| !job.skipped.iter().any(|skipped| skipped == file));
    let mut best: BTreeMap<String, (i32, Module)> = BTreeMap::new();
    for file in files {
        let Some((module, score)) = try_plugin(&file).filter(|(_, score)| score.is_none_or(|score| score > 0)) else {
            continue;
        };
        let (family, score) = (PluginName::of_any(&file_name(&file)).family, score.unwrap_or(0));
        if best.get(&family).is_none_or(|(highest, _)| score > *highest) {
            best.insert(family, (score, module));
        }
    }
    best.into_values().filter_map(|(_, module)| start(module)).collect()
}

/// The plugins in a folder whose names ggml's loader accepts.
fn loadable_in(folder: &Path) -> Vec<PathBuf> {
    let is_accepted = |file: &PathBuf| FileName::parse(&file_name(file)).is_some_and(|name| !name.is_versioned);
    plugins_in(folder).into_iter().filter(is_accepted).collect()
}

/// Opens and scores a plugin, and tells the parent how that went.
pub(super) fn try_plugin(file: &Path) -> Option<(Module, Option<i32>)> {
    tell(&Event::Opening(file.into()));
    // SAFETY: see the module's documentation.
    let opened = unsafe { Module::open(file) }.map_err(|error| error.to_string()).map(|module| {
        // SAFETY: likewise, and the module is open during the call.
        let score = unsafe { module.function::<unsafe extern "C" fn() -> c_int>(c"ggml_backend_score").map(|it| it()) };
        (module, score)
    });
    tell(&Event::Opened(opened.as_ref().map(|(_, score)| *score).map_err(Clone::clone)));
    opened.ok()
}

/// Tells the parent that a plugin cannot be opened, without trying it.
#[cfg(target_os = "linux")]
pub(super) fn refuse_plugin(file: &Path, linker_error: String) {
    tell(&Event::Opening(file.into()));
    tell(&Event::Opened(Err(linker_error)));
}

fn start(module: Module) -> Option<Entry> {
    tell(&Event::Opening(module.path().into()));
    // SAFETY: see the module's documentation. The module is never closed.
    let entry = unsafe { module.function::<unsafe extern "C-unwind" fn() -> Entry>(c"ggml_backend_init")?() };
    module.keep_loaded();
    (!entry.is_null()).then_some(entry)
}
