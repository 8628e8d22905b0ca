//! Finding the ggml applications on this machine, for `ggml-host apps`. Nothing is written, and no program is started.

use super::application::build::{Build, may_link_ggml};
use super::application::files::{self, folder_of};
use super::application::{Application, Kind, locate};
use super::diagnosis::ours::{self, OurPlugin, State};
use super::install::{self, Installed, Trial};
use crate::loader::report::lossy;
use crate::os::{file_name, variable};
use serde::Serialize;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The usual folders of applications that are not on `PATH`: the application, the variable that names the start of the
/// path (or `~`, or `/`), and the rest.
const USUAL_FOLDERS: [(&str, &str, &str); 10] = [
    ("Ollama", "/", "usr/local/lib/ollama"),
    ("Ollama", "/", "usr/lib/ollama"),
    ("Ollama", "~", ".local/lib/ollama"),
    ("Ollama", "LOCALAPPDATA", "Programs/Ollama"),
    ("LM Studio", "~", ".lmstudio/extensions/backends"),
    ("LM Studio", "~", ".cache/lm-studio/extensions/backends"),
    ("Jan", "XDG_DATA_HOME", "Jan/data"),
    ("Jan", "~", ".local/share/Jan/data"),
    ("Jan", "~", "jan"),
    ("Jan", "APPDATA", "Jan/data"),
];

#[derive(Serialize)]
pub struct Listed {
    pub name: String,
    /// An APP argument for it.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// Where it was found.
    pub source: &'static str,
    /// `None` for a folder that we installed into, and that is gone or belongs to no application that we find.
    pub kind: Option<Kind>,
    pub release: Option<String>,
    pub ours: Vec<OurPlugin>,
}

pub fn list(timeout: Duration) -> Vec<Listed> {
    let (mut listed, mut seen) = (Vec::new(), Vec::new());
    for (source, place) in places() {
        for build in locate::all(&place).unwrap_or_default() {
            let folders = folders_of(&build);
            if !seen.contains(&locate::place_of(&build)) {
                seen.extend(folders.iter().cloned().chain([locate::place_of(&build)]));
                listed.push(describe(source, &place, build, &folders, timeout));
            }
        }
    }
    let is_listed =
        |folder: &Path| listed.iter().flat_map(|it| &it.ours).any(|it| files::is_same(&folder_of(&it.file), folder));
    let others = install::remembered().into_iter().map(|(folder, _)| folder).filter(|it| !is_listed(it));
    listed.extend(Vec::from_iter(others.map(without_application)));
    listed
}

/// Every program and folder to look at, with the reason.
fn places() -> Vec<(&'static str, PathBuf)> {
    let programs = files::path_folders().into_iter().flat_map(|folder| files::entries(&folder));
    let is_likely =
        |file: &PathBuf| files::is_program(file) && (files::hints_at_ggml(&file_name(file)) || may_link_ggml(file));
    let mut programs = Vec::from_iter(programs.filter(is_likely));
    programs.sort_by_key(|program| super::application::build::rank_of(program));
    let mut places = Vec::from_iter(programs.into_iter().map(|program| ("PATH", crate::os::absolute(&program))));

    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(|name| Some((name, variable(name)?.into())));
    places.extend(active);
    let environments = files::path_folders().into_iter().map(|bin| folder_of(&bin));
    places.extend(environments.filter(|prefix| prefix.join("pyvenv.cfg").is_file()).map(|prefix| ("PATH", prefix)));
    let current = std::env::current_dir().unwrap_or_default();
    let modules = current.ancestors().map(|folder| folder.join("node_modules")).find(|modules| modules.is_dir());
    places.extend(modules.map(|modules| ("the current folder", modules)));

    places.extend(
        USUAL_FOLDERS.into_iter().filter_map(|(name, start, rest)| Some((name, folder_for(start)?.join(rest)))),
    );
    for (folder, _) in install::remembered() {
        let near = Trial::core_folder_near(&folder);
        places.extend([folder].into_iter().chain(near).map(|place| ("an earlier install", place)));
    }
    places
}

fn folder_for(start: &str) -> Option<PathBuf> {
    match start {
        "/" => cfg!(target_os = "linux").then(|| start.into()),
        "~" => std::env::home_dir(),
        name => variable(name).map(PathBuf::from),
    }
}

/// The folders of a build into which `install` may have written.
fn folders_of(build: &Build) -> Vec<PathBuf> {
    let of_plugins = build.plugin_files().into_iter().map(|file| folder_of(&file));
    let mut folders = Vec::from_iter(build.alternatives.iter().chain([build]).map(Build::home).chain(of_plugins));
    folders.sort();
    folders.dedup();
    folders
}

/// Only an application that has something of ours is asked to load its plugins, since that wakes its GPUs.
fn describe(source: &'static str, place: &Path, build: Build, folders: &[PathBuf], timeout: Duration) -> Listed {
    let has_ours = folders.iter().any(|folder| !ours::recorded_in(folder).is_empty());
    let is_its_program =
        build.program.iter().any(|it| files::is_same(it, place)) || place.is_file() && build.name == "Ollama";
    let path = if is_its_program { place.to_owned() } else { build.app_argument() };
    let application = match has_ours {
        true => Application::ask(path.clone(), build, timeout),
        false => Application::glance(path.clone(), build, timeout),
    };
    let is_vendors = ["LM Studio", "Jan"].contains(&source);
    let name = if is_vendors { format!("{source} ({})", application.name) } else { application.name.clone() };
    let ours = if has_ours { ours::of(&application) } else { Vec::new() };
    Listed { name, path, source, kind: Some(application.kind), release: application.release, ours }
}

/// A folder into which we installed, and which an upgrade has removed, renamed or emptied.
fn without_application(folder: PathBuf) -> Listed {
    let judge = |Installed { plugin, file, state }| {
        let state = match state {
            install::State::Absent => State::Deleted,
            install::State::Foreign => State::Changed,
            install::State::Ours => State::NoApplication,
        };
        OurPlugin { plugin, file, state }
    };
    let ours = ours::recorded_in(&folder).into_iter().map(judge).collect();
    Listed { name: file_name(&folder), path: folder, source: "an earlier install", kind: None, release: None, ours }
}
