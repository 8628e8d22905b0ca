//! Node projects, and node-llama-cpp, which ships a build for each kind of GPU and chooses one when it starts.

use super::build::{Build, Flavour};
use super::files::{self, folder_of};
use super::folder::builds_in;
use super::view::{Attempt, Loading, Search};
use super::{Application, Error, View};
use crate::os::library::Library;
use crate::os::{file_name, variable};
use std::path::{Path, PathBuf};
use std::time::Duration;

const NAME: &str = "node-llama-cpp";
const SCOPE: &str = "@node-llama-cpp";
/// The builds in the order in which it tries them, by the word in their folders' names.
const ORDER: [&str; 3] = ["cuda", "vulkan", "cpu"];

/// The builds that a script can import: those of the nearest `node_modules` that has any.
pub fn builds_near(script: &Path) -> Result<Vec<Build>, Error> {
    for modules in script.ancestors().map(|folder| folder.join("node_modules")).filter(|modules| modules.is_dir()) {
        let builds = builds_in(&modules)?;
        if !builds.is_empty() {
            return Ok(builds);
        }
    }
    Ok(Vec::new())
}

/// The `node_modules` folder that holds all the builds of the node-llama-cpp that a file belongs to.
pub fn installation_of(file: &Path) -> Option<&Path> {
    let package = file.ancestors().filter(|folder| folder.ends_with(SCOPE) || folder.ends_with(NAME));
    let modules = package.filter_map(Path::parent).filter(|folder| folder.ends_with("node_modules")).last()?;
    // pnpm keeps each package in a `node_modules` of its own.
    Some(modules.ancestors().find(|folder| folder.ends_with(".pnpm")).unwrap_or(modules))
}

/// The folder of node-llama-cpp's prebuilt packages, if a file lies in it.
pub fn scope_of(file: &Path) -> Option<&Path> {
    file.ancestors().find(|folder| folder.ends_with(SCOPE))
}

pub fn recognize(build: Build) -> Build {
    if installation_of(build.ggml_file()).is_none() {
        return build;
    }
    Build { name: NAME.into(), flavour: Flavour::NodeLlamaCpp, program: None, launcher: Some("node".into()), ..build }
}

/// Makes the builds of one installation alternatives of one application.
pub fn merge(builds: Vec<Build>) -> Vec<Build> {
    let mut merged: Vec<Build> = Vec::new();
    for build in builds {
        let installation = installation_of(build.ggml_file());
        match merged.iter_mut().find(|it| installation.is_some() && installation_of(it.ggml_file()) == installation) {
            Some(first) => first.alternatives.push(build),
            None => merged.push(build),
        }
    }
    merged
}

/// Takes the first build whose GPU backend starts, as node-llama-cpp does. Vulkan starts even if it finds no GPU.
pub fn choose(path: PathBuf, build: Build, timeout: Duration) -> Application {
    let builds = all_builds(build);
    let (mut chosen, mut passed_over) = (None, Vec::new());
    for build in in_order_of_trial(&builds) {
        let view = View::of(build, &loading_of(build, &builds), timeout);
        let works = starts(gpu_of(build), &view);
        if let Some((_, View { attempts, .. })) = chosen.replace((build, view)) {
            let is_for_a_gpu = |attempt: &Attempt| !file_name(&attempt.file).contains("-cpu");
            passed_over.extend(attempts.into_iter().filter(is_for_a_gpu).map(Attempt::into_optional));
        }
        if works {
            break;
        }
    }
    let (build, mut view) =
        chosen.unwrap_or_else(|| (&builds[0], View::of(&builds[0], &builds[0].usual_loading(), timeout)));
    view.attempts.extend(passed_over);
    let mut unused_folders = Vec::from_iter(builds.iter().map(Build::home).chain(extension_folders(&builds)));
    unused_folders.retain(|folder| *folder != build.home());
    Application { unused_folders, ..Application::new(path, build.clone(), view) }
}

/// Every build of the installation, even if the user named the folder of one.
fn all_builds(build: Build) -> Vec<Build> {
    let search = |modules: &Path| builds_in(modules).ok()?.into_iter().find(|it| it.flavour == Flavour::NodeLlamaCpp);
    let whole = installation_of(build.ggml_file()).filter(|_| build.alternatives.is_empty()).and_then(search);
    let mut first = whole.unwrap_or_else(|| build.clone());
    let others = std::mem::take(&mut first.alternatives);
    let like_given = |it: Build| Build { launcher: build.launcher.clone(), variables: build.variables.clone(), ..it };
    [first].into_iter().chain(others).map(like_given).collect()
}

/// The builds for this architecture that `NODE_LLAMA_CPP_GPU` allows. One built from source precedes a prebuilt one.
fn in_order_of_trial(builds: &[Build]) -> Vec<&Build> {
    let setting = variable("NODE_LLAMA_CPP_GPU").unwrap_or_default().to_string_lossy().trim().to_ascii_lowercase();
    let wanted = match setting.as_str() {
        "false" | "off" | "none" | "disable" | "disabled" => Some("cpu"),
        other => ORDER.into_iter().find(|gpu| *gpu == other),
    };
    let is_allowed =
        |build: &&Build| wanted.is_none_or(|gpu| gpu == gpu_of(build)) && Library::read(build.ggml_file()).is_ok();
    let mut allowed = Vec::from_iter(builds.iter().filter(is_allowed));
    let is_prebuilt = |build: &Build| !build.home().ancestors().any(|folder| folder.ends_with("localBuilds"));
    allowed.sort_by_key(|build| (ORDER.iter().position(|gpu| *gpu == gpu_of(build)), is_prebuilt(build)));
    allowed
}

fn gpu_of(build: &Build) -> &'static str {
    let names = Vec::from_iter(build.home().ancestors().take(2).map(file_name)).join("-");
    ORDER.into_iter().find(|gpu| names.split('-').any(|word| word == *gpu)).unwrap_or("cpu")
}

fn starts(gpu: &str, view: &View) -> bool {
    match gpu {
        "vulkan" => view.backends.iter().any(|backend| backend.name == "Vulkan"),
        "cuda" => view.devices.iter().any(|device| device.backend == "CUDA"),
        _ => true,
    }
}

/// It loads a build's folder, and then a fallback for an older CUDA if the first gave no GPU.
fn loading_of(build: &Build, builds: &[Build]) -> Loading {
    let fallbacks = extension_folders(builds).into_iter().chain([build.home().join("fallback")]);
    let fallback = fallbacks.filter(|folder| gpu_of(build) == "cuda" && folder.is_dir()).take(1);
    Loading::new(Search::Folders([build.home()].into_iter().chain(fallback).map(Into::into).collect()))
}

/// The folder of the package `*-cuda-ext`, which has a plugin and no core.
fn extension_folders(builds: &[Build]) -> Vec<PathBuf> {
    let extension_of = |build: &Build| {
        let (name, scope) = (file_name(&build.home()), folder_of(&folder_of(&folder_of(&build.home()))));
        scope.join(format!("{name}-ext")).join("bins").join(name).join("fallback")
    };
    builds.iter().map(extension_of).filter(|folder| !files::plugins_in(folder).is_empty()).collect()
}
