//! Finding the libraries that a library needs, as the dynamic linker will, but never in the current folder.

use super::{Library, system_cache};
use crate::Verdict;
use crate::loader::discover::file_name;
use crate::loader::environment::variable;
use crate::loader::examine::Opening;
use crate::loader::file_name::is_core;
use crate::loader::limits;
use crate::loader::refusal::{Refusal, Remedy};
use ggml_plugin_abi::Module;
use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const SYSTEM_FOLDERS: [&str; 4] = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"];

/// One library that is needed, directly or through others.
#[derive(Clone, Debug)]
pub struct Dependency {
    pub name: OsString,
    /// The library that needs it, unless that is the plugin.
    pub needed_by: Option<String>,
    pub location: Location,
}

#[derive(Clone, Debug)]
pub enum Location {
    /// The core in use.
    Core(PathBuf),
    /// Another core, which would come into the process as a second one.
    OtherCore(Option<PathBuf>),
    /// This process has it already.
    Loaded(PathBuf),
    /// Where the dynamic linker looks.
    OnPath(PathBuf),
    /// The dynamic linker would miss it, or look in the current folder first, so it is loaded beforehand.
    Preloaded(PathBuf),
    /// Beside the plugin, but without the `SONAME` that loading it beforehand takes.
    OffPath(PathBuf),
    /// The dynamic linker would take it from the current folder.
    CurrentFolder,
    Faulty(PathBuf, Refusal),
    Missing,
}

/// All that one library needs, each after what it needs itself.
#[derive(Default)]
pub struct Dependencies {
    pub list: Vec<Dependency>,
    seen: HashSet<OsString>,
}

/// The process's libraries and search path, as they were when it was made.
pub struct Resolver {
    core: Option<Library>,
    loaded: HashMap<OsString, PathBuf>,
    library_path: Vec<PathBuf>,
    system_cache: OnceCell<Vec<u8>>,
}

type Hit = (PathBuf, Result<Library, Refusal>);

impl Resolver {
    pub fn new(core: Option<&Path>) -> Self {
        let named = |module: &Module| Some((module.path().file_name()?.to_owned(), module.path().to_owned()));
        Self {
            core: core.and_then(|core| Library::read(core).ok()),
            loaded: Module::loaded().iter().filter_map(named).collect(),
            library_path: variable("LD_LIBRARY_PATH").iter().flat_map(std::env::split_paths).collect(),
            system_cache: OnceCell::new(),
        }
    }

    /// The core that a plugin was shipped with: near it first, whatever the library path says.
    pub fn own_core(&self, plugin: &Library) -> Option<PathBuf> {
        let name = plugin.links.needed.iter().find(|name| is_core(&file_name(Path::new(name))))?;
        let own = [&plugin.links.rpath, &plugin.links.runpath].map(|list| expand(list.as_deref(), plugin)).concat();
        let mut near = plugin.folders().into_iter().chain(own).chain(nearby(plugin)).filter(|path| path.is_absolute());
        let near = near.find_map(|folder| Some(folder.join(name)).filter(|file| file.exists()));
        near.or_else(|| Some(self.search(name, &[plugin]).0?.0))
    }

    pub fn resolve(&self, library: &Library) -> Result<Dependencies, Refusal> {
        let mut dependencies = Dependencies::default();
        self.walk(&[library], &mut dependencies)?;
        Ok(dependencies)
    }

    /// `chain` runs from the plugin to the library whose needs are wanted.
    fn walk(&self, chain: &[&Library], all: &mut Dependencies) -> Result<(), Refusal> {
        let library = chain[chain.len() - 1];
        // The dynamic linker goes breadth first: a library's own needs are settled before any nested one.
        let names: Vec<_> = library.links.needed.iter().filter(|name| all.seen.insert((*name).clone())).collect();
        if all.seen.len() > limits::DEPENDENCIES {
            return Err(Refusal::malformed(format!(
                "it needs more than the limit of {} libraries",
                limits::DEPENDENCIES
            )));
        }
        for name in names {
            let (location, found) = self.locate(name, chain);
            if let Some(found) = found {
                self.walk(&[chain, &[&found]].concat(), all)?;
            }
            let needed_by = (chain.len() > 1).then(|| file_name(&library.path));
            all.list.push(Dependency { name: name.clone(), needed_by, location });
        }
        Ok(())
    }

