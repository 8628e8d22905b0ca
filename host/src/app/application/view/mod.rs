//! The application's view: the devices that its own libraries give it.
//!
//! A child process opens the application's registry library, lets it load plugins as it would, and lists the devices
//! through ggml's public functions. Those need no measured layout, so this works for old and patched releases too.

mod child;
mod message;
mod parent;
pub mod registry;
#[cfg(target_os = "linux")]
mod watch;

pub use child::serve;
pub use message::Search;

use super::files::is_same;
use crate::Verdict;
use crate::loader::drivers::Finding;
use crate::loader::file_name::PluginName;
use crate::loader::report::lossy_if_any;
use crate::os::file_name;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The hidden argument that makes the command the child.
pub const ARGUMENT: &str = "--serve-application-view";
/// The variable that adds folders to the system's search for libraries.
pub const LIBRARY_PATH: &str = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };

/// How one process of the application loads its plugins.
pub struct Loading {
    pub search: Search,
    /// The folders that its launcher puts first on the library path.
    pub library_path: Vec<PathBuf>,
    /// The file that its launcher names in `GGML_BACKEND_PATH`.
    pub backend_path: Option<PathBuf>,
}

impl Loading {
    pub fn new(search: Search) -> Self {
        Self { search, library_path: Vec::new(), backend_path: None }
    }
}

#[derive(Default)]
pub struct View {
    /// What `ggml_version` returns.
    pub release: Option<String>,
    /// Why our plugins would refuse the core.
    pub core_problem: Option<String>,
    /// In the registry's order.
    pub devices: Vec<SeenDevice>,
    pub backends: Vec<SeenBackend>,
    /// The files that its loader opened. On Windows they are known only if it has no registry library.
    pub attempts: Vec<Attempt>,
    /// Why there is no list of devices: the libraries did not load, crashed or hung.
    pub failure: Option<String>,
    /// The ggml is hidden, so the devices are inferred from its file, and a GPU may be missing from them.
    pub is_inferred: bool,
    /// Choices of the application that leave a GPU unused, with the setting that changes each.
    pub choices: Vec<Finding>,
    /// How long the child took to list the devices.
    pub duration: Duration,
}

impl View {
    /// The backend that the application got from a file.
    pub fn backend_in(&self, file: &Path) -> Option<&SeenBackend> {
        self.backends.iter().find(|backend| backend.file.as_ref().is_some_and(|own| is_same(own, file)))
    }

    pub fn attempt_on(&self, file: &Path) -> Option<&Attempt> {
        self.attempts.iter().find(|attempt| is_same(&attempt.file, file))
    }

    /// The variant of the same family that ggml's loader took instead of `loser`, whether or not it then started.
    pub fn winner_over(&self, loser: &Attempt) -> Option<&Attempt> {
        let family = |attempt: &Attempt| PluginName::of_any(&file_name(&attempt.file)).family;
        let rivals = self.attempts.iter().filter(|it| it.file != loser.file && family(it) == family(loser));
        let wins = |it: &&Attempt| self.backend_in(&it.file).is_some() || it.score > loser.score.max(Some(0));
        rivals.filter(|it| it.death.is_none()).filter(wins).max_by_key(|it| it.score)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SeenDevice {
    pub name: String,
    pub description: String,
    /// `cpu`, `gpu`, `igpu` or `accel`.
    #[serde(rename = "type")]
    pub device_type: String,
    pub backend: String,
    /// The library that holds its backend.
    #[serde(skip_deserializing, serialize_with = "lossy_if_any")]
    pub plugin: Option<PathBuf>,
    pub device_id: Option<String>,
    pub memory_total: usize,
    pub memory_free: usize,
}

impl SeenDevice {
    pub fn is_gpu(&self) -> bool {
        ["gpu", "igpu"].contains(&self.device_type.as_str())
    }

    /// Whether a user's word, in any letter case, is its type, name, id or backend.
    pub fn is_called(&self, word: &str) -> bool {
        let names = [&self.device_type, &self.name, &self.backend].into_iter().chain(&self.device_id);
        names
            .map(String::as_str)
            .chain(self.is_gpu().then_some("gpu"))
            .any(|name| name.eq_ignore_ascii_case(word.trim()))
    }
}

#[derive(Serialize)]
pub struct SeenBackend {
    pub name: String,
    #[serde(serialize_with = "lossy_if_any")]
    pub file: Option<PathBuf>,
    /// The registry had it before any plugin was loaded.
    #[serde(rename = "linked")]
    pub is_linked: bool,
    /// How many devices it has.
    pub devices: usize,
    pub features: Vec<(String, String)>,
}

/// A file that the application's loader opened.
#[derive(Clone, Default)]
pub struct Attempt {
    pub file: PathBuf,
    /// `GGML_BACKEND_PATH` names it.
    pub is_named: bool,
    /// The application ships it for hardware that this machine may not have, and does without it.
    pub is_optional: bool,
    pub score: Option<i32>,
    /// The dynamic linker's message, if the file did not open.
    pub linker_error: Option<String>,
    /// How it ended the process, if it did: the verdict, and a clause such as "it died of SIGSEGV".
    pub death: Option<(Verdict, String)>,
    pub printed: String,
}

impl Attempt {
    pub fn into_optional(self) -> Self {
        Self { is_optional: true, ..self }
    }
}
