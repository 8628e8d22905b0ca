//! Why an application does not get a plugin that works in our loader.

use super::differences::{add_to_library_path, set_aside};
use crate::app::application::files::{folder_of, in_real_folder, is_same};
use crate::app::application::view::Attempt;
use crate::app::application::{Application, Kind, own_command, set_variable};
use crate::app::gpus::Finding;
use crate::app::install::naming::{file_of, is_searched_family};
use crate::loader::file_name::PluginName;
use crate::os::library::Location;
use crate::os::{file_name, quote};
use crate::{Origin, PluginReport, Verdict};
use ggml_plugin_abi::variant::FileName;
use std::path::Path;

const BACKEND_PATH: &str = "GGML_BACKEND_PATH";

/// `None` unless the application loses the plugin.
pub fn explain(application: &Application, plugin: &PluginReport) -> Option<Finding> {
    if !is_lost(application, plugin) {
        return None;
    }
    let Finding { cause, remedy, command } = match application.view.attempt_on(&plugin.path) {
        Some(attempt) => why_dropped(application, plugin, attempt),
        None => why_not_tried(application, plugin),
    };
    let cause = format!("the application does not load {}: {cause}", plugin.path.display());
    Some(Finding { cause, remedy, command })
}

/// Whether the plugin works for us, and the application neither has it nor chose another variant over it.
pub fn is_lost(application: &Application, plugin: &PluginReport) -> bool {
    let view = &application.view;
    // Windows does not show the loader's attempts, so there every file in the searched folder counts as tried.
    let is_searched = application.plugin_folder.as_ref().is_some_and(|it| is_same(it, &folder_of(&plugin.path)));
    let was_tried = view.attempt_on(&plugin.path).is_some() || cfg!(windows) && is_searched;
    let is_passed_over = variant_in_use(application, plugin).is_some_and(|used| {
        was_tried || application.ships_as_option(&plugin.path) || PluginName::of_any(&file_name(used)) == plugin.name()
    });
    // Our loader also searches folders in GGML_BACKEND_PATH, which are no part of the application.
    let homes = [application.path.clone(), application.build.home(), folder_of(application.build.ggml_file())];
    let is_its_own = homes.iter().any(|home| in_real_folder(&plugin.path).starts_with(home))
        || view.attempt_on(&plugin.path).is_some();
    let is_candidate = plugin.verdict == Verdict::Loaded && plugin.origin == Origin::Searched && is_its_own;
    is_candidate && view.failure.is_none() && view.backend_in(&plugin.path).is_none() && !is_passed_over
}

/// The file of the plugin's family that gives the application devices.
pub fn variant_in_use<'a>(application: &'a Application, plugin: &PluginReport) -> Option<&'a Path> {
    let with_devices = application.view.backends.iter().filter(|backend| backend.devices > 0);
    let mut files = with_devices.filter_map(|backend| backend.file.as_deref());
    files.find(|file| PluginName::of_any(&file_name(file)).family == plugin.family)
}

fn why_dropped(application: &Application, plugin: &PluginReport, attempt: &Attempt) -> Finding {
    if let Some(error) = &attempt.linker_error {
        return off_the_path(plugin, error).unwrap_or_else(|| on_our_loader(application, plugin, error.clone()));
    }
    if let Some(winner) = application.view.winner_over(attempt) {
        let name = file_name(&winner.file);
        let cause = format!("its loader prefers {name}, which gives no device, and never makes a second choice");
        return set_aside(cause, &winner.file);
    }
    if plugin.variant.is_some() && attempt.score.is_none() {
        return by_name(
            application,
            plugin,
            "it has no score, and its loader takes a variant only by its score".into(),
        );
    }
    let last_words = attempt.printed.trim().lines().last().map(|words| format!("; it printed: {words}"));
    on_our_loader(application, plugin, format!("it does not start there{}", last_words.unwrap_or_default()))
}

fn why_not_tried(application: &Application, plugin: &PluginReport) -> Finding {
    let (name, folder) = (file_name(&plugin.path), folder_of(&plugin.path));
    let searched = application.plugin_folder.clone().unwrap_or_else(|| application.build.home());
    if application.kind == Kind::Linked && application.build.program.is_none() {
        return on_our_loader(application, plugin, "it uses only the backends that it links".into());
    }
    if !is_same(&folder, &searched) {
        return by_name(
            application,
            plugin,
            format!("its loader searches {}, and not that folder", searched.display()),
        );
    }
    let is_misnamed = FileName::parse(&name).is_some_and(|it| it.is_versioned || !it.has_exact_case && !cfg!(windows));
    let proper = plugin.path.with_file_name(file_of(&plugin.name()));
    if is_misnamed && is_searched_family(&plugin.family) && proper.symlink_metadata().is_err() {
        let cause = format!("its loader looks for the exact name {}", file_name(&proper));
        let link =
            if cfg!(windows) { format!("cp {}", quote(&plugin.path)) } else { format!("ln -s {}", quote(&name)) };
        return Finding::new(cause, "Give the file that name too.").with_command(format!("{link} {}", quote(proper)));
    }
    // Only Linux shows which files the loader tries, so on Windows this may still be a file that fails to load.
    if cfg!(windows) && is_searched_family(&plugin.family) {
        let cause = "its loader fails to open or to start it";
        return off_the_path(plugin, cause).unwrap_or_else(|| Finding::new(cause, "Reinstall the application."));
    }
    let cause = format!("its loader looks only for a fixed list of backend names, and {} is not on it", plugin.family);
    if application.kind != Kind::Plugins {
        return by_name(application, plugin, cause);
    }
    let install = [Path::new("install"), &plugin.path, Path::new("--into"), &application.path];
    let command = own_command(install);
    Finding::new(cause, "Install it under a name that the loader looks for.").with_command(command)
}

/// Our loader finds a library that lies near the plugin. The dynamic linker needs it on a search path.
fn off_the_path(plugin: &PluginReport, error: &str) -> Option<Finding> {
    let mut found = plugin.details.dependencies.iter().filter_map(|dependency| match &dependency.location {
        Location::Preloaded { path, is_off_path: true } => Some(path),
        Location::OnPath(file) | Location::Loaded(file) | Location::Preloaded { path: file, .. }
            if error.contains(&*dependency.name.to_string_lossy()) =>
        {
            Some(file)
        }
        _ => None,
    });
    let library = found.next()?;
    let (name, folder) = (file_name(library), folder_of(library));
    let cause =
        format!("{error}. {name} lies in {}, which is off the plugin's search path (RUNPATH)", folder.display());
    Some(Finding::new(cause, "Put that folder on the library path.").with_command(add_to_library_path(&folder)))
}

/// ggml's loader takes one more file, of any name and from any folder, from a variable.
fn by_name(application: &Application, plugin: &PluginReport, cause: String) -> Finding {
    // That file would come after the variant in use, and not replace it.
    let has_family = variant_in_use(application, plugin).is_some();
    if has_family || application.view.attempts.iter().any(|attempt| attempt.is_named) {
        return on_our_loader(application, plugin, cause);
    }
    Finding::new(cause, format!("Name the file in {BACKEND_PATH}."))
        .with_command(set_variable(BACKEND_PATH, plugin.path.as_ref()))
}

fn on_our_loader(application: &Application, plugin: &PluginReport, cause: String) -> Finding {
    match plugin.path.to_str().and_then(|file| application.run_command(&["--plugin", file])) {
        Some(run) => Finding::new(cause, "Start the application on our loader.").with_command(run),
        None => Finding::new(cause, "Get a build of the application that comes with this plugin."),
    }
}
