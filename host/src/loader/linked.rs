//! Backends that a ggml build without `GGML_BACKEND_DL` links directly, as distributions' packages do. Their files are
//! named like plugins, but do not export `ggml_backend_init`.

use super::candidate::Candidate;
use super::file_name::{PluginName, is_registry};
use super::registry::Registry;
use crate::Verdict;
use crate::os::FileId;
use crate::os::file_name;
use crate::os::library::Library;
use crate::verdict::{Refusal, Remedy};
use std::path::{Path, PathBuf};

/// ggml's registry library in a folder. Of several copies it takes one that is named by its `SONAME`, which is the one
/// that programs link.
pub fn registry_in(folder: &Path) -> Option<Library> {
    let files = folder.read_dir().ok()?.flatten().map(|entry| entry.path());
    let libraries = files.filter(|file| is_registry(&file_name(file))).filter_map(|file| Library::read(&file).ok());
    libraries.min_by_key(|library| (library.soname() != library.path.file_name(), library.path.clone()))
}

/// The backend libraries that ggml's registry library (`libggml.so`) in this folder links.
pub fn backends_in(folder: &Path) -> Vec<(PathBuf, PluginName)> {
    let Some(registry) = registry_in(folder) else { return Vec::new() };
    let files = registry.needed().iter().map(|name| folder.join(name));
    files.filter_map(|file| PluginName::parse(&file_name(&file)).map(|name| (file, name))).collect()
}

/// Changes the verdict on each linked backend from `broken` to `unsupported`: it cannot be loaded as a plugin, but
/// nothing is wrong with it.
pub fn reclassify_linked_backends(candidates: &mut [Candidate]) {
    for candidate in candidates {
        let lacks_entry =
            candidate.refusal.as_ref().is_some_and(|refusal| refusal.remedy == Some(Remedy::DynamicBuild));
        let is_linked = |library: &Library| {
            let mut linked = library.folders().into_iter().flat_map(|folder| backends_in(&folder));
            // A wheel has copies of a library in place of links.
            linked.any(|(file, name)| FileId::of(&file) == Some(library.id) || name == candidate.name)
        };
        if lacks_entry && candidate.library.as_ref().is_some_and(is_linked) {
            let reason = "it is no plugin: this ggml was built without GGML_BACKEND_DL, and its programs link the file";
            candidate.refuse(Refusal::passed_over(Verdict::Unsupported, reason));
        }
    }
}

/// Inside an application, refuses the files whose backends it has registered itself, so that none is loaded twice.
pub fn skip_registered(registry: &Registry, candidates: &mut [Candidate]) {
    let backends = registry.read().backends.clone();
    let linked = backends.iter().filter(|(_, source)| source.is_none());
    let files: Vec<_> = linked.filter_map(|(backend, _)| FileId::of(&backend.file()?)).collect();
    let is_registered = |candidate: &&Candidate| candidate.library.as_ref().is_some_and(|own| files.contains(&own.id));
    let registered = Vec::from_iter(candidates.iter().filter(is_registered).map(|c| (c.path.clone(), c.name.clone())));
    for candidate in candidates.iter_mut().filter(|candidate| candidate.is_eligible() && !candidate.is_named) {
        // If ggml's own loader has picked a variant, no other variant of the family in that folder may load beside it.
        let is_same_family = |(path, name): &&(PathBuf, PluginName)| {
            path.parent() == candidate.path.parent() && name.family == candidate.name.family
        };
        if let Some((path, _)) = registered.iter().find(is_same_family) {
            let reason = format!("the application has registered {} already", path.display());
            candidate.refuse(Refusal::passed_over(Verdict::Outranked, reason));
        }
    }
}
