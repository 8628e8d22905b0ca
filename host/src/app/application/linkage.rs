//! The libraries that a program or a library loads when it starts, worked out from their headers.

use super::files::{entries, folder_of, in_real_folder};
use crate::limits;
use crate::loader::file_name::{is_core, is_registry};
use crate::os::file_name;
use crate::os::library::search::{self, Search};
use crate::os::library::{Hit, Library};
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

#[derive(Clone, Default)]
pub struct Linkage {
    /// Each library under the name by which it is linked. Each comes after its own dependencies.
    pub libraries: Vec<(OsString, PathBuf)>,
    /// The libraries that the dynamic linker would miss.
    pub missing: Vec<Missing>,
    /// The folders that the program adds to every library's search.
    pub inherited_folders: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct Missing {
    pub name: String,
    /// The folder near the program that has it. It is then among [`Linkage::libraries`] too.
    pub nearby: Option<PathBuf>,
}

impl Linkage {
    /// Follows the dependencies of `root`. `first` are folders that a wrapper script puts on the library path.
    pub fn of(root: &Library, first: &[PathBuf]) -> Self {
        let search = Search::new(&HashMap::new());
        let mut walk = Walk { search, first, seen: HashSet::new(), linkage: Self::default() };
        walk.follow(&[root]);
        walk.linkage
    }

    pub fn of_program(program: &Library, first: &[PathBuf]) -> Self {
        let folders = search::inherited_folders(program).into_iter().filter(|folder| folder.is_absolute());
        Self { inherited_folders: folders.collect(), ..Self::of(program, first) }
    }

    pub fn core(&self) -> Option<PathBuf> {
        self.named(is_core)
    }

    pub fn registry(&self) -> Option<PathBuf> {
        self.named(is_registry)
    }

    /// The first library whose file name `is_wanted` accepts.
    pub fn named(&self, is_wanted: impl Fn(&str) -> bool) -> Option<PathBuf> {
        self.libraries.iter().map(|(_, file)| file).find(|file| is_wanted(&file_name(file))).cloned()
    }
}

struct Walk<'a> {
    search: Search,
    first: &'a [PathBuf],
    seen: HashSet<OsString>,
    linkage: Linkage,
}

impl Walk<'_> {
    /// Adds the dependencies of the last library in `chain`, which leads from the root down to that library.
    fn follow(&mut self, chain: &[&Library]) {
        // The dynamic linker goes breadth first, so a library's direct dependencies are claimed before any nested ones.
        let needed = chain[chain.len() - 1].needed().iter();
        let names = Vec::from_iter(needed.filter(|name| self.seen.insert(search::key(name))));
        for name in names {
            let Some((file, library)) = self.find(name, chain) else { continue };
            #[cfg(windows)]
            if file.parent() == Some(&crate::os::system_folder()) {
                continue;
            }
            if let Some(library) = library.ok().filter(|_| self.seen.len() <= limits::DEPENDENCIES) {
                self.follow(&[chain, &[&library]].concat());
            }
            self.linkage.libraries.push((name.clone(), in_real_folder(&file)));
        }
    }

    fn find(&mut self, name: &OsStr, chain: &[&Library]) -> Option<Hit> {
        let within = |folders: &[PathBuf]| {
            let file = folders.iter().map(|folder| folder.join(name)).find(|file| file.is_file())?;
            Some((file.clone(), Library::read(&file)))
        };
        within(self.first).or_else(|| self.search.find(name, chain)).or_else(|| {
            let hit = within(&nearby_folders(chain));
            let nearby = hit.as_ref().map(|(file, _)| folder_of(&in_real_folder(file)));
            self.linkage.missing.push(Missing { name: name.to_string_lossy().into_owned(), nearby });
            hit
        })
    }
}

/// Where an application that was moved or unpacked keeps the libraries that are off its search path.
fn nearby_folders(chain: &[&Library]) -> Vec<PathBuf> {
    let home = folder_of(&chain[0].path);
    let usual = ["lib", "../lib", "../lib64"].map(|step| home.join(step));
    let is_triplet = |folder: &Path| file_name(folder).contains("-linux-");
    let triplets = entries(&usual[1]).into_iter().filter(|folder| is_triplet(folder));
    let beside = chain.iter().rev().map(|library| folder_of(&library.path));
    beside.chain(usual.clone()).chain(triplets).collect()
}
