//! Ollama, which keeps its ggml in `lib/ollama` and each GPU plugin in a subfolder, and tries each subfolder in a process
//! of its own.
//!
//! From 0.30 that process is upstream's `llama-server`, which gets the GPU plugin through `GGML_BACKEND_PATH`. Before,
//! the program `ollama` held the registry, and searched the folder and the subfolder.

use super::build::{Build, Flavour};
use super::files::{self, folder_of};
use super::view::{Attempt, Loading, Search};
use super::{SeenDevice, View, set_variable};
use crate::loader::drivers::Finding;
use crate::loader::file_name::PluginName;
use crate::os::{file_name, variable};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Where its ggml lies, relative to the program.
const LIBRARY_FOLDERS: [&str; 3] = ["../lib/ollama", "lib/ollama", "build/lib/ollama"];

/// The folder with the ggml of the program `ollama`.
pub fn library_folder(program: &Path) -> Option<PathBuf> {
    let steps = LIBRARY_FOLDERS.iter().filter(|_| files::program_name(program).contains("ollama"));
    let mut folders = steps.map(|step| files::real(&program.with_file_name(step)));
    folders.find(|folder| files::core_in(folder).is_some())
}

/// Whether a file is the program of an Ollama whose core is among `cores`.
pub fn owns_one_of(program: &Path, cores: &[PathBuf]) -> bool {
    library_folder(program).is_some_and(|folder| cores.iter().any(|core| files::is_same(&folder_of(core), &folder)))
}

pub fn recognize(build: Build) -> Build {
    let folder = folder_of(build.ggml_file());
    let is_its_program = build.embedded.is_some() && files::program_name(build.ggml_file()) == "ollama";
    if !is_its_program && !["lib/ollama", "lib64/ollama"].iter().any(|ending| folder.ends_with(ending)) {
        return build;
    }
    let program = ["../../bin/ollama", "../../ollama"].iter().find_map(|step| files::program_at(&folder.join(step)));
    let launcher = program.map(|program| files::real(&program)).or(build.launcher.clone());
    Build { name: "Ollama".into(), flavour: Flavour::Ollama, launcher, ..build }
}

/// What it gets from its main folder, and from each subfolder that it tries.
pub fn view(build: &Build, timeout: Duration) -> View {
    let home = folder_of(build.ggml_file());
    let mut view = View::of(build, &Loading { library_path: vec![home.clone()], ..build.usual_loading() }, timeout);
    for folder in files::entries(&home) {
        let is_for_a_gpu = |file: &PathBuf| !PluginName::of_any(&file_name(file)).is_cpu();
        let Some(plugin) = files::plugins_in(&folder).into_iter().find(is_for_a_gpu) else { continue };
        match reason_to_skip(build, &folder) {
            Some(choice) => view.choices.push(choice),
            None => add_gpus(&mut view, View::of(build, &loading_of(build, &home, &folder, plugin), timeout), &folder),
        }
    }
    drop_integrated_gpus(build, &mut view);
    view
}

fn loading_of(build: &Build, home: &Path, folder: &Path, plugin: PathBuf) -> Loading {
    let library_path = vec![home.to_owned(), folder.to_owned()];
    match build.registry {
        Some(_) => Loading { search: Search::Beside(home.into()), library_path, backend_path: Some(plugin) },
        None => Loading { search: Search::Folders(vec![folder.into()]), library_path, backend_path: None },
    }
}

fn reason_to_skip(build: &Build, folder: &Path) -> Option<Finding> {
    let (subfolder, cause) = (file_name(folder), format!("Ollama does not try {}", folder.display()));
    let requested = setting(build, "OLLAMA_LLM_LIBRARY").filter(|name| *name != subfolder && !name.starts_with("mlx_"));
    if let Some(name) = requested {
        let remedy = "Remove OLLAMA_LLM_LIBRARY from the environment of Ollama's server.";
        return Some(Finding::new(format!("{cause}, because OLLAMA_LLM_LIBRARY names {name}"), remedy));
    }
    // Vulkan has been on by default since 0.30.
    let allows_vulkan = switch(build, "OLLAMA_VULKAN").unwrap_or(build.registry.is_some());
    (subfolder.contains("vulkan") && !allows_vulkan).then(|| switched_off(&cause, "OLLAMA_VULKAN"))
}

fn switched_off(cause: &str, name: &str) -> Finding {
    let remedy = format!("Set {name}=1 in the environment of Ollama's server, and restart it.");
    Finding::new(format!("{cause} without {name}=1"), remedy).with_command(set_variable(name, "1".as_ref()))
}

/// Adds what one subfolder gives. Ollama ships them for every vendor, so it is no fault if one does not load.
fn add_gpus(view: &mut View, pass: View, folder: &Path) {
    let is_inside = |file: Option<&Path>| file.is_some_and(|file| file.starts_with(folder));
    let is_known = |device: &SeenDevice| {
        let is_same = |known: &SeenDevice| {
            known.name == device.name || known.device_id.is_some() && known.device_id == device.device_id
        };
        view.devices.iter().any(is_same)
    };
    let gpus = Vec::from_iter(pass.devices.into_iter().filter(|it| is_inside(it.plugin.as_deref()) && !is_known(it)));
    view.devices.extend(gpus);
    view.duration = view.duration.max(pass.duration);
    view.backends.extend(pass.backends.into_iter().filter(|backend| is_inside(backend.file.as_deref())));
    view.attempts.extend(pass.attempts.into_iter().filter(|it| is_inside(Some(&it.file))).map(Attempt::into_optional));
}

/// From 0.30 it leaves out an integrated GPU, except under CUDA and for AMD's Strix Halo under ROCm.
fn drop_integrated_gpus(build: &Build, view: &mut View) {
    let allowed = switch(build, "OLLAMA_IGPU_ENABLE");
    let by_default = |device: &SeenDevice| {
        let is_strix_halo = ["8060S", "8050S"].iter().any(|model| device.description.contains(model));
        build.registry.is_none() || device.backend == "CUDA" || device.backend == "ROCm" && is_strix_halo
    };
    let is_dropped =
        |device: &mut SeenDevice| device.device_type == "igpu" && !allowed.unwrap_or_else(|| by_default(device));
    for SeenDevice { description, .. } in view.devices.extract_if(.., is_dropped) {
        view.choices
            .push(switched_off(&format!("Ollama leaves out the integrated GPU {description}"), "OLLAMA_IGPU_ENABLE"));
    }
}

fn setting(build: &Build, name: &str) -> Option<String> {
    let wrappers = build.variables.iter().find(|(known, _)| known == name).map(|(_, value)| value.clone());
    Some(wrappers.or_else(|| variable(name))?.to_string_lossy().trim_matches([' ', '"', '\'']).to_owned())
}

fn switch(build: &Build, name: &str) -> Option<bool> {
    setting(build, name).map(|value| !["0", "f", "false"].contains(&value.to_ascii_lowercase().as_str()))
}
