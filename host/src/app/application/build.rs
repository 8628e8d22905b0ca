//! [`Build`]: one ggml and the application around it, as far as their files tell.

use super::embedded::{Embedded, Scanner};
use super::files::{self, folder_of, is_same};
use super::linkage::Linkage;
use super::view::{Loading, Search};
use crate::loader::file_name::PluginName;
use crate::loader::linked::registry_in;
use crate::os::file_name;
use crate::os::library::Library;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Of the programs that share a ggml, these stand for the application, best first.
const MAIN_PROGRAMS: [&str; 4] = ["llama-server", "llama-cli", "whisper-cli", "llama-bench"];

/// The applications that choose or load their ggml in a way of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flavour {
    #[default]
    Native,
    Python,
    NodeLlamaCpp,
    Ollama,
}

#[derive(Clone, Default)]
pub struct Build {
    pub name: String,
    pub flavour: Flavour,
    /// The executable that links or holds the ggml, unless an interpreter or a launcher opens it.
    pub program: Option<PathBuf>,
    /// What the user starts: the program, a script or an interpreter.
    pub launcher: Option<PathBuf>,
    /// The launcher's arguments, if the user gave a whole command.
    pub arguments: Vec<OsString>,
    pub core: Option<PathBuf>,
    pub registry: Option<PathBuf>,
    /// The file that ggml is compiled into, if there is no core.
    pub embedded: Option<Embedded>,
    pub linkage: Linkage,
    /// The environment variables that its wrapper script sets.
    pub variables: Vec<(OsString, OsString)>,
    /// A shell or batch script starts it, and may set more variables than reading it shows.
    pub is_wrapped: bool,
    /// The further builds among which it chooses when it starts.
    pub alternatives: Vec<Build>,
}

impl Build {
    /// The ggml that a program or a library links or holds. `first` is the library path that a wrapper script sets.
    pub fn of_binary(file: &Path, first: &[PathBuf]) -> Option<Self> {
        let is_program = !files::is_library(file);
        // `$ORIGIN` follows links for a program, and not for a library.
        let file = if is_program { files::real(file) } else { files::in_real_folder(file) };
        let linkage = match is_program {
            true => Library::read_program(&file).map(|program| Linkage::of_program(&program, first)),
            false => Library::read(&file).ok().map(|library| Linkage::of(&library, first)),
        };
        let linkage = linkage.unwrap_or_default();
        let (program, name) = (is_program.then(|| file.clone()), file_name(&file));
        let build = Self { name, launcher: program.clone(), program, ..Self::default() };
        if let Some(core) = linkage.core() {
            let registry = linkage.registry().or_else(|| Some(registry_in(&folder_of(&core))?.path));
            return Some(Self { core: Some(core), registry, linkage, ..build });
        }
        let embedded = Scanner::default().in_binary(&file, &linkage)?;
        Some(Self { embedded: Some(embedded), linkage, ..build })
    }

    /// The ggml whose core is `core`, with the program beside it that uses it.
    pub fn of_core(core: &Path) -> Self {
        // A wheel's spare copy of the registry library may link a core in another folder.
        let linked = registry_in(&folder_of(core)).and_then(|registry| Linkage::of(&registry, &[]).core());
        let core = linked
            .as_deref()
            .filter(|linked| linked.file_name().is_some_and(|name| !core.with_file_name(name).exists()))
            .unwrap_or(core);
        let folder = folder_of(core);
        let build = program_that_uses(&folder).unwrap_or_else(|| {
            let registry = registry_in(&folder);
            let linkage = registry.as_ref().map(|registry| Linkage::of(registry, &[])).unwrap_or_default();
            // Whoever opens the registry library may have loaded its dependencies before, so none counts as missing.
            let linkage = Linkage { missing: Vec::new(), ..linkage };
            let core = linkage.core().or_else(|| Some(core.to_owned()));
            Self { core, registry: registry.map(|registry| registry.path), linkage, ..Self::default() }
        });
        Self { name: name_of_folder(&folder, build.program.as_deref()), ..build }
    }

    pub fn of_embedded(embedded: Embedded) -> Self {
        let name = file_name(&embedded.file);
        Self::of_binary(&embedded.file, &[]).unwrap_or(Self { name, embedded: Some(embedded), ..Self::default() })
    }

    /// The core, or else the file that ggml is compiled into.
    pub fn ggml_file(&self) -> &Path {
        let embedded = self.embedded.as_ref().map(|embedded| embedded.file.as_path());
        self.core.as_deref().or(embedded).unwrap_or(Path::new(""))
    }

    /// The folder that ggml's loader takes for the executable's.
    pub fn home(&self) -> PathBuf {
        folder_of(self.program.as_deref().unwrap_or(self.ggml_file()))
    }

