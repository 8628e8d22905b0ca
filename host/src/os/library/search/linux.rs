//! A model of how glibc's dynamic linker searches for a library.
//!
//! Throughout, `chain` is the dependency path from the plugin to the library that needs `name`, plugin first.

use super::{Hit, Library, Location, elf, system_cache};
use crate::Verdict;
use crate::os::variable;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const SYSTEM_FOLDERS: [&str; 4] = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"];

pub struct Search {
    /// The folders of `LD_LIBRARY_PATH`.
    library_path: Vec<PathBuf>,
    /// The executable's `RPATH`, which applies to the dependencies of every library that has no `RUNPATH`.
    program_rpath: OnceCell<Vec<PathBuf>>,
    /// The folder of the loaded libc, which is searched as a system folder.
    beside_libc: Option<PathBuf>,
    system_cache: OnceCell<Vec<u8>>,
}

impl Search {
    /// `loaded` maps the [`key`] of each library in this process to its path.
    pub fn new(loaded: &HashMap<OsString, PathBuf>) -> Self {
        Self {
            library_path: variable("LD_LIBRARY_PATH").iter().flat_map(std::env::split_paths).collect(),
            beside_libc: loaded.get(OsStr::new("libc.so.6")).and_then(|libc| libc.parent()).map(Into::into),
            program_rpath: OnceCell::new(),
            system_cache: OnceCell::new(),
        }
    }

    /// The file that the dynamic linker would load when the last library of `chain` needs `name`.
    pub fn find(&self, name: &OsStr, chain: &[&Library]) -> Option<Hit> {
        self.search(name, chain).0
    }

    /// Decides where a dependency that is not loaded yet comes from. Also returns its headers if its own dependencies
    /// must be checked too.
    pub fn locate(&self, name: &OsStr, chain: &[&Library]) -> (Location, Option<Library>) {
        let (hit, skipped) = self.search(name, chain);
        let is_on_path = hit.is_some();
        // The probe helper is a different executable without this one's RPATH, so a library found through that RPATH
        // must be preloaded.
        let is_programs = |path: &Path| self.program_rpath().iter().any(|folder| path.parent() == Some(folder));
        let needs_no_help = hit.as_ref().is_some_and(|hit| skipped.is_empty() && !is_programs(&hit.0));
        let is_shadowed = skipped.iter().any(|folder| folder.join(name).exists());
        let folders = || chain.iter().rev().flat_map(|library| library.folders()).chain(chain[0].parent_folders());
        match hit.or_else(|| folders().find_map(|folder| candidate(folder.join(name)))) {
            Some((path, Err(refusal))) => (Location::Faulty(path, refusal), None),
            Some((path, Ok(found))) if needs_no_help => (Location::OnPath(path), Some(found)),
            Some((path, Ok(found))) if found.links.soname.as_deref() == Some(name) => {
                let is_off_path = !is_on_path || is_programs(&path);
                (Location::Preloaded { path, is_off_path }, Some(found))
            }
            _ if is_shadowed => (Location::CurrentFolder, None),
            Some((path, Ok(found))) if is_on_path => (Location::OnPath(path), Some(found)),
            Some((path, Ok(_))) => (Location::OffPath(path), None),
            None => (Location::Missing, None),
        }
    }

