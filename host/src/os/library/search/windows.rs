//! Where a DLL's imports are found. The system is asked to look beside the plugin, and the rest is loaded beforehand.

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
    /// A stock loader searches `PATH`, and CUDA's and ROCm's installers count on that.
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

    /// The file that the last library of `chain` would get under a name. One for another architecture comes last.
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

    /// Places a library that is not loaded yet. Also gives its headers, if what it needs counts too.
    pub fn locate(&self, name: &OsStr, chain: &[&Library]) -> (Location, Option<Library>) {
        // What the system's own DLLs need is the system's affair.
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
        // The probe is another program, so not even this one's folder can be left to the system.
        let is_beside = path.parent() == chain[0].path.parent();
        (if is_beside { Location::OnPath(path) } else { Location::Preloaded(path) }, Some(found))
    }

    fn files(&self, name: &OsStr, chain: &[&Library]) -> impl Iterator<Item = PathBuf> {
        let beside = chain.iter().flat_map(|library| library.folders());
        let usual = beside.chain(self.application.clone()).chain([self.system.clone()]);
        let folders = usual.chain(chain[0].parent_folders()).chain(self.path.iter().cloned());
        // The system appends the usual extension to a name that has none.
        let name = Path::new(name);
        let name = if name.extension().is_some() { name.to_owned() } else { name.with_extension("dll") };
        folders.map(move |folder| folder.join(&name)).filter(|file| file.exists())
    }
}

/// What two names of one library have in common.
pub fn key(name: &OsStr) -> OsString {
    name.to_string_lossy().to_lowercase().into()
}

/// A DLL names no folders for its own needs.
pub fn own_folders(_library: &Library) -> Vec<PathBuf> {
    Vec::new()
}

/// The first function that the last library of `chain` imports from the DLL `name` and that `provider` lacks.
/// Windows would refuse such a library without saying which function is missing.
pub fn unmet_import<'a>(name: &OsStr, chain: &[&'a Library], provider: &Library) -> Option<&'a str> {
    chain.last()?.links.unmet_import(name, &provider.links)
}
