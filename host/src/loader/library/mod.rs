//! What a shared library's headers say, read without running any of it.

mod dependencies;
#[cfg(unix)]
pub(crate) mod elf;
mod format;
#[cfg(any(windows, feature = "fuzzing"))]
#[cfg_attr(unix, expect(dead_code, reason = "here it is only fuzzed"))]
pub(crate) mod pe;
#[cfg_attr(unix, path = "search/unix.rs")]
#[cfg_attr(windows, path = "search/windows.rs")]
mod search;
#[cfg(unix)]
pub(crate) mod system_cache;

#[cfg(feature = "cli")]
pub use dependencies::Location;
pub use dependencies::{Dependency, Resolver};

use super::os::{self, FileId};
use super::refusal::{Refusal, Remedy};
#[cfg(unix)]
use elf as headers;
#[cfg(windows)]
use pe as headers;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

/// A file that bears a wanted name, and what its headers say.
type Hit = (PathBuf, Result<Library, Refusal>);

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
    fn parent_folders(&self) -> Vec<PathBuf> {
        self.folders().iter().filter_map(|folder| folder.parent().map(Into::into)).collect()
    }
}

/// The names that a library exports. Empty when its section headers were stripped.
#[cfg(feature = "cli")]
pub fn exports(path: &Path) -> Vec<String> {
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    file.and_then(headers::exports_of).unwrap_or_default()
}

fn unreachable_file(path: &Path, error: &io::Error) -> Refusal {
    let (reason, remedy) = match (error.kind(), path.read_link()) {
        _ if os::is_link_loop(error) => ("it is a symbolic link that runs in a loop".into(), Remedy::CheckPath),
        (io::ErrorKind::NotFound, Ok(target)) => {
            (format!("it is a dangling symbolic link: {} does not exist", target.display()), Remedy::CheckPath)
        }
        (io::ErrorKind::NotFound, Err(_)) => ("there is no such file".into(), Remedy::CheckPath),
        (io::ErrorKind::PermissionDenied, _) => ("it cannot be read: permission denied".into(), Remedy::Permissions),
        _ => (format!("it cannot be read: {error}"), Remedy::CheckPath),
    };
    Refusal::broken(reason, remedy)
}
