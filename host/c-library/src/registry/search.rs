//! The plugin search behind `ggml_backend_load`, `ggml_backend_load_all` and `ggml_backend_load_all_from_path`.

use super::{IS_LOADING, mirror, stock};
use crate::host::HostHandle;
use ggml_host::{Backend, DeviceType, Error, Host, LoadOptions, Result, escape};
use ggml_plugin_abi::Module;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

/// The searches already done, so that repeats are skipped. llama.cpp repeats the same search several times, and a
/// plugin that hangs would cost a timeout each time.
static SEARCHES: Mutex<Vec<String>> = Mutex::new(Vec::new());
static ARE_STALE: AtomicBool = AtomicBool::new(false);

/// The application has loaded a single file since its last query of the registry.
static HAS_LOADED_FILE: AtomicBool = AtomicBool::new(false);

pub fn note_single_file() {
    HAS_LOADED_FILE.store(true, Ordering::Release);
}

/// True once after an application has loaded single files and made no search, which would apply the user's options.
pub fn take_single_files_only() -> bool {
    HAS_LOADED_FILE.swap(false, Ordering::AcqRel) && SEARCHES.lock().unwrap_or_else(PoisonError::into_inner).is_empty()
}

/// Forgets the earlier searches, so that the next one reloads any backend that was unloaded.
pub fn forget_searches() {
    ARE_STALE.store(true, Ordering::Release);
}

pub fn load_for_the_user(handle: &HostHandle) {
    if LoadOptions::from_env().is_ok_and(|options| options.has_overrides()) {
        search(handle, None, Vec::new());
    }
}

/// Searches `folder`, or the application's default folders, plus every file that ggml's stock loader would open.
pub fn load_all(handle: &HostHandle, folder: Option<&Path>) {
    // Ignore a call from a plugin's initialization code in the middle of a search.
    if IS_LOADING.get() {
        return;
    }
    let is_replaced = folder.is_none() && users_options().has_paths();
    let stock_files = if is_replaced { Vec::new() } else { super::while_loading(|| files_that_stock_opens(folder)) };
    mirror::adopt_changes(&handle.host);
    search(handle, folder, stock_files);
}

#[cfg(target_os = "linux")]
fn files_that_stock_opens(folder: Option<&Path>) -> Vec<PathBuf> {
    // SAFETY: `stock::served` returns the registry library of the current core, which is never unloaded.
    stock::served()
        .map(|stock| unsafe { ggml_host::app::files_that_stock_opens(&stock.module, folder) })
        .unwrap_or_default()
}

/// On Windows this library replaces ggml's registry DLL, so there is no stock loader to ask.
#[cfg(windows)]
fn files_that_stock_opens(_folder: Option<&Path>) -> Vec<PathBuf> {
    Vec::new()
}

/// Runs one search with the user's options from the environment, unless an identical search has already run.
fn search(handle: &HostHandle, folder: Option<&Path>, stock_files: Vec<PathBuf>) {
    let mut options = users_options().for_application(stock_files);
    let requirements = options.take_requirements();
    let bare_names = options.take_bare_names();
    let options = folder.into_iter().fold(options, LoadOptions::path);
    let home = || Some(std::env::current_exe().ok()?.parent()?.to_owned());
    let changed = folder.map(PathBuf::from).or_else(home).and_then(|folder| folder.metadata().ok()?.modified().ok());
    let search = format!("{options:?} {requirements:?} {bare_names:?} {changed:?}");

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
        Err(error) if options.is_users_error(&error) => give_up(&error),
        Err(error) => log::error!("{}", escape(error)),
        Ok(()) => {}
    }
    for error in bare_names.iter().filter_map(|name| load_file(handle, name).err()) {
        log::error!("{}", escape(error));
    }
    mirror::publish(&handle.host);
    if let Some(unmet) = requirements.iter().find_map(|wanted| handle.host.select(wanted).err()) {
        give_up(&unmet);
    }
}

