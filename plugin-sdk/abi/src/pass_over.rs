//! Files that a host has refused. A plugin that loads others by itself must not touch them either.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsString};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

/// What an SDK plugin exports, for a host to call before the score with a pointer to each [`key`] and its length.
///
/// A linked backend needs no export: it shares this module with the host.
pub const EXPORT: &CStr = c"ggml_backend_rs_pass_over";

static FILES: Mutex<BTreeSet<Vec<u8>>> = Mutex::new(BTreeSet::new());

/// The bytes that stand for a file under any of its symbolic links.
pub fn key(file: &Path) -> Vec<u8> {
    OsString::from(file.canonicalize().unwrap_or_else(|_| file.to_owned())).into_encoded_bytes()
}

/// Notes a file by its [`key`].
pub fn add(key: &[u8]) {
    FILES.lock().unwrap_or_else(PoisonError::into_inner).insert(key.to_owned());
}

/// Whether the host has refused a file.
pub fn contains(file: &Path) -> bool {
    let files = FILES.lock().unwrap_or_else(PoisonError::into_inner);
    !files.is_empty() && files.contains(&key(file))
}
