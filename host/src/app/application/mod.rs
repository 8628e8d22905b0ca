//! Finding the ggml inside what the user calls an application, and asking it what the application gets.
//!
//! [`locate`] reads files only, and gives a [`Build`]. [`view`] then runs that build's own libraries in a child process.

pub mod build;
pub mod embedded;
pub mod files;
pub mod folder;
mod join;
pub mod linkage;
pub mod locate;
mod node;
mod ollama;
mod python;
mod script;
mod secrets;
pub mod view;

use crate::loader::file_name::PluginName;
use crate::os::file_name;
use crate::os::library::{Library, exports};
use build::{Build, Flavour};
pub use join::{own_command, set_variable};
use linkage::Linkage;
use serde::Serialize;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use view::{Loading, Search, SeenBackend};
pub use view::{SeenDevice, View};

/// How an application holds its ggml, which decides how our plugins can join it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// It loads its backends as plugins, so `install` adds ours.
    Plugins,
    /// Its registry library links its CPU backend, so only `run` adds ours.
    Linked,
    /// ggml is compiled into a program or a library of its own.
    Static,
    /// Its ggml is too old or patched.
    Unsupported,
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Plugins => "plugins",
            Self::Linked => "linked",
            Self::Static => "static",
            Self::Unsupported => "unsupported",
        })
    }
}

/// Why an APP argument names no single application.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    NoGgml(String),
    #[error("{0}")]
    Several(String),
    #[error("{0}")]
    TooLarge(String),
}

/// An application, and what its own ggml gives it on this machine.
pub struct Application {
    /// The program or folder that the user named.
    pub path: PathBuf,
    pub name: String,
    pub kind: Kind,
    /// Why our plugins cannot join it at all, as whole sentences.
    pub limitation: Option<String>,
    /// What its `ggml_version` returns.
    pub release: Option<String>,
    pub core: Option<PathBuf>,
    pub registry: Option<PathBuf>,
    /// The folder from which it loads its plugins. Only [`Kind::Plugins`] has one.
    pub plugin_folder: Option<PathBuf>,
    /// The folders of the builds that it ships and does not use here.
    pub unused_folders: Vec<PathBuf>,
    pub view: View,
    pub build: Build,
}

impl Application {
    /// Finds the application that `given` names. `timeout` limits each step of the child that asks its libraries.
    pub fn find(given: &Path, timeout: Duration) -> Result<Self, Error> {
        let (path, build) = locate::one(given)?;
        Ok(Self::ask(path, build, timeout))
    }

    /// Asks a build's libraries in a child process. Nothing is loaded into this one.
    pub fn ask(path: PathBuf, build: Build, timeout: Duration) -> Self {
        match build.flavour {
            Flavour::NodeLlamaCpp => node::choose(path, build, timeout),
            Flavour::Ollama => {
                let view = ollama::view(&build, timeout);
                Self::new(path, build, view)
            }
            Flavour::Native | Flavour::Python => {
                let view = View::of(&build, &build.usual_loading(), timeout);
                Self::new(path, build, view)
            }
        }
    }

    /// Asks only the core, which gives the release and the kind. No plugin is opened, so the view has no devices.
    pub fn glance(path: PathBuf, build: Build, timeout: Duration) -> Self {
        let linkage = Library::read(build.ggml_file()).map(|core| Linkage::of(&core, &[])).unwrap_or_default();
        let core_alone = Build { registry: None, embedded: None, linkage, ..build.clone() };
        Self::new(path, build, View::of(&core_alone, &Loading::new(Search::Nothing), timeout))
    }

    /// Classifies a build by what it was seen to load.
    pub fn new(path: PathBuf, build: Build, mut view: View) -> Self {
        build.embedded.iter().for_each(|embedded| embedded.complete(&mut view));
        let (kind, limitation) = classify(&build, &view);
        Self {
            plugin_folder: (kind == Kind::Plugins).then(|| plugin_folder(&build, &view)),
            name: build.name.clone(),
            release: view.release.clone(),
            core: build.core.clone(),
            registry: build.registry.clone(),
            unused_folders: Vec::new(),
            path,
            kind,
            limitation,
            view,
            build,
        }
    }

    /// The CPU device that it computes on, which is the first.
    pub fn cpu(&self) -> Option<&SeenDevice> {
        self.view.devices.iter().find(|device| device.device_type == "cpu")
    }

    pub fn cpu_backend(&self) -> Option<&SeenBackend> {
        self.view.backend_in(self.cpu()?.plugin.as_ref()?).filter(|backend| backend.devices > 0)
    }

    /// Whether the user named the folder of a build that the application does not use.
    pub fn is_in_unused_folder(&self) -> bool {
        self.unused_folders.iter().any(|folder| files::is_same(folder, &self.path))
    }

    /// Whether the application ships a plugin for hardware that a machine may lack, and decides itself to do without.
    pub fn ships_as_option(&self, plugin: &Path) -> bool {
        let chooses_subfolders = matches!(self.build.flavour, Flavour::Ollama | Flavour::NodeLlamaCpp);
        let is_in_subfolder = plugin.parent().and_then(Path::parent) == self.build.ggml_file().parent();
        chooses_subfolders && is_in_subfolder || self.view.attempt_on(plugin).is_some_and(|attempt| attempt.is_optional)
    }
}

/// Whether a file of any name is a plugin.
pub fn exports_plugin(file: &Path) -> bool {
    exports::list(file).iter().any(|name| name == "ggml_backend_init")
}

fn classify(build: &Build, view: &View) -> (Kind, Option<String>) {
    if build.flavour == Flavour::Ollama && build.registry.is_none() {
        let why =
            "Our plugins need Ollama 0.30 or later. This one has a patched ggml, and its program holds the loader.";
        return (Kind::Unsupported, Some(why.into()));
    }
    if let Some(problem) = &view.core_problem {
        return (Kind::Unsupported, Some(format!("Our plugins need an unpatched ggml, 0.9.4 or later: {problem}.")));
    }
    if let Some(embedded) = &build.embedded {
        return embedded.classify();
    }
    let holds_a_cpu = |name: &str| view.devices.iter().any(|it| it.backend == name && it.device_type == "cpu");
    let has_linked_cpu = view.backends.iter().any(|backend| backend.is_linked && holds_a_cpu(&backend.name));
    (if has_linked_cpu || build.links_cpu() { Kind::Linked } else { Kind::Plugins }, None)
}

/// The folder of the CPU plugins that the application's loader tried, which may have been fixed at build time.
fn plugin_folder(build: &Build, view: &View) -> PathBuf {
    let is_cpu = |file: &Path| PluginName::parse(&file_name(file)).is_some_and(|name| name.is_cpu());
    let searched = view.attempts.iter().filter(|attempt| !attempt.is_named).map(|attempt| attempt.file.as_path());
    let best = searched.min_by_key(|file| (!is_cpu(file), view.backend_in(file).is_none()));
    best.map_or_else(|| build.home(), files::folder_of)
}
