//! What the registry's loading functions load.

use super::IS_LOADING;
use crate::host::HostHandle;
use ggml_host::embedding::{self, escape};
use ggml_host::{Backend, DeviceType, Error, Host, LoadOptions, Result};
use ggml_plugin_abi::Module;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

/// The searches so far. llama.cpp repeats one several times, and a plugin that hangs would be waited for in each.
static SEARCHES: Mutex<Vec<String>> = Mutex::new(Vec::new());
static ARE_STALE: AtomicBool = AtomicBool::new(false);

/// Makes the next search look again, so that it brings back what was unloaded.
pub fn forget_searches() {
    ARE_STALE.store(true, Ordering::Release);
}

pub fn load_for_the_user(handle: &HostHandle) {
    if LoadOptions::from_env().is_ok_and(|options| embedding::asks_for_more(&options)) {
        load_all(handle, None);
    }
}

/// Searches a folder, or the application's default places. The user's options count in both.
pub fn load_all(handle: &HostHandle, folder: Option<&Path>) {
    // A plugin's own start-up code is asking, in the middle of a search.
    if IS_LOADING.get() {
        return;
    }
    let (options, requirements) = embedding::for_application(users_options());
    let options = folder.into_iter().fold(options, LoadOptions::path);
    let home = || Some(std::env::current_exe().ok()?.parent()?.to_owned());
    let changed = folder.map(PathBuf::from).or_else(home).and_then(|folder| folder.metadata().ok()?.modified().ok());
    let search = format!("{options:?} {requirements:?} {changed:?}");

    let mut searches = SEARCHES.lock().unwrap_or_else(PoisonError::into_inner);
    if ARE_STALE.swap(false, Ordering::AcqRel) {
        searches.clear();
    }
    if searches.contains(&search) {
        return;
    }
    searches.push(search);
    let loaded = handle.load(|host| host.load_more(&options).and_then(|_| lend_a_cpu(host, &options)));
    drop(searches);
    match loaded {
        Err(error) if embedding::is_users_error(&options, &error) => give_up(&error),
        Err(error) => log::error!("{}", escape(error)),
        Ok(()) => {}
    }
    if let Some(unmet) = requirements.iter().find_map(|wanted| handle.host.select(wanted).err()) {
        give_up(&unmet);
    }
}

/// Loads one file. `None` after its verdict has been logged.
pub fn load_file(handle: &HostHandle, file: &Path) -> Result<Option<Backend>> {
    let file = on_library_path(&handle.host, file).unwrap_or_else(|| file.to_owned());
    if let Some(backend) = embedding::backend_in(&handle.host, &file) {
        return Ok(Some(backend));
    }
    // One file is no search, so the ladder still makes its own.
    super::while_loading(|| handle.host.load_more(&embedding::manner_of(&users_options()).plugin(&file)))?;
    Ok(embedding::backend_in(&handle.host, &file))
}

fn users_options() -> LoadOptions {
    LoadOptions::from_env().unwrap_or_else(|error| give_up(&error))
}

/// The plugins that were installed with this library join an application only if it would have no CPU.
fn lend_a_cpu(host: &Host, options: &LoadOptions) -> Result<()> {
    if embedding::has_paths(options) || host.device_by_type(DeviceType::Cpu).is_some() {
        return Ok(());
    }
    let subfolder = if cfg!(windows) { "" } else { "ggml-host" };
    let installed = Module::this().and_then(|own| Some(own.path().canonicalize().ok()?.with_file_name(subfolder)));
    let Some(installed) = installed.filter(|folder| folder.is_dir()) else { return Ok(()) };
    host.load_more(&embedding::manner_of(options).path(installed)).map(drop)
}

/// ggml hands a bare name to the dynamic linker, which looks on the library path and beside ggml's libraries.
fn on_library_path(host: &Host, file: &Path) -> Option<PathBuf> {
    file.parent().filter(|folder| folder.as_os_str().is_empty())?;
    let library_path = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };
    let listed = Vec::from_iter(embedding::variable(library_path).iter().flat_map(std::env::split_paths));
    let neighbours = host.core().ok().map(|core| core.path().to_owned()).into_iter().chain(std::env::current_exe());
    let folders = listed.into_iter().chain(neighbours.filter_map(|file| Some(file.parent()?.to_owned())));
    folders.map(|folder| folder.join(file)).find(|file| file.is_file())
}

/// What the user has set cannot be honoured, and ggml's loading functions cannot return one.
fn give_up(error: &Error) -> ! {
    let _ = writeln!(std::io::stderr(), "ggml-host: error: {}", escape(error));
    std::process::exit(1)
}
