//! Finding the libraries that a plugin needs. The search follows the dynamic linker's, but skips the current folder.

use super::examine::{OpenPlan, release_by_import};
use super::file_name::is_core;
use crate::limits;
use crate::os::file_name;
use crate::os::library::search::{self, Search};
use crate::os::library::{Library, Location};
use crate::verdict::{Refusal, Remedy};
use ggml_plugin_abi::Module;
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// One library that is needed, directly or through others.
#[derive(Clone, Debug)]
pub struct Dependency {
    pub name: OsString,
    /// The library that needs it, unless that is the plugin.
    pub needed_by: Option<String>,
    pub location: Location,
}

/// Every library that one library needs, directly or not. Each comes after its own dependencies.
#[derive(Default)]
pub struct Dependencies {
    pub list: Vec<Dependency>,
    seen: HashSet<OsString>,
}

/// Finds dependencies, given the libraries and the search path that this process had when the resolver was made.
pub struct Resolver {
    core: Option<Library>,
    loaded: HashMap<OsString, PathBuf>,
    search: Search,
}

impl Resolver {
    pub fn new(core: Option<&Path>) -> Self {
        let named = |module: &Module| Some((search::key(module.path().file_name()?), module.path().to_owned()));
        let loaded = Module::loaded().iter().filter_map(named).collect();
        Self { core: core.and_then(|core| Library::read(core).ok()), search: Search::new(&loaded), loaded }
    }

    /// The core that a plugin was shipped with. The folders near the plugin are tried before the library path.
    pub fn own_core(&self, plugin: &Library) -> Option<PathBuf> {
        let name = plugin.needed().iter().find(|name| is_core(&file_name(Path::new(name))))?;
        let near = [plugin.folders(), search::own_folders(plugin), plugin.parent_folders()];
        let mut near = near.into_iter().flatten().filter(|path| path.is_absolute());
        let near = near.find_map(|folder| Some(folder.join(name)).filter(|file| file.exists()));
        near.or_else(|| Some(self.search.find(name, &[plugin])?.0))
    }

    pub fn resolve(&self, library: &Library) -> Result<Dependencies, Refusal> {
        let mut dependencies = Dependencies::default();
        self.walk(&[library], &mut dependencies)?;
        Ok(dependencies)
    }

    /// Adds the dependencies of the last library in `chain`, which leads from the plugin down to that library.
    fn walk(&self, chain: &[&Library], all: &mut Dependencies) -> Result<(), Refusal> {
        let library = chain[chain.len() - 1];
        // The dynamic linker goes breadth first, so a library's direct dependencies are claimed before any nested ones.
        let names: Vec<_> = library.needed().iter().filter(|name| all.seen.insert(search::key(name))).collect();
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

    /// Finds one dependency. Its headers are returned too if its own dependencies have to be followed.
    fn locate(&self, name: &OsStr, chain: &[&Library]) -> (Location, Option<Library>) {
        if let Some(core) = &self.core {
            let is_named_so = core.soname().map(search::key) == Some(search::key(name));
            if is_named_so || is_core(&file_name(Path::new(name))) {
                let hit = if is_named_so { None } else { self.search.find(name, chain) };
                return match hit {
                    Some((_, Ok(other))) if other.id == core.id => (bind_core(name, chain, core), None),
                    None if is_named_so => (bind_core(name, chain, core), None),
                    Some((path, Err(fault))) => (Location::Faulty(path, fault), None),
                    other => (Location::OtherCore(other.map(|hit| hit.0)), None),
                };
            }
        }
        if let Some(path) = self.loaded.get(&search::key(name)) {
            return (Location::Loaded(path.clone()), None);
        }
        self.search.locate(name, chain)
    }
}

/// Resolves `name` to the core in use, unless the last library of `chain` imports a function that this core lacks.
fn bind_core(name: &OsStr, chain: &[&Library], core: &Library) -> Location {
    let path = core.path.clone();
    let Some(function) = search::unmet_import(name, chain, core) else { return Location::Core(path) };
    let reason = format!("it lacks the function {function}, so the plugin is from {}", release_by_import(function));
    Location::Faulty(path, Refusal::foreign(reason))
}

impl Dependency {
    fn described(&self) -> String {
        let name = self.name.display();
        self.needed_by.as_ref().map_or(name.to_string(), |by| format!("{name} (needed by {by})"))
    }
}

impl Dependencies {
    /// Works out how to open the library, or refuses it because of a dependency.
    pub fn open_plan(&self, library: &Library) -> Result<OpenPlan, Refusal> {
        self.list.iter().find_map(refusal).map_or(Ok(()), Err)?;
        // A preloaded library does not inherit the plugin's search path. So if one dependency is preloaded, all are.
        let needs_help = self.list.iter().any(|dependency| matches!(dependency.location, Location::Preloaded { .. }));
        let preload = |dependency: &Dependency| match &dependency.location {
            // This process has the library, but the probe is another process and may not find it.
            Location::Loaded(path) => Some((dependency.name.clone(), path.into())),
            Location::OnPath(path) | Location::Preloaded { path, .. } if needs_help => {
                Some((dependency.name.clone(), path.into()))
            }
            _ => None,
        };
        Ok(OpenPlan {
            path: library.path.clone().into(),
            preload: self.list.iter().filter_map(preload).collect(),
            links_core: self.list.iter().any(|dependency| matches!(dependency.location, Location::Core(_))),
            missing: self.missing(),
            ..OpenPlan::default()
        })
    }

    /// The reason to give if opening fails for a missing library. Only the dynamic linker decides whether it does, but
    /// its message names just the first missing library, and not which library needs it.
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

/// The refusal for a dependency that rules out opening the plugin at all.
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

/// The file that the library at `caller` would get if it opened another library by its bare name.
pub fn find_library(caller: &Path, name: &Path) -> Option<PathBuf> {
    let (resolver, caller, name) = (Resolver::new(None), Library::read(caller).ok()?, name.as_os_str());
    resolver.loaded.get(&search::key(name)).cloned().or_else(|| Some(resolver.search.find(name, &[&caller])?.0))
}