    fn locate(&self, name: &OsStr, chain: &[&Library]) -> (Location, Option<Library>) {
        if let Some(core) = &self.core {
            let is_named_so = core.links.soname.as_deref() == Some(name);
            if is_named_so || is_core(&file_name(Path::new(name))) {
                let hit = if is_named_so { None } else { self.search(name, chain).0 };
                return match hit {
                    Some((_, Ok(other))) if other.id == core.id => (Location::Core(core.path.clone()), None),
                    None if is_named_so => (Location::Core(core.path.clone()), None),
                    other => (Location::OtherCore(other.map(|hit| hit.0)), None),
                };
            }
        }
        if let Some(path) = self.loaded.get(name) {
            return (Location::Loaded(path.clone()), None);
        }
        let (hit, skipped) = self.search(name, chain);
        let is_on_path = hit.is_some();
        let is_shadowed = skipped.iter().any(|folder| folder.join(name).exists());
        let folders = || chain.iter().rev().flat_map(|library| library.folders()).chain(nearby(chain[0]));
        match hit.or_else(|| folders().find_map(|folder| candidate(folder.join(name)))) {
            Some((path, Err(refusal))) => (Location::Faulty(path, refusal), None),
            Some((path, Ok(found))) if is_on_path && skipped.is_empty() => (Location::OnPath(path), Some(found)),
            Some((path, Ok(found))) if found.links.soname.as_deref() == Some(name) => {
                (Location::Preloaded(path), Some(found))
            }
            _ if is_shadowed => (Location::CurrentFolder, None),
            Some((path, Ok(found))) if is_on_path => (Location::OnPath(path), Some(found)),
            Some((path, Ok(_))) => (Location::OffPath(path), None),
            None => (Location::Missing, None),
        }
    }

    /// What the dynamic linker finds, and the folders relative to the current one that it tries first and we skip.
    fn search(&self, name: &OsStr, chain: &[&Library]) -> (Option<Hit>, Vec<PathBuf>) {
        let library = chain[chain.len() - 1];
        let mut skipped = Vec::new();
        if name.as_bytes().contains(&b'/') {
            return (expand(Some(name), library).pop().and_then(candidate), skipped);
        }
        let mut in_own_list = |list: &Option<OsString>, owner: &Library| {
            expand(list.as_deref(), owner).into_iter().find_map(|folder| {
                if folder.is_relative() {
                    skipped.push(folder);
                    return None;
                }
                candidate(folder.join(name))
            })
        };
        // An RPATH also serves what the library's dependencies need. A RUNPATH does not, and turns RPATHs off.
        let owners =
            chain.iter().rev().filter(|owner| library.links.runpath.is_none() && owner.links.runpath.is_none());
        let hit = (owners.into_iter().find_map(|owner| in_own_list(&owner.links.rpath, owner)))
            .or_else(|| self.library_path.iter().find_map(|folder| candidate(folder.join(name))))
            .or_else(|| in_own_list(&library.links.runpath, library))
            .or_else(|| self.in_system(name));
        (hit, skipped)
    }

    fn in_system(&self, name: &OsStr) -> Option<Hit> {
        let cache = self.system_cache.get_or_init(|| std::fs::read(system_cache::FILE).unwrap_or_default());
        let listed = system_cache::lookup(cache, name).into_iter().map(Path::to_owned);
        let beside_libc = self.loaded.get(OsStr::new("libc.so.6")).and_then(|libc| libc.parent());
        let folders = beside_libc.into_iter().chain(SYSTEM_FOLDERS.map(Path::new));
        listed.chain(folders.map(|folder| folder.join(name))).find_map(candidate)
    }
}

