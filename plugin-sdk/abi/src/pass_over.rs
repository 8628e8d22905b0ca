//! The plugin files that the host has refused to load.
//!
//! An SDK plugin that loads other plugins by itself, as a fallback, skips these files too.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsString};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

/// The function that an SDK plugin exports to receive refused files. Before scoring the plugin, the host calls it once
/// per file, with a pointer to the file's [`key`] and the key's length.
///
/// A statically linked backend needs no export, because it shares this module's list with the host.
pub const EXPORT: &CStr = c"ggml_backend_rs_pass_over";

static FILES: Mutex<BTreeSet<Vec<u8>>> = Mutex::new(BTreeSet::new());

/// Identifies a file by its canonical path, so that all its symbolic links have the same key.
pub fn key(file: &Path) -> Vec<u8> {
    OsString::from(file.canonicalize().unwrap_or_else(|_| file.to_owned())).into_encoded_bytes()
}

/// Records a refused file, given its [`key`].
pub fn add(key: &[u8]) {
    FILES.lock().unwrap_or_else(PoisonError::into_inner).insert(key.to_owned());
}

/// Whether the host has refused a file.
pub fn contains(file: &Path) -> bool {
    let files = FILES.lock().unwrap_or_else(PoisonError::into_inner);
    !files.is_empty() && files.contains(&key(file))
}
