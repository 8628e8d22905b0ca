//! Step 1 of a load: searching folders for files that are named like plugins.

use super::file_name::PluginName;
use super::{LoadOptions, Origin, PlaceReport, bundled};
use crate::limits;
use crate::os::{absolute, file_name};
use crate::{Error, Result};
use ggml_plugin_abi::Module;
use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

/// Where installers put plugins, relative to the parent of the executable's folder.
const INSTALLED: [&str; 5] = ["lib", "lib/ggml-host", "lib/ggml", "lib/ollama", "lib64"];
/// The subfolder with sample plugins, which is searched only when the user names it.
const EXAMPLES: &str = "examples";

/// A file that may be a plugin.
pub struct Found {
    pub path: PathBuf,
    pub name: PluginName,
    pub origin: Origin,
}

/// The results of a search. Files and folders that the user named come before the default places.
#[derive(Default)]
pub struct Search {
    pub found: Vec<Found>,
    pub places: Vec<PlaceReport>,
    pub warnings: Vec<String>,
    /// The folders whose plugins have been added, by canonical path.
    listed: HashSet<PathBuf>,
    /// The folders whose subfolders have been searched, by canonical path.
    descended: HashSet<PathBuf>,
}

impl Search {
    /// Searches every place that the options give. `core` is the core's file, if that is known already.
    pub fn run(options: &LoadOptions, core: Option<&Path>) -> Result<Self> {
        let mut search = Self::default();
        for path in &options.paths {
            search.asked(path, "asked for")?;
        }
        for file in &options.plugins {
            search.named(file)?;
        }
        for path in &options.backend_path {
            search.asked(path, "GGML_BACKEND_PATH")?;
        }
        if options.default_places && options.paths.is_empty() {
            for (folder, source) in default_places(core, options.library_plugins) {
                search.folder(&folder, source)?;
            }
        }
        search.stock_files(&options.stock_files)?;
        Ok(search)
    }

    /// Adds the files that the application's own loader would try in folders that we have not searched. Other files in
    /// those folders are not added.
    fn stock_files(&mut self, files: &[PathBuf]) -> Result<()> {
        for file in files {
            let Some(folder) = file.parent() else { continue };
            if folder.canonicalize().is_ok_and(|folder| self.listed.contains(&folder)) {
                continue;
            }
            let known = self.places.iter().position(|place| place.path == folder);
            let source = "the application's own loader searches it".into();
            let place = match known {
                Some(index) => &mut self.places[index],
                None => self.places.push_mut(PlaceReport { path: folder.into(), source, candidates: 0, problem: None }),
            };
            place.candidates += 1;
            let name = PluginName::of_any(&file_name(file));
            self.push(Found { path: file.clone(), name, origin: Origin::Searched })?;
        }
        Ok(())
    }

    /// Adds a path from the user, which may be a file or a folder.
    fn asked(&mut self, path: &Path, source: &str) -> Result<()> {
        let is_named_like_a_plugin = PluginName::parse(&file_name(path)).is_some();
        if path.is_file() || is_named_like_a_plugin && !path.is_dir() {
            return self.named(path);
        }
        let folder = absolute(path);
        if let Some(problem) = self.folder(&folder, source)? {
            self.warnings.push(format!("cannot search {} ({source}): {problem}", folder.display()));
        }
        Ok(())
    }

    fn named(&mut self, file: &Path) -> Result<()> {
        self.push(Found { path: absolute(file), name: PluginName::of_any(&file_name(file)), origin: Origin::Named })
    }

    fn push(&mut self, found: Found) -> Result<()> {
        if self.found.len() == limits::CANDIDATES {
            let reached = found.path.parent().unwrap_or(&found.path).display();
            return Err(Error::Limit { what: format!("plugin files, counting {reached}"), limit: limits::CANDIDATES });
        }
        self.found.push(found);
        Ok(())
    }

    /// Searches a folder and the folders directly in it. Returns the reason if the folder cannot be read.
    fn folder(&mut self, folder: &Path, source: &str) -> Result<Option<String>> {
        let listing = match Listing::of(folder) {
            Ok(listing) => listing,
            Err(error) => {
                let problem = match error.kind() {
                    io::ErrorKind::NotFound => "no such folder".to_owned(),
                    kind => kind.to_string(),
                };
                let (path, source) = (folder.to_owned(), source.to_owned());
                self.places.push(PlaceReport { path, source, candidates: 0, problem: Some(problem.clone()) });
                return Ok(Some(problem));
            }
        };
        self.take(folder, source, &listing)?;
        if self.descended.insert(listing.canonical) {
            for subfolder in listing.subfolders {
                if let Some(inner) = Listing::of(&subfolder).ok().filter(|inner| !inner.plugins.is_empty()) {
                    self.take(&subfolder, "a subfolder", &inner)?;
                }
            }
        }
        Ok(None)
    }

    /// Adds the plugins of one folder, unless it was listed before.
    fn take(&mut self, folder: &Path, source: &str, listing: &Listing) -> Result<()> {
        if !self.listed.insert(listing.canonical.clone()) {
            return Ok(());
        }
        let candidates = listing.plugins.len();
        self.places.push(PlaceReport { path: folder.to_owned(), source: source.into(), candidates, problem: None });
        let mut plugins = listing.plugins.iter().cloned();
        plugins.try_for_each(|(path, name)| self.push(Found { path, name, origin: Origin::Searched }))
    }
}

/// The plugin files and the subfolders of one folder, each sorted by name.
struct Listing {
    canonical: PathBuf,
    plugins: Vec<(PathBuf, PluginName)>,
    subfolders: Vec<PathBuf>,
}

impl Listing {
    fn of(folder: &Path) -> io::Result<Self> {
        let (mut plugins, mut subfolders) = (Vec::new(), Vec::new());
        for entry in folder.read_dir()? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if let Some(name) = PluginName::parse(&name) {
                plugins.push((entry.path(), name));
                if plugins.len() > limits::CANDIDATES {
                    break;
                }
            } else if !name.starts_with('.')
                && name != EXAMPLES
                && entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_symlink() && entry.path().is_dir())
            {
                subfolders.push(entry.path());
            }
        }
        plugins.sort();
        subfolders.sort();
        Ok(Self { canonical: folder.canonicalize()?, plugins, subfolders })
    }
}

fn default_places(core: Option<&Path>, library_plugins: bool) -> Vec<(PathBuf, &'static str)> {
    let folder_of = |file: &Path| Some(absolute(file).parent()?.to_owned());
    let executable = std::env::current_exe().ok().and_then(|file| folder_of(&file));
    let mut places = Vec::from_iter(executable.clone().map(|folder| (folder, "beside the executable")));
    places.extend(
        core.filter(|core| !bundled::is_at(core)).and_then(folder_of).map(|folder| (folder, "beside the core")),
    );
    if let Some(prefix) = executable.as_deref().and_then(Path::parent) {
        places.extend(INSTALLED.map(|folder| (prefix.join(folder), "installed with the executable")));
    }
    let library = Module::this().and_then(|library| folder_of(library.path()));
    if let Some(folder) = library.filter(|folder| library_plugins && Some(folder) != executable.as_ref()) {
        let plugins = if cfg!(windows) { folder } else { folder.join("ggml-host") };
        places.push((plugins, "installed with the library"));
    }
    places
}