    /// The shortest APP argument that names this application and no other.
    pub fn app_argument(&self) -> PathBuf {
        let project = super::node::installation_of(self.ggml_file()).map(folder_of);
        self.program.clone().or(project).unwrap_or_else(|| super::locate::place_of(self))
    }

    /// Whether the registry library links a CPU backend, as in a build without `GGML_BACKEND_DL`.
    pub fn links_cpu(&self) -> bool {
        self.linkage.named(|name| PluginName::parse(name).is_some_and(|name| name.is_cpu())).is_some()
    }

    /// A program calls `ggml_backend_load_all`. A language binding does so only if it has no CPU backend otherwise.
    pub fn usual_loading(&self) -> Loading {
        let search = match (&self.program, &self.registry) {
            (_, None) if self.core.is_some() => Search::Folders(vec![folder_of(self.ggml_file()).into()]),
            (None, _) if self.links_cpu() || self.core.is_none() => Search::Nothing,
            _ => Search::Beside(self.home().into()),
        };
        Loading::new(search)
    }

    /// The plugin files that belong to this ggml, whether or not its loader looks where they lie.
    pub fn plugin_files(&self) -> Vec<PathBuf> {
        let beside_core = folder_of(self.ggml_file());
        let mut folders = vec![self.home(), beside_core.join("ggml"), beside_core];
        let has_no_own_core = |folder: &PathBuf| folder.is_dir() && files::core_in(folder).is_none();
        let subfolders = folders.iter().flat_map(|folder| files::entries(folder)).filter(has_no_own_core);
        // Our own plugins may be installed under the same prefix, and are no part of the application.
        folders.extend(Vec::from_iter(subfolders.filter(|folder| !folder.ends_with("ggml-host"))));
        let mut plugins = Vec::from_iter(folders.iter().flat_map(|folder| files::plugins_in(folder)));
        // A linked backend is no plugin, and neither are the copies of it that a wheel has in place of links.
        let name_of = |file: &Path| PluginName::parse(&file_name(file));
        plugins.retain(|file| !self.linkage.libraries.iter().any(|(_, linked)| name_of(linked) == name_of(file)));
        plugins.sort();
        plugins.dedup();
        plugins
    }
}

/// The main program among those that link the core in `folder`: beside it, or in the `bin` of its prefix.
fn program_that_uses(folder: &Path) -> Option<Build> {
    let is_library_folder = |above: &&Path| ["lib", "lib64"].iter().any(|name| above.ends_with(name));
    let bin = folder.ancestors().take(2).find(is_library_folder).map(|lib| lib.with_file_name("bin"));
    let files = [folder.to_owned()].into_iter().chain(bin).flat_map(|folder| files::entries(&folder));
    let mut programs = Vec::from_iter(files.filter(|file| files::is_program(file) && may_link_ggml(file)));
    programs.sort_by_key(|file| rank_of(file));
    let uses_this_core = |build: &Build| build.core.as_deref().is_some_and(|core| is_same(&folder_of(core), folder));
    programs.iter().filter_map(|program| Build::of_binary(program, &[])).find(uses_this_core)
}

/// A sort key that puts an application's main program before its other tools.
pub fn rank_of(program: &Path) -> usize {
    MAIN_PROGRAMS.iter().position(|name| *name == files::program_name(program)).unwrap_or(usize::MAX)
}

/// A cheap test that spares following the dependencies of every program in a `bin` folder.
pub fn may_link_ggml(program: &Path) -> bool {
    let hints = |name: &OsString| files::hints_at_ggml(&name.to_string_lossy());
    Library::read_program(program).is_some_and(|program| program.needed().iter().any(hints))
}

/// The libraries through which a program would reach its ggml, if it cannot because they are nowhere to be found.
pub fn unresolved_libraries(program: &Path) -> Vec<String> {
    let program = Library::read_program(&files::real(program));
    let linkage = program.map(|program| Linkage::of_program(&program, &[])).filter(|linkage| linkage.core().is_none());
    let missing = linkage.into_iter().flat_map(|linkage| linkage.missing).filter(|missing| missing.nearby.is_none());
    missing.map(|missing| missing.name).filter(|name| files::hints_at_ggml(name)).collect()
}

/// A name for the application whose core is in `folder`.
fn name_of_folder(folder: &Path, program: Option<&Path>) -> String {
    let libraries = Vec::from_iter(files::entries(folder).iter().map(|file| file_name(file).to_ascii_lowercase()));
    let has = |stem: &str| libraries.iter().any(|name| name.trim_start_matches("lib").starts_with(&format!("{stem}.")));
    match ["llama", "whisper"].into_iter().find(|stem| has(stem)) {
        Some(stem) => format!("{stem}.cpp"),
        None => file_name(program.unwrap_or(folder)),
    }
}
