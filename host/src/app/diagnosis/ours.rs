//! What `install` has put into an application, and whether the application still uses it.

use crate::app::application::Application;
use crate::app::application::files::{folder_of, is_same};
use crate::app::install::{self, Installed, naming};
use crate::loader::file_name::PluginName;
use crate::loader::report::lossy;
use serde::Serialize;
use std::fmt;
use std::path::{Path, PathBuf};

#[derive(Serialize)]
pub struct OurPlugin {
    /// Its short name, such as `cpu-rs`.
    pub plugin: String,
    #[serde(serialize_with = "lossy")]
    pub file: PathBuf,
    pub state: State,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    InUse,
    /// It loads, and finds no device.
    Idle,
    Outscored,
    /// It refuses the application's core, or this machine.
    Unfit,
    InUnusedFolder,
    /// Another file has taken its name.
    Changed,
    Deleted,
    /// It is there, but no application was found that would load it.
    NoApplication,
}

impl fmt::Display for State {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::InUse => "in use",
            Self::Idle => "finds no device",
            Self::Outscored => "outscored",
            Self::Unfit => "no longer fits",
            Self::InUnusedFolder => "in an unused folder",
            Self::Changed => "replaced by another file",
            Self::Deleted => "deleted",
            Self::NoApplication => "no application found",
        })
    }
}

pub fn of(application: &Application) -> Vec<OurPlugin> {
    let tried = application.view.attempts.iter().filter(|it| !it.is_named).map(|attempt| folder_of(&attempt.file));
    let known = application.plugin_folder.iter().chain(&application.unused_folders).cloned();
    let mut folders = Vec::from_iter(tried.chain(known).chain([application.build.home()]));
    folders.sort();
    folders.dedup();
    let judge =
        |Installed { plugin, file, state }| OurPlugin { state: state_in(application, &file, state), plugin, file };
    let mut ours = Vec::from_iter(folders.iter().flat_map(|folder| recorded_in(folder)).map(judge));
    // Once a plugin is installed again where it is used, an earlier copy elsewhere is no longer a loss.
    let in_use = Vec::from_iter(ours.iter().filter(|it| it.state == State::InUse).map(|it| it.plugin.clone()));
    ours.retain(|it| it.state == State::InUse || !in_use.contains(&it.plugin));
    ours
}

/// What was installed in a folder, even if an upgrade has deleted the folder's record too.
pub fn recorded_in(folder: &Path) -> Vec<Installed> {
    let mut installed = install::installed(folder).unwrap_or_default();
    let remembered = install::remembered().into_iter().filter(|(known, _)| is_same(known, folder));
    for plugin in remembered.flat_map(|(_, plugins)| plugins) {
        if !installed.iter().any(|it| it.plugin == plugin) {
            let file = folder.join(naming::file_of(&PluginName::from_short(&plugin)));
            let state = if file.exists() { install::State::Foreign } else { install::State::Absent };
            installed.push(Installed { plugin, file, state });
        }
    }
    installed
}

fn state_in(application: &Application, file: &Path, on_disk: install::State) -> State {
    let view = &application.view;
    let is_outscored = || match view.attempt_on(file) {
        Some(attempt) => attempt.score > Some(0) && view.winner_over(attempt).is_some(),
        // Windows does not show the loader's attempts.
        None => application.limitation.is_none() && view.failure.is_none(),
    };
    match (on_disk, view.backend_in(file)) {
        (install::State::Absent, _) => State::Deleted,
        (install::State::Foreign, _) => State::Changed,
        (_, Some(backend)) if backend.devices > 0 => State::InUse,
        (_, Some(_)) => State::Idle,
        _ if application.plugin_folder.as_ref().is_some_and(|used| !is_same(used, &folder_of(file))) => {
            State::InUnusedFolder
        }
        _ if application.plugin_folder.is_some() && is_outscored() => State::Outscored,
        _ => State::Unfit,
    }
}
