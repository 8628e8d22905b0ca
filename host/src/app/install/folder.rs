//! The application's plugin folder, locked against other installations, and the temporary files in it.

use super::record::Record;
use super::{Error, Result, failed_to, interrupt};
use sha2::{Digest, Sha256};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use tempfile::TempPath;

/// The prefix of a "partial" file: one that is being written, backed up or removed. No loader reads such a file.
const PARTIAL: &str = ".ggml-host-partial-";

pub struct Folder {
    path: PathBuf,
    _lock: File,
}

/// What is at a file name in the folder: nothing, a file that we installed, or somebody else's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Absent,
    /// The file's digest is in our record.
    Ours,
    Foreign,
}

impl Folder {
    /// Locks the folder, after waiting for any other installation, and removes the partial files that a killed one
    /// left. From here on, signals are [deferred](interrupt).
    pub fn lock(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path).map_err(failed_to("use the folder", path))?;
        let lock = path.read_dir().and_then(|_| lock(&path)).map_err(failed_to("use the folder", &path))?;
        let folder = Self { path, _lock: lock };
        interrupt::defer();
        for name in folder.names()?.iter().filter(|name| name.starts_with(PARTIAL)) {
            let file = folder.path.join(name);
            // On Windows a removed plugin cannot be deleted while an application has it loaded, so this may fail.
            let _ = fs::remove_file(&file).inspect_err(|error| log::warn!("cannot remove {}: {error}", file.display()));
        }
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn names(&self) -> Result<Vec<String>> {
        names_in(&self.path).map_err(failed_to("list", &self.path))
    }

    /// Copies a plugin into the folder as a partial file. Returns that file and its SHA-256 digest.
    pub fn stage(&self, source: &Path) -> Result<(TempPath, String)> {
        // Opening a named pipe would block for ever, so the file's type is checked first.
        if !source.metadata().map_err(failed_to("read", source))?.is_file() {
            return Err(Error::Refused(format!("{} is not a file", source.display())));
        }
        let content = File::open(source).map_err(failed_to("read", source))?;
        self.write_partial(content, 0o755)
    }

    /// Writes a partial file and syncs it to disk. It is deleted when the returned path is dropped, unless renamed.
    pub fn write_partial(&self, content: impl Read, mode: u32) -> Result<(TempPath, String)> {
        let write = || {
            let mut partial = partial_names().tempfile_in(&self.path)?;
            let digest = copy_and_digest(content, partial.as_file_mut())?;
            // Temporary files are private by default, but the application may run as another user.
            #[cfg(target_os = "linux")]
            partial.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode))?;
            #[cfg(windows)]
            let _ = mode;
            partial.as_file().sync_all()?;
            Ok((partial.into_temp_path(), digest))
        };
        write().map_err(failed_to("write to", &self.path))
    }

    /// Keeps a file's content as a partial file: a second link, or a copy where the file system has no links.
    pub fn back_up(&self, file: &Path) -> Result<TempPath> {
        let make = |partial: &Path| match fs::hard_link(file, partial) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                fs::copy(file, partial).map(drop).inspect_err(|_| drop(fs::remove_file(partial)))
            }
            linked => linked,
        };
        Ok(partial_names().make_in(&self.path, make).map_err(failed_to("back up", file))?.into_temp_path())
    }

    /// Renames a file to a partial name, so that removing it can still be undone.
    pub fn set_aside(&self, file: &Path) -> Result<TempPath> {
        let partial = partial_names().make_in(&self.path, |partial| fs::rename(file, partial));
        Ok(partial.map_err(failed_to("remove", file))?.into_temp_path())
    }
}

impl Drop for Folder {
    /// Runs while the lock is still held, however the command ends.
    fn drop(&mut self) {
        super::isolated::delete_unused(&self.path);
    }
}

pub fn state_of(folder: &Path, name: &str, record: &Record) -> Result<State> {
    let file = folder.join(name);
    match file.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(State::Absent),
        Ok(metadata) if !metadata.is_file() => Ok(State::Foreign),
        _ => {
            let digest = File::open(&file).and_then(|file| copy_and_digest(file, io::sink()));
            let is_ours = record.knows(name, &digest.map_err(failed_to("read", &file))?);
            Ok(if is_ours { State::Ours } else { State::Foreign })
        }
    }
}

fn partial_names() -> tempfile::Builder<'static, 'static> {
    let mut names = tempfile::Builder::new();
    names.prefix(PARTIAL).suffix(".tmp");
    names
}

pub fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    folder.read_dir()?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

fn copy_and_digest(mut source: impl Read, mut target: impl Write) -> io::Result<String> {
    let (mut digest, mut bytes) = (Sha256::new(), vec![0; 1 << 16]);
    while let count @ 1.. = source.read(&mut bytes)? {
        digest.update(&bytes[..count]);
        target.write_all(&bytes[..count])?;
    }
    Ok(format!("{:x}", digest.finalize()))
}

#[cfg(target_os = "linux")]
fn lock(folder: &Path) -> io::Result<File> {
    let folder = File::open(folder)?;
    folder.lock().map(|()| folder)
}

/// Windows cannot lock a folder, so the lock is an unshared file that is deleted when its handle closes.
#[cfg(windows)]
fn lock(folder: &Path) -> io::Result<File> {
    use std::os::windows::fs::OpenOptionsExt;
    const FILE_FLAG_DELETE_ON_CLOSE: u32 = 0x0400_0000;
    let mut options = File::options();
    options.write(true).create(true).share_mode(0).custom_flags(FILE_FLAG_DELETE_ON_CLOSE);
    options.open(folder.join(".ggml-host-install.lock"))
}
