//! Finds the DLLs that a plugin imports. Windows is told to search the plugin's folder and finds system DLLs itself.
//! The host preloads dependencies from anywhere else.
//!
//! Throughout, `chain` is the dependency path from the plugin to the library that needs `name`, plugin first.

use super::{Hit, Library, Location};
use crate::Verdict;
use crate::os;
use crate::os::variable;
use crate::verdict::{Refusal, Remedy};
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

pub struct Search {
    application: Option<PathBuf>,
    system: PathBuf,
    /// The absolute folders of `PATH`. ggml's own loader searches them, and the CUDA and ROCm installers rely on that.
    path: Vec<PathBuf>,
}

impl Search {
    pub fn new(_loaded: &HashMap<OsString, PathBuf>) -> Self {
        let path = Vec::from_iter(variable("PATH").iter().flat_map(std::env::split_paths));
        Self {
            application: std::env::current_exe().ok().and_then(|file| file.parent().map(Into::into)),
            system: os::system_folder(),
            path: path.into_iter().filter(|folder| folder.is_absolute()).collect(),
        }
    }

    /// The file to load when the last library of `chain` needs `name`. A DLL for another architecture is returned only
    /// if there is no other match.
    pub fn find(&self, name: &OsStr, chain: &[&Library]) -> Option<Hit> {
        let mut unfit = None;
        for file in self.files(name, chain) {
            match Library::read(&file) {
                Err(refusal) if refusal.verdict == Verdict::Incompatible => {
                    unfit = unfit.or(Some((file, Err(refusal))))
                }
                read => return Some((file, read)),
            }
        }
        unfit
    }

    /// Decides where a dependency that is not loaded yet comes from. Also returns its headers if its own dependencies
    /// must be checked too.
    pub fn locate(&self, name: &OsStr, chain: &[&Library]) -> (Location, Option<Library>) {
        // Leave the dependencies of system DLLs to Windows.
        if let Some(file) = self.files(name, chain).next().filter(|file| file.parent() == Some(&self.system)) {
            return (Location::OnPath(file), None);
        }
        let (path, found) = match self.find(name, chain) {
            None => return (Location::Missing, None),
            Some((path, Err(refusal))) => return (Location::Faulty(path, refusal), None),
            Some((path, Ok(found))) if path.parent() == Some(&self.system) => {
                return (Location::OnPath(found.path), None);
            }
            Some((path, Ok(found))) => (path, found),
        };
        if let Some(function) = unmet_import(name, chain, &found) {
            let refusal = Refusal::broken(format!("it lacks the function {function}"), Remedy::NewerSystem);
            return (Location::Faulty(path, refusal), None);
        }
        // Preload even from the application's folder: the probe helper is a different executable, for which Windows
        // would not search there.
        let is_beside = path.parent() == chain[0].path.parent();
        (if is_beside { Location::OnPath(path) } else { Location::Preloaded { path, is_off_path: true } }, Some(found))
    }

    /// The existing files called `name`, in search order.
    fn files(&self, name: &OsStr, chain: &[&Library]) -> impl Iterator<Item = PathBuf> {
        let beside = chain.iter().flat_map(|library| library.folders());
        let usual = beside.chain(self.application.clone()).chain([self.system.clone()]);
        let folders = usual.chain(chain[0].parent_folders()).chain(self.path.iter().cloned());
        // Windows appends `.dll` to a name without an extension.
        let name = Path::new(name);
        let name = if name.extension().is_some() { name.to_owned() } else { name.with_extension("dll") };
        folders.map(move |folder| folder.join(&name)).filter(|file| file.exists())
    }
}

/// Normalizes a library name for comparison. DLL names are case-insensitive.
pub fn key(name: &OsStr) -> OsString {
    name.to_string_lossy().to_lowercase().into()
}

/// Always empty: a DLL has no equivalent of `RPATH`.
pub fn own_folders(_library: &Library) -> Vec<PathBuf> {
    Vec::new()
}

/// The folders that a program adds to the search for the dependencies of every DLL: its own.
#[cfg(feature = "cli")]
pub fn inherited_folders(program: &Library) -> Vec<PathBuf> {
    program.folders()
}

/// The first function that the last library of `chain` imports from the DLL `name` and that `provider` lacks.
/// Windows would refuse such a library without saying which function is missing.
pub fn unmet_import<'a>(name: &OsStr, chain: &[&'a Library], provider: &Library) -> Option<&'a str> {
    chain.last()?.links.unmet_import(name, &provider.links)
}
