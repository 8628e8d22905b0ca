//! The folder that `--into APP` means, and the refusal of one in which a plugin would have no effect.

use super::record::Record;
use super::{Error, Result, Trial, history};
use crate::app::application::files::{entries, is_program, is_same};
use crate::app::application::folder::is_native;
use crate::app::application::{self, Application, Kind, own_command};
use crate::loader::file_name::PluginName;
use crate::os::file_name;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Where `install` puts `plugins`. If the user named no core, `trial` gets the application's.
pub fn folder_for_install(given: &Path, plugins: &[PathBuf], trial: &mut Trial, timeout: Duration) -> Result<PathBuf> {
    let named = application_at(given, timeout)?;
    let is_only_near = named.is_none();
    let nearby = || {
        let home = Trial::core_folder_near(given).filter(|_| trial.core.is_none() && given.is_dir())?;
        Application::find(&home, timeout).ok()
    };
    let Some(application) = named.or_else(nearby) else { return Ok(given.into()) };
    if let Some(limitation) = &application.limitation {
        return Err(Error::Refused(limitation.clone()));
    }
    let folder = match &application.plugin_folder {
        Some(used) if application.unused_folders.iter().any(|unused| is_same(unused, given)) => {
            return Err(unused_folder(&application, given, used, plugins));
        }
        Some(used) if is_only_near => {
            // ggml's loader searches the folder of the executable, which may be one that we do not recognize.
            let is_searched = is_same(used, given) || entries(given).iter().any(|it| is_program(it) && is_native(it));
            match (is_searched, Record::exists(given)) {
                (true, _) => {}
                (false, true) => log::warn!("{}", unused_folder(&application, given, used, plugins)),
                (false, false) => return Err(unused_folder(&application, given, used, plugins)),
            }
            given.into()
        }
        // The user knows of a folder that the application also searches, or installed there before.
        Some(_) if given.is_dir() && (trial.core.is_some() || Record::exists(given)) => given.into(),
        Some(used) => used.clone(),
        None => beside_linked_program(&application, plugins).ok_or_else(|| needs_run(&application, plugins))?,
    };
    // Without a registry library, only the plugins show which of several cores is the application's.
    let is_certain = application.registry.is_some() || !Trial::has_core_near(&folder);
    trial.core = trial.core.take().or(application.core.filter(|_| is_certain));
    Ok(folder)
}

/// The folders from which `uninstall` removes plugins: the given one if it has had any, or else the application's.
pub fn folders_for_uninstall(given: &Path, timeout: Duration) -> Result<Vec<PathBuf>> {
    let has_had_ours = |folder: &Path| Record::exists(folder) || !history::plugins_of(folder).is_empty();
    let application = if has_had_ours(given) { None } else { application_at(given, timeout)? };
    let Some(application) = application else { return Ok(vec![given.into()]) };
    let beside = application.build.home();
    let all = Vec::from_iter(application.plugin_folder.into_iter().chain(application.unused_folders).chain([beside]));
    let mut with_record = Vec::<PathBuf>::new();
    for folder in all.iter().filter(|folder| has_had_ours(folder)) {
        if !with_record.iter().any(|known| is_same(known, folder)) {
            with_record.push(folder.clone());
        }
    }
    Ok(if with_record.is_empty() { all.into_iter().take(1).collect() } else { with_record })
}

/// `None` if `given` is to be taken as a plain folder of plugins, whose core is looked for near it.
fn application_at(given: &Path, timeout: Duration) -> Result<Option<Application>> {
    let is_plain_folder = || given.is_dir() && (Record::exists(given) || Trial::has_core_near(given));
    match Application::find(given, timeout) {
        Ok(application) => Ok(Some(application)),
        Err(application::Error::NotFound(_)) if given.components().count() > 1 => Ok(None),
        Err(application::Error::NoGgml(_)) if given.is_dir() => Ok(None),
        Err(_) if is_plain_folder() => Ok(None),
        Err(error) => Err(Error::Refused(error.to_string())),
    }
}

/// A program that links its backends still looks for further ones beside itself, but it keeps its own CPU backend.
fn beside_linked_program(application: &Application, plugins: &[PathBuf]) -> Option<PathBuf> {
    let adds_devices = application.kind == Kind::Linked && !plugins.iter().any(|plugin| is_cpu(plugin));
    (adds_devices && application.build.program.is_some()).then(|| application.build.home())
}

fn unused_folder(application: &Application, given: &Path, used: &Path, plugins: &[PathBuf]) -> Error {
    let arguments = ["install".into()].into_iter().chain(plugins.to_vec()).chain(["--into".into(), used.into()]);
    let (name, given, command) = (&application.name, given.display(), own_command(arguments));
    Error::Refused(format!("{name} does not load plugins from {given} on this machine; use: {command}"))
}

fn needs_run(application: &Application, plugins: &[PathBuf]) -> Error {
    let names = Vec::from_iter(plugins.iter().map(|plugin| plugin.to_string_lossy()));
    let mut flags = Vec::from_iter(names.iter().flat_map(|name| ["--plugin", name]));
    let preferred = plugins.iter().find(|plugin| is_cpu(plugin)).map(|plugin| name_of(plugin).to_string());
    flags.extend(preferred.iter().flat_map(|name| ["--prefer", name]));
    let remedy = match application.run_command(&flags) {
        Some(command) => format!("start it as: {command}"),
        None => "only a build with GGML_BACKEND_DL can take it".into(),
    };
    Error::Refused(format!("{} links its backends, so it would not use a plugin there; {remedy}", application.name))
}

/// The name of a plugin as the user gave it, which may be an alias such as `cpu`.
fn name_of(plugin: &Path) -> PluginName {
    super::shipped::plugin_name(&file_name(plugin))
}

fn is_cpu(plugin: &Path) -> bool {
    name_of(plugin).is_cpu()
}
