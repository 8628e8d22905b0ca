//! What the host needs from Linux, apart from child processes and reading ELF files.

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

/// The same for every name of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId(u64, u64);

impl FileId {
    pub fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().map(|metadata| Self(metadata.dev(), metadata.ino()))
    }
}

/// Whether the process has rights that the user who started it lacks.
pub fn is_privileged() -> bool {
    // SAFETY: it only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// The user's folder for files that can be made again.
pub fn cache_folder() -> Option<PathBuf> {
    let folder = |name| variable(name).map(PathBuf::from).filter(|folder| folder.is_absolute());
    folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")))
}

pub fn is_link_loop(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ELOOP)
}

/// Whether a path lies on a file system that is mounted `noexec`.
pub fn forbids_programs(path: &Path) -> bool {
    let Ok(path) = CString::new(path.as_os_str().as_bytes()) else { return false };
    // SAFETY: all zeros are a valid `statvfs`, which the call fills.
    unsafe {
        let mut status: libc::statvfs = std::mem::zeroed();
        libc::statvfs(path.as_ptr(), &mut status) == 0 && status.f_flag & libc::ST_NOEXEC != 0
    }
}

/// A file that lives as long as this process, under a path that its children can open too.
pub fn memory_file(name: &CStr, content: &[u8]) -> io::Result<PathBuf> {
    // SAFETY: the name ends with a NUL.
    let descriptor = unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new and ours.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    file.write_all(content)?;
    Ok(format!("/proc/{}/fd/{}", std::process::id(), file.into_raw_fd()).into())
}

/// Loads a file for good, unless a library called `name` is loaded. What needs that name then gets this file.
///
/// # Safety
/// The file's constructors run.
pub unsafe fn preload(name: &OsStr, file: &Path) {
    // SAFETY: the caller's contract. A failure shows again, with its cause, when the library is needed.
    let _ = unsafe {
        Library::open(Some(name), libc::RTLD_LAZY | libc::RTLD_NOLOAD)
            .or_else(|_| Library::open(Some(file), libc::RTLD_LAZY | libc::RTLD_LOCAL))
            .map(Library::into_raw)
    };
}

/// Lets libraries that do not link a loaded one find its symbols, as they would in a program that links it.
pub fn make_global(loaded: &Path) {
    // SAFETY: with RTLD_NOLOAD nothing new is mapped, so no constructor runs.
    let _ = unsafe { Library::open(Some(loaded), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_GLOBAL) };
}

/// Writes out what C code has buffered, then ends the process without running any plugin's destructors.
pub fn exit_now(status: u8) -> ! {
    // SAFETY: NULL means every stream, and `_exit` does not return.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(status.into())
    }
}
