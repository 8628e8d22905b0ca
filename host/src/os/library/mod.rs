//! Reads a shared library's headers and locates its dependencies, without running any of its code.

#[cfg(target_os = "linux")]
pub(crate) mod elf;
#[cfg(feature = "cli")]
pub mod exports;
mod format;
#[cfg(any(windows, feature = "fuzzing"))]
#[cfg_attr(target_os = "linux", expect(dead_code, reason = "here it is only fuzzed"))]
pub(crate) mod pe;
#[cfg_attr(target_os = "linux", path = "search/linux.rs")]
#[cfg_attr(windows, path = "search/windows.rs")]
pub mod search;
#[cfg(target_os = "linux")]
pub(crate) mod system_cache;

use super::FileId;
use crate::verdict::{Refusal, Remedy};
#[cfg(target_os = "linux")]
use elf as headers;
#[cfg(windows)]
use pe as headers;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

/// A file found under a dependency's name, with its parsed headers or the reason that it is unusable.
pub type Hit = (PathBuf, Result<Library, Refusal>);

/// Where a dependency was found, which determines how it is loaded.
#[derive(Clone, Debug)]
pub enum Location {
    /// The dependency is the ggml core (`libggml-base`) in use.
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only `inspect` shows the path"))]
    Core(PathBuf),
    /// A different ggml core, which would be loaded as a second core. The path is `None` if that core is missing.
    OtherCore(Option<PathBuf>),
    /// Already loaded in this process.
    Loaded(PathBuf),
    /// On the dynamic linker's search path, so it loads without help.
    OnPath(PathBuf),
    /// The host must load it first, because the dynamic linker would miss it or would search the current folder first.
    Preloaded {
        path: PathBuf,
        #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command warns of it"))]
        is_off_path: bool,
    },
    /// Near the plugin but off the search path, and it cannot be preloaded because it lacks the matching `SONAME`.
    #[cfg_attr(windows, expect(dead_code))]
    OffPath(PathBuf),
    /// The dynamic linker would load it from a path relative to the current folder, which the host does not allow.
    #[cfg_attr(windows, expect(dead_code))]
    CurrentFolder,
    /// Found, but unusable for the given reason.
    Faulty(PathBuf, Refusal),
    /// Not found.
    Missing,
}

/// A shared library whose headers show that it is complete and built for this architecture.
#[derive(Debug)]
pub struct Library {
    pub path: PathBuf,
    pub id: FileId,
    links: headers::Links,
}

impl Library {
    /// Reads and validates the headers of the library at `path`.
    pub fn read(path: &Path) -> Result<Self, Refusal> {
        let metadata = path.metadata().map_err(|error| unreachable_file(path, &error))?;
        if metadata.is_dir() {
            return Err(Refusal::broken("it is a folder (a directory), not a file", Remedy::CheckPath));
        }
        // Opening a named pipe would block until something writes to it.
        if !metadata.is_file() {
            return Err(Refusal::broken("it is a pipe, a socket or a device, not a regular file", Remedy::CheckPath));
        }
        let file = File::open(path).map_err(|error| unreachable_file(path, &error))?;
        let id = FileId::of(path).ok_or_else(|| unreachable_file(path, &io::Error::last_os_error()))?;
        Ok(Self { path: path.to_owned(), id, links: headers::read_file(file, path)? })
    }

    /// Reads the headers of a program, whose dependencies are found as a library's are. `None` for any other file, and
    /// for a program that is linked statically.
    #[cfg(feature = "cli")]
    pub fn read_program(path: &Path) -> Option<Self> {
        let file = path.is_file().then(|| File::open(path).ok())??;
        Some(Self { path: path.to_owned(), id: FileId::of(path)?, links: headers::read_program(file)? })
    }

    /// The names of the library's direct dependencies.
    pub fn needed(&self) -> &[OsString] {
        &self.links.needed
    }

    /// The name by which other libraries link this one: its `SONAME`, or on Windows its file name.
    pub fn soname(&self) -> Option<&OsStr> {
        self.links.soname.as_deref()
    }

    /// Whether this is a plugin built with the Rust SDK, which makes every plugin export [`SDK_MARKER`].
    ///
    /// [`SDK_MARKER`]: ggml_plugin_abi::SDK_MARKER
    pub fn is_sdk_plugin(&self) -> bool {
        self.links.has_sdk_marker
    }

    /// The folder in which the library was found and, if it is a symbolic link into another folder, that folder too.
    pub fn folders(&self) -> Vec<PathBuf> {
        let real = self.path.is_symlink().then(|| self.path.canonicalize().ok()).flatten();
        let files = [Some(&self.path), real.as_ref()];
        let mut folders: Vec<_> =
            files.into_iter().flatten().filter_map(|file| file.parent().map(Into::into)).collect();
        folders.dedup();
        folders
    }

    /// The parents of [`folders`](Self::folders). A plugin in a subfolder often has its dependencies there.
    pub fn parent_folders(&self) -> Vec<PathBuf> {
        self.folders().iter().filter_map(|folder| folder.parent().map(Into::into)).collect()
    }
}

/// Explains why `path` could not be opened.
fn unreachable_file(path: &Path, error: &io::Error) -> Refusal {
    let (reason, remedy) = match (error.kind(), path.read_link()) {
        _ if super::is_link_loop(error) => ("it is a symbolic link that runs in a loop".into(), Remedy::CheckPath),
        (io::ErrorKind::NotFound, Ok(target)) => {
            (format!("it is a dangling symbolic link: {} does not exist", target.display()), Remedy::CheckPath)
        }
        (io::ErrorKind::NotFound, Err(_)) => ("there is no such file".into(), Remedy::CheckPath),
        (io::ErrorKind::PermissionDenied, _) => ("it cannot be read: permission denied".into(), Remedy::Permissions),
        _ => (format!("it cannot be read: {error}"), Remedy::CheckPath),
    };
    Refusal::broken(reason, remedy)
}
