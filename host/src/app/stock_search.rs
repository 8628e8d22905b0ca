//! Asking an application's own loader which plugins it would open.
//!
//! A distribution fixes a plugin folder at build time or patches the search, and no function tells either. So the
//! loader runs its search while its `dlopen` only takes notes.

use crate::ggml::runtime::call;
use crate::loader::file_name::PluginName;
use crate::os::Imports;
use crate::os::absolute;
use crate::os::file_name;
use ggml_plugin_abi::Module;
use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::{Mutex, PoisonError};

type Search = unsafe extern "C-unwind" fn(*const c_char);

thread_local! {
    /// `Some` on the thread that is asking.
    static NOTED: RefCell<Option<Vec<PathBuf>>> = const { RefCell::new(None) };
}

/// The plugins that a registry library tries for a folder, or by default. None of them is opened.
///
/// Where the library cannot be made to take notes, it really loads them, after a warning.
///
/// # Safety
/// `registry` is ggml's registry library, of a supported release.
pub unsafe fn files_that_stock_opens(registry: &Module, folder: Option<&Path>) -> Vec<PathBuf> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

    // SAFETY: the signature in every release.
    let search = unsafe { registry.function::<Search>(c"ggml_backend_load_all_from_path") };
    let folder = folder.map(|folder| CString::new(folder.as_os_str().as_bytes())).transpose();
    let (Some(search), Ok(folder)) = (search, folder) else { return Vec::new() };
    let Some(imports) = Imports::of(search as usize) else { return Vec::new() };

    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    // A debug build logs each file that fails to open. GGML_BACKEND_PATH is ours to load.
    let replacements = [
        (c"dlopen", note_file as *const ()),
        (c"ggml_log_internal", do_nothing as *const ()),
        (c"ggml_backend_load", do_nothing as *const ()),
    ];
    // SAFETY: `registry` holds the module open, and the lock is held. In every C calling convention that ggml runs on,
    // a callee may ignore its arguments and a caller the result.
    let redirected = replacements.map(|(name, replacement)| unsafe { imports.redirect(name, replacement) });
    let redirected = redirected.into_iter().collect::<Result<Vec<_>, _>>().inspect_err(|error| {
        log::warn!(
            "cannot follow the search of the application's own loader, so it loads its plugins unprobed: {error}"
        )
    });
    NOTED.set(Some(Vec::new()));
    // SAFETY: NULL or a C string. What it throws, as some releases do without a current folder, ends only its search.
    let _ = call("searching for plugins", || unsafe { search(folder.as_deref().map_or(null(), CStr::as_ptr)) });
    drop(redirected);
    NOTED.take().unwrap_or_default()
}

extern "C" fn do_nothing() -> *mut c_void {
    null_mut()
}

/// Stands in for `dlopen`. A file that is not named like a plugin is opened as the loader wants.
///
/// # Safety
/// As for `dlopen`.
unsafe extern "C" fn note_file(name: *const c_char, flags: c_int) -> *mut c_void {
    // SAFETY: NULL or a C string.
    let file = Path::new(OsStr::from_bytes(unsafe { ggml_plugin_abi::c_text(name) }.to_bytes()));
    let is_noted = NOTED.with_borrow_mut(|noted| match noted {
        Some(_) if std::env::var_os("GGML_BACKEND_PATH").is_some_and(|named| named == file) => true,
        Some(noted) if PluginName::parse(&file_name(file)).is_some() && file.is_file() => {
            noted.push(absolute(file));
            true
        }
        _ => false,
    });
    // SAFETY: the caller's arguments. The empty file fails to open, and leaves a text for `dlerror`.
    unsafe { libc::dlopen(if is_noted { c"/dev/null".as_ptr() } else { name }, flags) }
}
