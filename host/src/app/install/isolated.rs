//! Installing a plugin behind the bridge.
//!
//! The application's folder gets a copy of the bridge, under a name that ggml's loader reads. The plugin, its core and
//! this command go into a hidden folder beside it, which the copy's [`Manifest`] names. Every installation makes a new
//! such folder, and one that no file names any more is deleted. So only the bridge's file takes part in a transaction.

use super::folder::{Folder, names_in};
use super::{Error, Result, Trial, failed_to, shipped};
use crate::loader::dependencies::{Dependency, Resolver};
use crate::loader::file_name::PluginName;
use crate::loader::isolate::own_core;
use crate::os::library::{Library, Location};
use crate::os::{FileId, absolute, file_name};
use ggml_backend_bridge::installed::Manifest;
use std::env::consts::EXE_SUFFIX;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use tempfile::TempPath;

/// Starts the name of a hidden folder. No loader searches such a folder.
const PREFIX: &str = ".ggml-host-bridge-";

/// Fills a hidden folder and tests the plugin there. Returns the bridge's copy as a partial file, and its digest.
pub fn stage(source: &Path, folder: &Folder, trial: &Trial, application_core: &Path) -> Result<(TempPath, String)> {
    let bridge = shipped::bridge().map_err(Error::Refused)?;
    let plugin = read(&absolute(source))?;
    let is_cpu = PluginName::of_any(&file_name(source)).is_cpu();
    if is_cpu && plugin.is_sdk_plugin() {
        let why = "needs the application's stock CPU plugins beside it, so install it without --isolate";
        return Err(Error::Refused(format!("{} {why}", source.display())));
    }
    let core = read(&own_core(&plugin, &Resolver::new(None)).unwrap_or_else(|| application_core.into()))?;
    let (home, manifest) = fill_hidden_folder(folder.path(), &plugin, &core)?;
    trial.prove(source, &home.join(&manifest.plugin), &home.join(&manifest.core))?;
    if is_cpu && fs::read(&core.path).ok() != fs::read(application_core).ok() {
        log::warn!(
            "{} replaces the application's CPU backend, and comes from another build of ggml: \
             a model that needs an operation which that build lacks will not run until you uninstall it",
            source.display()
        );
    }
    let bridge = File::open(&bridge).map_err(failed_to("read", &bridge))?;
    folder.write_partial(bridge.chain(manifest.to_trailer().as_slice()), 0o755)
}

fn read(file: &Path) -> Result<Library> {
    Library::read(file).map_err(|refusal| Error::Refused(format!("cannot use {}: {}", file.display(), refusal.reason)))
}

fn fill_hidden_folder(folder: &Path, plugin: &Library, core: &Library) -> Result<(PathBuf, Manifest)> {
    let home =
        tempfile::Builder::new().prefix(PREFIX).tempdir_in(folder).map_err(failed_to("write to", folder))?.keep();
    make_public(&home)?;
    let manifest = Manifest {
        folder: file_name(&home),
        program: format!("ggml-host{EXE_SUFFIX}"),
        plugin: file_name(&plugin.path),
        core: file_name(core.soname().map_or(&*core.path, Path::new)),
    };
    let program = std::env::current_exe().map_err(failed_to("find", Path::new("ggml-host")))?;
    for (file, name) in [(&program, &manifest.program), (&plugin.path, &manifest.plugin), (&core.path, &manifest.core)]
    {
        copy(file, &home.join(name))?;
    }
    copy_libraries(core, &core.path, &home.join(&manifest.core), &home.join(&manifest.core))?;
    copy_libraries(plugin, &core.path, &home.join(&manifest.plugin), &home.join(&manifest.core))?;
    Ok((home, manifest))
}

/// Copies each library that `original` finds in its own folder, or that its copy would not find. The system's libraries
/// stay where they are.
fn copy_libraries(original: &Library, core: &Path, its_copy: &Path, cores_copy: &Path) -> Result<()> {
    let found = |library: &Library, core| {
        let dependencies = Resolver::new(Some(core)).resolve(library).unwrap_or_default().list.into_iter();
        Vec::from_iter(dependencies.filter_map(|Dependency { name, location, .. }| match location {
            Location::OnPath(file) | Location::Preloaded { path: file, .. } => Some((name, file)),
            _ => None,
        }))
    };
    let own_folders = private_folders(original, core);
    // Each library comes after those that it needs, so the copy finds them in the opposite order.
    for (name, file) in found(original, core).into_iter().rev() {
        let is_found =
            found(&read(its_copy)?, cores_copy).iter().any(|(_, other)| FileId::of(other) == FileId::of(&file));
        let target = its_copy.with_file_name(file_name(name.as_ref()));
        if (!is_found || own_folders.contains(&folder_of(&file))) && !target.exists() {
            copy(&file, &target)?;
        }
    }
    Ok(())
}

/// A library's folders, unless it lies beside the C runtime or another library that this process has loaded.
fn private_folders(library: &Library, core: &Path) -> Vec<Option<FileId>> {
    let mut folders = Vec::from_iter(library.folders().iter().map(|folder| FileId::of(folder)));
    for dependency in Resolver::new(Some(core)).resolve(library).unwrap_or_default().list {
        if let Location::Loaded(file) = dependency.location {
            folders.retain(|folder| *folder != folder_of(&file));
        }
    }
    folders
}

fn folder_of(file: &Path) -> Option<FileId> {
    file.parent().and_then(FileId::of)
}

fn copy(source: &Path, target: &Path) -> Result<()> {
    let mut content = File::open(source).map_err(failed_to("read", source))?;
    let write = |mut file: File| std::io::copy(&mut content, &mut file).and_then(|_| file.sync_all());
    File::create_new(target).and_then(write).map_err(failed_to("write", target))?;
    make_public(target)
}

/// The application may run as another user.
#[cfg(target_os = "linux")]
fn make_public(path: &Path) -> Result<()> {
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).map_err(failed_to("write", path))
}

#[cfg(windows)]
fn make_public(_: &Path) -> Result<()> {
    Ok(())
}

/// Deletes the hidden folders that no file names: those of removed, replaced and unfinished installations.
pub fn delete_unused(folder: &Path) {
    let (hidden, others): (Vec<_>, Vec<_>) =
        names_in(folder).unwrap_or_default().into_iter().partition(|it| it.starts_with(PREFIX));
    let mut unused = hidden;
    // The user may have renamed a bridge to turn it off for a while.
    for name in others.iter().filter(|name| !name.starts_with('.') && folder.join(name).is_file()) {
        match (!unused.is_empty()).then(|| Manifest::read(&folder.join(name))) {
            Some(Ok(Some(manifest))) => unused.retain(|it| *it != manifest.folder),
            // It may be a bridge that needs any of them.
            Some(Err(_)) if PluginName::parse(name).is_some() => return,
            _ => {}
        }
    }
    for path in unused.iter().map(|name| folder.join(name)) {
        // On Windows this fails while an application runs the plugin. The next command in this folder tries again.
        let _ = fs::remove_dir_all(&path).inspect_err(|error| log::warn!("cannot remove {}: {error}", path.display()));
    }
}