/// Loads one plugin file. Returns `None` if the file is rejected, in which case its verdict has been logged.
pub fn load_file(handle: &HostHandle, file: &Path) -> Result<Option<Backend>> {
    let is_bare = file.file_name() == Some(file.as_os_str());
    let found = is_bare.then(|| on_library_path(&handle.host, file)).flatten();
    if is_bare
        && found.is_none()
        && !file.exists()
        && let Some(backend) = load_with_stock(&handle.host, file)
    {
        return Ok(Some(backend));
    }
    let file = found.unwrap_or_else(|| file.to_owned());
    if let Some(backend) = handle.host.backend_in(&file) {
        return Ok(Some(backend));
    }
    let options = users_options().for_application(Vec::new()).without_search_paths().plugin(&file);
    // Bypass `HostHandle::load`: one file does not count as a search, so `ggml_host_init_backend` must still run its
    // own.
    super::while_loading(|| handle.host.load_more(&options))?;
    mirror::publish(&handle.host);
    Ok(handle.host.backend_in(&file))
}

/// Loads a bare file name through the stock loader, because the dynamic linker may search folders that we do not know.
fn load_with_stock(host: &Host, name: &Path) -> Option<Backend> {
    type Load = unsafe extern "C-unwind" fn(*const std::ffi::c_char) -> crate::ggml_backend_reg_t;
    let text = std::ffi::CString::new(name.as_os_str().as_encoded_bytes()).ok()?;
    // SAFETY: `ggml_backend_load` has the signature `Load` in every release, and `text` outlives the call. The
    // application itself asked to run this plugin's code.
    let raw = unsafe {
        let load = stock::served()?.module.function::<Load>(c"ggml_backend_load")?;
        super::while_loading(|| ggml_host::call("loading a plugin", || load(text.as_ptr()))).ok()?
    };
    mirror::adopt_changes(host);
    let backend = host.backends().into_iter().find(|backend| backend.as_raw() == raw)?;
    log::warn!("{} was found only by the application's own loader, so it is not probed", escape(name.display()));
    Some(backend)
}

fn users_options() -> LoadOptions {
    LoadOptions::from_env().unwrap_or_else(|error| give_up(&error))
}

/// Loads the plugins installed with this library, but only if the application would otherwise have no CPU backend.
fn lend_a_cpu(host: &Host, options: &LoadOptions) -> Result<()> {
    if options.has_paths() || host.device_by_type(DeviceType::Cpu).is_some() {
        return Ok(());
    }
    let subfolder = if cfg!(windows) { "" } else { "ggml-host" };
    let installed = Module::this().and_then(|own| Some(own.path().canonicalize().ok()?.with_file_name(subfolder)));
    let Some(installed) = installed.filter(|folder| folder.is_dir()) else { return Ok(()) };
    host.load_more(&options.without_search_paths().path(installed)).map(drop)
}

/// Resolves a bare file name as the dynamic linker would for ggml: on the library path, and beside ggml's libraries.
fn on_library_path(host: &Host, file: &Path) -> Option<PathBuf> {
    if let Some(found) = stock::served().and_then(|stock| ggml_host::find_library(stock.module.path(), file)) {
        return Some(found);
    }
    let library_path = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };
    let listed = Vec::from_iter(ggml_host::variable(library_path).iter().flat_map(std::env::split_paths));
    let neighbours = host.core().ok().map(|core| core.path().to_owned()).into_iter().chain(std::env::current_exe());
    let folders = listed.into_iter().chain(neighbours.filter_map(|file| Some(file.parent()?.to_owned())));
    folders.map(|folder| folder.join(file)).find(|file| file.is_file())
}

/// Exits with an error if the user set `--require` or `--rpc`, which cannot be honoured when the application keeps its
/// stock loader.
pub fn give_up_on_requirements() {
    if let Err(error) = LoadOptions::from_env().map_or(Ok(()), |options| options.refuse_requirements()) {
        give_up(&error);
    }
}

/// Prints `error` and exits. The user's settings cannot be honoured, and ggml's loading functions cannot return an
/// error.
fn give_up(error: &Error) -> ! {
    crate::standard_error::write(&format!("ggml-host: error: {}\n", escape(error)));
    std::process::exit(1)
}
