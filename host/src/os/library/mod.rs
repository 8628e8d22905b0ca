//! What a shared library's headers say, read without running any of it.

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

/// A file that bears a wanted name, and what its headers say.
pub type Hit = (PathBuf, Result<Library, Refusal>);

/// Where a needed library was found, which decides how it gets loaded.
#[derive(Clone, Debug)]
pub enum Location {
    /// The core in use.
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only `inspect` shows the path"))]
    Core(PathBuf),
    /// Another core, which would come into the process as a second one.
    OtherCore(Option<PathBuf>),
    /// This process has it already.
    Loaded(PathBuf),
    /// Where the dynamic linker looks.
    OnPath(PathBuf),
    /// The dynamic linker would miss it, or look in the current folder first, so it is loaded beforehand.
    Preloaded(PathBuf),
    /// Beside the plugin, but without the `SONAME` that loading it beforehand takes.
    #[cfg_attr(windows, expect(dead_code))]
    OffPath(PathBuf),
    /// The dynamic linker would take it from the current folder.
    #[cfg_attr(windows, expect(dead_code))]
    CurrentFolder,
    Faulty(PathBuf, Refusal),
    Missing,
}

/// A whole shared library for this architecture.
#[derive(Debug)]
pub struct Library {
    pub path: PathBuf,
    pub id: FileId,
    links: headers::Links,
}

impl Library {
    pub fn read(path: &Path) -> Result<Self, Refusal> {
        let metadata = path.metadata().map_err(|error| unreachable_file(path, &error))?;
        if metadata.is_dir() {
            return Err(Refusal::broken("it is a folder (a directory), not a file", Remedy::CheckPath));
        }
        // Opening a named pipe would wait for ever.
        if !metadata.is_file() {
            return Err(Refusal::broken("it is a pipe, a socket or a device, not a regular file", Remedy::CheckPath));
        }
        let file = File::open(path).map_err(|error| unreachable_file(path, &error))?;
        let id = FileId::of(path).ok_or_else(|| unreachable_file(path, &io::Error::last_os_error()))?;
        Ok(Self { path: path.to_owned(), id, links: headers::read_file(file, path)? })
    }

    /// The libraries that it links directly.
    pub fn needed(&self) -> &[OsString] {
        &self.links.needed
    }

    /// The name under which other libraries link it: its `SONAME`, or on Windows its file name.
    pub fn soname(&self) -> Option<&OsStr> {
        self.links.soname.as_deref()
    }

    /// Whether it is a plugin built with our Rust SDK, which makes every plugin export [`SDK_MARKER`].
    ///
    /// [`SDK_MARKER`]: ggml_plugin_abi::SDK_MARKER
    pub fn is_sdk_plugin(&self) -> bool {
        self.links.has_sdk_marker
    }

    /// The folder that it was found in, and the one that it really lies in if that is another.
    pub fn folders(&self) -> Vec<PathBuf> {
        let real = self.path.is_symlink().then(|| self.path.canonicalize().ok()).flatten();
        let files = [Some(&self.path), real.as_ref()];
        let mut folders: Vec<_> =
            files.into_iter().flatten().filter_map(|file| file.parent().map(Into::into)).collect();
        folders.dedup();
        folders
    }

    /// Where the libraries of a plugin in a subfolder lie.
    pub fn parent_folders(&self) -> Vec<PathBuf> {
        self.folders().iter().filter_map(|folder| folder.parent().map(Into::into)).collect()
    }
}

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