/// The dynamic linker passes over a file for another architecture, and stops at any other.
fn candidate(path: PathBuf) -> Option<Hit> {
    match path.exists().then(|| Library::read(&path))? {
        Err(refusal) if refusal.verdict == Verdict::Incompatible => None,
        read => Some((path, read)),
    }
}

/// Where the libraries of a plugin in a subfolder lie.
fn nearby(plugin: &Library) -> Vec<PathBuf> {
    plugin.folders().iter().filter_map(|folder| folder.parent().map(Into::into)).collect()
}

/// The folders of an `RPATH` or `RUNPATH`.
fn expand(list: Option<&OsStr>, owner: &Library) -> Vec<PathBuf> {
    let origin = owner.path.parent().unwrap_or(Path::new("/"));
    let folder = |entry: PathBuf| {
        let bytes = entry.as_os_str().as_bytes();
        match bytes.strip_prefix(b"$ORIGIN").or_else(|| bytes.strip_prefix(b"${ORIGIN}")) {
            Some(rest) => OsString::from_iter([origin.as_os_str(), OsStr::from_bytes(rest)]).into(),
            None => entry,
        }
    };
    list.filter(|list| !list.is_empty()).into_iter().flat_map(std::env::split_paths).map(folder).collect()
}

impl Dependency {
    fn described(&self) -> String {
        let name = self.name.display();
        self.needed_by.as_ref().map_or(name.to_string(), |by| format!("{name} (needed by {by})"))
    }
}

impl Dependencies {
    /// How to open the library, unless what it needs rules that out.
    pub fn opening(&self, library: &Library) -> Result<Opening, Refusal> {
        self.list.iter().find_map(refusal).map_or(Ok(()), Err)?;
        // One that is loaded beforehand is cut off from the plugin's search path, so then all of them are.
        let needs_help = self.list.iter().any(|dependency| matches!(dependency.location, Location::Preloaded(_)));
        let preload = |dependency: &Dependency| match &dependency.location {
            // The probe is another process, which may lack it.
            Location::Loaded(path) => Some((dependency.name.clone(), path.into())),
            Location::OnPath(path) | Location::Preloaded(path) if needs_help => {
                Some((dependency.name.clone(), path.into()))
            }
            _ => None,
        };
        Ok(Opening {
            path: library.path.clone().into(),
            preload: self.list.iter().filter_map(preload).collect(),
            links_core: self.list.iter().any(|dependency| matches!(dependency.location, Location::Core(_))),
            missing: self.missing(),
            pass_over: Vec::new(),
        })
    }

    /// The dynamic linker has the last word on these, but it names only the first, and not who needs it.
    fn missing(&self) -> Option<String> {
        let described = |dependency: &Dependency| match &dependency.location {
            Location::Missing => Some(dependency.described()),
            Location::OffPath(path) => {
                Some(format!("{}, which lies off its search path at {}", dependency.described(), path.display()))
            }
            _ => None,
        };
        let missing: Vec<_> = self.list.iter().filter_map(described).collect();
        match missing.as_slice() {
            [] => None,
            [only] => Some(format!("a library that it needs is missing: {only}")),
            several => Some(format!("libraries that it needs are missing: {}", several.join(", "))),
        }
    }
}

fn refusal(dependency: &Dependency) -> Option<Refusal> {
    let name = dependency.described();
    Some(match &dependency.location {
        Location::OtherCore(Some(path)) => Refusal::foreign(format!("it binds to another core, {}", path.display())),
        Location::OtherCore(None) => Refusal::foreign(format!("it needs another core, {name}, which is missing")),
        Location::CurrentFolder => Refusal::broken(
            format!("it would take {name} from the current folder, which is never searched unless asked for"),
            Remedy::InstallLibrary,
        ),
        Location::Faulty(path, fault) => Refusal {
            reason: format!("it needs {name} at {}, and of that file: {}", path.display(), fault.reason),
            ..fault.clone()
        },
        _ => return None,
    })
}