    /// Searches in the dynamic linker's order, but skips relative `RPATH` and `RUNPATH` entries, which depend on the
    /// current folder. Returns the file found, and the skipped folders that the dynamic linker would have tried first.
    fn search(&self, name: &OsStr, chain: &[&Library]) -> (Option<Hit>, Vec<PathBuf>) {
        let library = chain[chain.len() - 1];
        let mut skipped = Vec::new();
        if name.as_bytes().contains(&b'/') {
            return (expand(Some(name), &library.path).pop().and_then(candidate), skipped);
        }
        let mut in_own_list = |list: &Option<OsString>, owner: &Library| {
            expand(list.as_deref(), &owner.path).into_iter().find_map(|folder| {
                if folder.is_relative() {
                    skipped.push(folder);
                    return None;
                }
                candidate(folder.join(name))
            })
        };
        // An RPATH also applies to indirect dependencies. A RUNPATH applies only to direct ones, and disables RPATHs.
        let owners =
            chain.iter().rev().filter(|owner| library.links.runpath.is_none() && owner.links.runpath.is_none());
        let hit = (owners.into_iter().find_map(|owner| in_own_list(&owner.links.rpath, owner)))
            .or_else(|| {
                let mut folders = self.program_rpath().iter().filter(|_| library.links.runpath.is_none());
                folders.find_map(|folder| candidate(folder.join(name)))
            })
            .or_else(|| self.library_path.iter().find_map(|folder| candidate(folder.join(name))))
            .or_else(|| in_own_list(&library.links.runpath, library))
            .or_else(|| self.in_system(name));
        (hit, skipped)
    }

    fn program_rpath(&self) -> &[PathBuf] {
        self.program_rpath.get_or_init(|| {
            let rpath = elf::own_program().filter(|links| links.runpath.is_none()).and_then(|links| links.rpath);
            let folders = expand(rpath.as_deref(), &std::env::current_exe().unwrap_or_default());
            folders.into_iter().filter(|folder| folder.is_absolute()).collect()
        })
    }

    /// Searches `ld.so.cache`, then the system's library folders.
    fn in_system(&self, name: &OsStr) -> Option<Hit> {
        let cache = self.system_cache.get_or_init(|| std::fs::read(system_cache::FILE).unwrap_or_default());
        let listed = system_cache::lookup(cache, name).into_iter().map(Path::to_owned);
        let folders = self.beside_libc.as_deref().into_iter().chain(SYSTEM_FOLDERS.map(Path::new));
        listed.chain(folders.map(|folder| folder.join(name))).find_map(candidate)
    }
}

/// Normalizes a library name for comparison. Names are case-sensitive on Linux, so the name is unchanged.
pub fn key(name: &OsStr) -> OsString {
    name.to_owned()
}

/// The folders in a library's `RPATH` and `RUNPATH`.
pub fn own_folders(library: &Library) -> Vec<PathBuf> {
    [&library.links.rpath, &library.links.runpath].map(|list| expand(list.as_deref(), &library.path)).concat()
}

/// The folders that a program adds to the search for the dependencies of every library without a `RUNPATH`.
#[cfg(feature = "cli")]
pub fn inherited_folders(program: &Library) -> Vec<PathBuf> {
    if has_runpath(program) { Vec::new() } else { own_folders(program) }
}

#[cfg(feature = "cli")]
pub fn has_runpath(library: &Library) -> bool {
    library.links.runpath.is_some()
}

/// Always `None`: on Linux the dynamic linker itself names a symbol that it cannot resolve.
pub fn unmet_import<'a>(_name: &OsStr, _chain: &[&'a Library], _provider: &Library) -> Option<&'a str> {
    None
}

/// Reads the library at `path`. Like the dynamic linker, this skips a file that is missing or built for another
/// platform, and ends the search at any other file, even a damaged one.
fn candidate(path: PathBuf) -> Option<Hit> {
    match path.exists().then(|| Library::read(&path))? {
        Err(refusal) if refusal.verdict == Verdict::Incompatible => None,
        read => Some((path, read)),
    }
}

/// Splits an `RPATH` or `RUNPATH` into folders, and replaces a leading `$ORIGIN` with the folder of `owner`.
fn expand(list: Option<&OsStr>, owner: &Path) -> Vec<PathBuf> {
    let origin = owner.parent().unwrap_or(Path::new("/"));
    let folder = |entry: PathBuf| {
        let bytes = entry.as_os_str().as_bytes();
        match bytes.strip_prefix(b"$ORIGIN").or_else(|| bytes.strip_prefix(b"${ORIGIN}")) {
            Some(rest) => OsString::from_iter([origin.as_os_str(), OsStr::from_bytes(rest)]).into(),
            None => entry,
        }
    };
    list.filter(|list| !list.is_empty()).into_iter().flat_map(std::env::split_paths).map(folder).collect()
}
