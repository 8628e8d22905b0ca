//! The JSON manifests through which the Vulkan loader finds its drivers.

use crate::os::gpus::{Machine, Vendor};
use crate::os::{file_name, variable};
use serde_json::Value;
use std::path::{Path, PathBuf};

/// The variables that replace the search, in the loader's order of precedence.
const OVERRIDES: [&str; 2] = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"];

pub struct Manifests {
    /// The variable that lists them in place of the usual folders, and its value.
    pub overridden_by: Option<(&'static str, String)>,
    pub files: Vec<Manifest>,
}

pub struct Manifest {
    pub path: PathBuf,
    /// The driver's library as the loader opens it, or why the manifest names none.
    pub library: Result<String, String>,
}

impl Manifests {
    pub fn find(machine: &Machine) -> Self {
        let overriding = OVERRIDES.into_iter().find_map(|name| Some((name, variable(name)?)));
        let places = match &overriding {
            Some((_, list)) => std::env::split_paths(list).collect(),
            None => usual_places(machine),
        };
        Self {
            overridden_by: overriding.map(|(name, list)| (name, list.to_string_lossy().into_owned())),
            files: places.iter().flat_map(|place| files_at(place)).map(Manifest::read).collect(),
        }
    }
}

fn usual_places(machine: &Machine) -> Vec<PathBuf> {
    let list =
        |name, otherwise: Vec<PathBuf>| variable(name).map_or(otherwise, |list| std::env::split_paths(&list).collect());
    let in_home = |folder| Vec::from_iter(variable("HOME").map(|home| Path::new(&home).join(folder)));
    let prefixes = [
        list("XDG_CONFIG_HOME", in_home(".config")),
        list("XDG_CONFIG_DIRS", vec![machine.path("/etc/xdg")]),
        vec![machine.path("/etc")],
        list("XDG_DATA_HOME", in_home(".local/share")),
        list("XDG_DATA_DIRS", vec![machine.path("/usr/local/share"), machine.path("/usr/share")]),
    ];
    let folders = prefixes.into_iter().flatten().map(|prefix| prefix.join("vulkan/icd.d"));
    list("VK_ADD_DRIVER_FILES", Vec::new()).into_iter().chain(folders).collect()
}

/// The manifests in a folder, or the one that `place` is.
fn files_at(place: &Path) -> Vec<PathBuf> {
    let entries = place.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files = Vec::from_iter(entries.chain([place.to_owned()]));
    files.retain(|file| file.is_file() && file.extension().is_some_and(|extension| extension == "json"));
    files.sort();
    files
}

impl Manifest {
    fn read(path: PathBuf) -> Self {
        let library = || {
            let text = std::fs::read(&path).map_err(|error| error.to_string())?;
            let json: Value = serde_json::from_slice(&text).map_err(|error| format!("it is not JSON: {error}"))?;
            let library = json["ICD"]["library_path"].as_str().ok_or("it has no library_path")?;
            // A bare name is searched for, and a relative path starts at the manifest's folder.
            Ok(if library.contains('/') {
                path.with_file_name("").join(library).display().to_string()
            } else {
                library.into()
            })
        };
        Self { library: library(), path }
    }

    pub fn vendor(&self) -> Option<Vendor> {
        self.names().find_map(|name| Vendor::mentioned_in(&name))
    }

    /// Whether it is for a driver that computes on the CPU.
    pub fn is_software(&self) -> bool {
        self.names().any(|name| name.contains("lvp") || name.contains("swiftshader"))
    }

    fn names(&self) -> impl Iterator<Item = String> {
        [file_name(&self.path)].into_iter().chain(self.library.iter().map(|library| file_name(library.as_ref())))
    }
}
