//! The Linux implementation of the platform layer, apart from child processes and ELF parsing.

mod imports;

pub use imports::{Imports, modules_loaded_so_far};

use super::variable;
use libloading::os::unix::Library;
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{FromRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Identifies a file by its device and inode, so that all paths to the same file compare equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId(u64, u64);

impl FileId {
    pub fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().map(|metadata| Self(metadata.dev(), metadata.ino()))
    }
}

/// Whether the process has more privileges than the user who started it, as a set-user-ID program does (`AT_SECURE`).
pub fn is_privileged() -> bool {
    // SAFETY: `getauxval` has no preconditions.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// The user's cache folder: `$XDG_CACHE_HOME`, or else `~/.cache`.
pub fn cache_folder() -> Option<PathBuf> {
    user_folder("XDG_CACHE_HOME", ".cache")
}

/// The user's folder for data that programs keep between runs: `$XDG_STATE_HOME`, or else `~/.local/state`.
#[cfg(feature = "cli")]
pub fn state_folder() -> Option<PathBuf> {
    user_folder("XDG_STATE_HOME", ".local/state")
}

fn user_folder(name: &str, below_home: &str) -> Option<PathBuf> {
    let folder = |name| variable(name).map(PathBuf::from).filter(|folder| folder.is_absolute());
    folder(name).or_else(|| Some(folder("HOME")?.join(below_home)))
}

pub fn is_link_loop(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ELOOP)
}

/// Whether `path` is on a file system that is mounted `noexec`.
pub fn forbids_programs(path: &Path) -> bool {
    let Ok(path) = CString::new(path.as_os_str().as_bytes()) else { return false };
    // SAFETY: `statvfs` is a struct of integers, so all zeros is a valid value. `path` is NUL-terminated.
    unsafe {
        let mut status: libc::statvfs = std::mem::zeroed();
        libc::statvfs(path.as_ptr(), &mut status) == 0 && status.f_flag & libc::ST_NOEXEC != 0
    }
}

/// Creates an in-memory file that lives as long as this process, and returns a path that child processes can open too.
pub fn memory_file(name: &CStr, content: &[u8]) -> io::Result<PathBuf> {
    // SAFETY: `name` is a `CStr`, so it is NUL-terminated.
    let descriptor = unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: `memfd_create` just returned this open descriptor, and nothing else owns it.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    file.write_all(content)?;
    Ok(format!("/proc/{}/fd/{}", std::process::id(), file.into_raw_fd()).into())
}

/// Loads `file` permanently, unless a library called `name` is already loaded. The dynamic linker then uses it for any
/// library that depends on `name`.
///
/// Errors are ignored: loading the dependent library reports the same failure, with its cause.
///
/// # Safety
/// The constructors of `file` and of its dependencies run, and must be safe to run in this process.
pub unsafe fn preload(name: &OsStr, file: &Path) {
    // SAFETY: `RTLD_NOLOAD` runs no code, and the caller vouches for the constructors of `file`. The handle is leaked,
    // so nothing is unloaded.
    let _ = unsafe {
        Library::open(Some(name), libc::RTLD_LAZY | libc::RTLD_NOLOAD)
            .or_else(|_| Library::open(Some(file), libc::RTLD_LAZY | libc::RTLD_LOCAL))
            .map(Library::into_raw)
    };
}

/// Adds an already loaded library to the global symbol scope. Plugins that do not link it can then resolve its symbols,
/// as they would in an application that links it.
pub fn make_global(loaded: &Path) {
    // SAFETY: with RTLD_NOLOAD nothing new is mapped, so no constructor runs.
    let _ = unsafe { Library::open(Some(loaded), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_GLOBAL) };
}

/// Flushes C's stdio buffers, then exits without running any plugin's destructors.
pub fn exit_now(status: u8) -> ! {
    // SAFETY: `fflush` accepts NULL, which means every stream, and `_exit` has no preconditions.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(status.into())
    }
}
