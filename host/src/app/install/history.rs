//! A list, outside the applications, of the folders that hold our plugins.
//!
//! An upgrade often replaces a whole folder, with the plugins and their record. Only this list then shows the loss.

use crate::app::application::files::real;
use crate::os::state_folder;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// It has one file for each application folder, so that no two installations write the same file. The number versions
/// the format.
const LIST: &str = "ggml-host/installs-1";

#[derive(Serialize, Deserialize)]
struct Entry {
    folder: OsString,
    plugins: Vec<String>,
}

/// Each folder that this user has installed plugins into and not uninstalled them from, with their short names.
pub fn remembered() -> Vec<(PathBuf, Vec<String>)> {
    let files = state_folder().and_then(|state| state.join(LIST).read_dir().ok()).into_iter().flatten().flatten();
    let files =
        files.map(|file| file.path()).filter(|file| file.is_file() && file.extension() == Some("json".as_ref()));
    let entries = files.filter_map(|file| serde_json::from_slice::<Entry>(&fs::read(file).ok()?).ok());
    let mut folders = Vec::from_iter(entries.map(|entry| (entry.folder.into(), entry.plugins)));
    folders.sort();
    folders
}

/// The short names of the plugins that are remembered for one folder.
pub fn plugins_of(folder: &Path) -> Vec<String> {
    let folder = real(folder);
    remembered().into_iter().filter(|(listed, _)| *listed == folder).flat_map(|(_, plugins)| plugins).collect()
}

/// Takes a folder that no longer exists off the list. Returns whether it was there.
pub fn forget_deleted(folder: &Path) -> bool {
    let is_listed = !folder.exists() && remembered().iter().any(|(listed, _)| *listed == real(folder));
    if is_listed {
        remember(folder, Vec::new());
    }
    is_listed
}

/// Notes which plugins a folder has now. The folder itself is complete without this, so a failure is only logged.
pub fn remember(folder: &Path, plugins: Vec<String>) {
    let Some(list) = state_folder().map(|state| state.join(LIST)) else { return };
    let folder = real(folder);
    let file = list.join(format!("{:x}.json", Sha256::digest(folder.as_os_str().as_encoded_bytes())));
    let write = || {
        if plugins.is_empty() {
            return if file.exists() { fs::remove_file(&file) } else { Ok(()) };
        }
        fs::create_dir_all(&list)?;
        let partial = tempfile::NamedTempFile::new_in(&list)?;
        serde_json::to_writer(&partial, &Entry { folder: folder.into(), plugins })?;
        partial.persist(&file).map(drop).map_err(io::Error::from)
    };
    let _ = write().inspect_err(|error| log::info!("cannot update {}: {error}", file.display()));
}
