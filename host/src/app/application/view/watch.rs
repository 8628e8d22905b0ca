//! Watching ggml's own loader in the child, and making it search as it would in the application's program.
//!
//! The registry library's imports are redirected: `readlink` gives the application's folder for the executable's, and
//! `dlopen` reports each file.

use super::LIBRARY_PATH;
use super::child::{refuse_plugin, try_plugin};
use super::message::{Job, Search};
use super::registry::Registry;
use crate::find_library;
use crate::os::Imports;
use crate::os::library::{Library, search};
use std::ffi::{OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

struct Setting {
    registry: PathBuf,
    /// The path that `/proc/self/exe` seems to have.
    program: Option<PathBuf>,
    inherited_folders: Vec<PathBuf>,
}

static SETTING: OnceLock<Setting> = OnceLock::new();

/// Redirects the imports until the result is dropped.
pub fn start(registry: &Registry, job: &Job) -> impl Sized {
    let program = if let Search::Beside(folder) = &job.search { Some(Path::new(folder).join("program")) } else { None };
    let inherited_folders = job.inherited_folders.iter().map(PathBuf::from).collect();
    SETTING.get_or_init(|| Setting { registry: registry.module.path().to_owned(), program, inherited_folders });
    // The dynamic linker has read the variable already. From here on it serves our model of the application's search.
    // SAFETY: this only replaces a variable's value, which glibc does without freeing anything that a reader may hold.
    unsafe { std::env::set_var(LIBRARY_PATH, &job.library_path) };

    let imports = registry.module.address(c"ggml_backend_reg_count").and_then(|address| Imports::of(address.addr()));
    let replacements = [
        (c"dlopen", open as *const ()),
        (c"readlink", read_link as *const ()),
        (c"__readlink_chk", read_link as *const ()),
    ];
    // SAFETY: the registry library stays loaded, and nothing else in this process redirects. Each replacement has the
    // signature of its original, apart from a last argument of `__readlink_chk` that it may ignore.
    replacements.map(|(name, replacement)| imports.as_ref().map(|it| unsafe { it.redirect(name, replacement) }))
}

/// # Safety
/// As for `readlink`.
unsafe extern "C" fn read_link(link: *const c_char, buffer: *mut c_char, size: usize) -> isize {
    // SAFETY: the caller passes a C string, and a buffer of `size` bytes.
    unsafe {
        let is_own = ggml_plugin_abi::c_text(link) == c"/proc/self/exe";
        let Some(program) = SETTING.get().and_then(|it| it.program.as_ref()).filter(|_| is_own) else {
            return libc::readlink(link, buffer, size);
        };
        let path = program.as_os_str().as_bytes();
        let length = path.len().min(size);
        std::ptr::copy_nonoverlapping(path.as_ptr(), buffer.cast(), length);
        length as isize
    }
}

/// # Safety
/// As for `dlopen`.
unsafe extern "C-unwind" fn open(name: *const c_char, flags: c_int) -> *mut c_void {
    // SAFETY: the caller passes NULL or a C string.
    let file = Path::new(OsStr::from_bytes(unsafe { ggml_plugin_abi::c_text(name) }.to_bytes()));
    let Some(setting) = SETTING.get().filter(|_| !file.as_os_str().is_empty()) else { return std::ptr::null_mut() };
    let is_bare = file.file_name() == Some(file.as_os_str());
    let file = is_bare.then(|| find_library(&setting.registry, file)).flatten().unwrap_or_else(|| file.to_owned());
    let opened = match hidden_by_runpath(&file, &setting.inherited_folders) {
        Some(library) => {
            refuse_plugin(&file, format!("{library}: cannot open shared object file: No such file or directory"));
            None
        }
        None => try_plugin(&file),
    };
    let name =
        opened.as_ref().and_then(|(module, _)| std::ffi::CString::new(module.path().as_os_str().as_bytes()).ok());
    // SAFETY: this takes another reference to the library that is open already. Or it fails on `/dev/null`, which leaves
    // a message for the caller's `dlerror`.
    unsafe { libc::dlopen(name.as_deref().unwrap_or(c"/dev/null").as_ptr(), flags) }
}

/// A plugin with a `RUNPATH` does not inherit the program's `RPATH`, but it does see the library path that stands in for
/// that here. Returns a library that the plugin would find only for this reason.
fn hidden_by_runpath(plugin: &Path, inherited_folders: &[PathBuf]) -> Option<String> {
    let library = inherited_folders.first().and_then(|_| Library::read(plugin).ok()).filter(search::has_runpath)?;
    let is_inherited = |name: &OsStr| inherited_folders.iter().any(|folder| folder.join(name).exists());
    let mut inherited = library.needed().iter().filter(|name| is_inherited(name));
    inherited.find(|name| find_library(plugin, name.as_ref()).is_none()).map(|name| name.display().to_string())
}
