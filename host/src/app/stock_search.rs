//! Asking an application's own loader which plugins it would open.
//!
//! A distribution may fix a plugin folder at build time or patch the search, and no function reveals either. So we run
//! the application's own search, with its `dlopen` replaced by a function that only records the file names.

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
    /// The files recorded so far. `Some` only on the thread that is running the search.
    static NOTED: RefCell<Option<Vec<PathBuf>>> = const { RefCell::new(None) };
}

/// The plugins that ggml's registry library would try to open in a folder, or in its default places. None is opened.
///
/// If the library's `dlopen` cannot be redirected, it really loads the plugins, and a warning is logged.
///
/// # Safety
/// `registry` must be ggml's own registry library, of a supported release.
pub unsafe fn files_that_stock_opens(registry: &Module, folder: Option<&Path>) -> Vec<PathBuf> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

    // SAFETY: `registry` is ggml's registry library, where this function has the signature `Search` in every release.
    let search = unsafe { registry.function::<Search>(c"ggml_backend_load_all_from_path") };
    let folder = folder.map(|folder| CString::new(folder.as_os_str().as_bytes())).transpose();
    let (Some(search), Ok(folder)) = (search, folder) else { return Vec::new() };
    let Some(imports) = Imports::of(search as usize) else { return Vec::new() };

    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    // Logging is silenced because a debug build logs each file that fails to open. `ggml_backend_load` is disabled
    // because the search calls it for GGML_BACKEND_PATH, which we load ourselves.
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
    // SAFETY: the function takes NULL or a C string. Some releases throw if there is no current folder; `call` catches
    // that, and only the search ends.
    let _ = call("searching for plugins", || unsafe { search(folder.as_deref().map_or(null(), CStr::as_ptr)) });
    drop(redirected);
    NOTED.take().unwrap_or_default()
}

extern "C" fn do_nothing() -> *mut c_void {
    null_mut()
}

/// Replaces `dlopen` during the search: records a plugin instead of opening it. Any other file is opened normally.
///
/// # Safety
/// `name` must be NULL or a C string, and a file that is not a plugin must be safe to load, as for `dlopen`.
unsafe extern "C" fn note_file(name: *const c_char, flags: c_int) -> *mut c_void {
    // SAFETY: the registry library passes what it would pass to `dlopen`: NULL or a C string.
    let file = Path::new(OsStr::from_bytes(unsafe { ggml_plugin_abi::c_text(name) }.to_bytes()));
    let is_noted = NOTED.with_borrow_mut(|noted| match noted {
        Some(_) if std::env::var_os("GGML_BACKEND_PATH").is_some_and(|named| named == file) => true,
        Some(noted) if PluginName::parse(&file_name(file)).is_some() && file.is_file() => {
            noted.push(absolute(file));
            true
        }
        _ => false,
    });
    // SAFETY: this is the very call that the registry library meant to make, or else one for `/dev/null`. That fails to
    // open, and leaves a message for the library's `dlerror`.
    unsafe { libc::dlopen(if is_noted { c"/dev/null".as_ptr() } else { name }, flags) }
}
