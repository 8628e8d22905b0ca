//! Finds the ggml core among the loaded modules.
//!
//! A lookup in the global symbol scope would miss a core that was opened with `RTLD_LOCAL`, as Python and Node do.

use super::{Core, CoreError};
use crate::Module;
use std::path::{Path, PathBuf};

/// Returns the only loaded core. Of several cores, prefers the one that a library on the call stack links, and then the
/// one in the same folder as this module.
pub fn loaded_core() -> Result<Module, CoreError> {
    let mut cores: Vec<Module> = Vec::new();
    for core in Module::loaded().iter().filter_map(Core::linked_by) {
        if cores.iter().all(|known| known.path() != core.path()) {
            cores.push(core);
        }
    }
    if cores.len() <= 1 {
        return cores.pop().ok_or(CoreError::NotLoaded);
    }
    if let Some(core) = Module::callers().iter().find_map(Core::linked_by) {
        return Ok(core);
    }
    let own_folder = Module::this().and_then(|this| folder_of(this.path()));
    match cores.iter().position(|core| own_folder.is_some() && folder_of(core.path()) == own_folder) {
        Some(beside) => Ok(cores.swap_remove(beside)),
        None => Err(CoreError::Ambiguous(cores.iter().map(|core| core.path().to_owned()).collect())),
    }
}

fn folder_of(file: &Path) -> Option<PathBuf> {
    file.parent()?.canonicalize().ok()
}
