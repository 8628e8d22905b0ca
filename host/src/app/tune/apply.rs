//! Giving an application the winners: by installing them where that works, and otherwise as a `run` command.

use super::{Choice, Contestant, Role, Settings, is_from};
use crate::app::application::Application;
use crate::app::install::{self, Change};
use crate::loader::file_name::PluginName;
use crate::os::file_name;
use std::path::PathBuf;

#[derive(Default)]
pub struct Applied {
    /// The plugins to install, which a dry run leaves at that.
    pub to_install: Vec<PathBuf>,
    pub changes: Vec<Change>,
    /// Why they were not installed.
    pub failure: Option<install::Error>,
    /// The command that gives the winners that were not installed.
    pub run_command: Option<String>,
    /// The command that removes what was installed, now or earlier.
    pub undo_command: Option<String>,
    /// The application uses a plugin of ours that did not win.
    pub uses_a_loser: bool,
}

pub fn apply(application: &Application, choice: &Choice<'_>, settings: &Settings<'_>, is_dry_run: bool) -> Applied {
    // Beside another GPU backend, llama.cpp would split the model over both. Only `run` can leave that one out.
    let can_install = |winner: &&Contestant| winner.role == Role::OurCpu || choice.stock_gpu.is_none();
    let installable = Vec::from_iter(choice.winners.iter().copied().filter(can_install));
    let mut applied = Applied::default();
    if let Some(folder) = application.plugin_folder.as_ref().filter(|_| !installable.is_empty()) {
        applied.to_install = installable.iter().map(|winner| winner.plugin.clone()).collect();
        let confirm = || confirm_use(application, &installable, settings);
        match (!is_dry_run).then(|| install::install(&applied.to_install, folder, settings.trial, Some(&confirm))) {
            Some(Ok(changes)) => applied.changes = changes,
            Some(Err(error)) => applied.failure = Some(error),
            None => {}
        }
    }
    if applied.to_install.len() < choice.winners.len() || applied.failure.is_some() {
        applied.run_command = run_command(application, choice);
    }

    let is_loser = |role: &Role| uses(application, *role) && choice.winners.iter().all(|winner| winner.role != *role);
    let losers = Vec::from_iter([Role::OurCpu, Role::OurGpu].into_iter().filter(is_loser));
    let installed = installable.iter().map(|winner| winner.role).filter(|_| !applied.changes.is_empty());
    applied.uses_a_loser = applied.changes.is_empty() && !losers.is_empty();
    let aliases =
        Vec::from_iter(if applied.uses_a_loser { losers } else { installed.collect() }.into_iter().map(Role::alias));
    applied.undo_command =
        (!aliases.is_empty()).then(|| application.command(&[&["uninstall"], &aliases[..], &["--into"]].concat()));
    applied
}

/// Whether the application computes on one of our plugins.
fn uses(application: &Application, ours: Role) -> bool {
    match ours {
        Role::OurCpu => application.cpu().is_some_and(|cpu| is_from(cpu, ours)),
        _ => application.view.devices.iter().any(|device| is_from(device, ours)),
    }
}

/// Asks the application's own loader whether it takes what was just installed.
fn confirm_use(
    application: &Application,
    installed: &[&Contestant],
    settings: &Settings<'_>,
) -> Result<(), install::Error> {
    let refused = install::Error::Refused;
    let now =
        Application::find(&application.path, settings.load_timeout).map_err(|error| refused(error.to_string()))?;
    match installed.iter().find(|winner| !uses(&now, winner.role)) {
        Some(ignored) => {
            Err(refused(format!("the application's own loader does not take {}", file_name(&ignored.plugin))))
        }
        None => Ok(()),
    }
}

fn run_command(application: &Application, choice: &Choice<'_>) -> Option<String> {
    let stock_family = choice.stock_gpu.map(|gpu| PluginName::of_any(&file_name(&gpu.plugin)).family);
    let mut flags = Vec::new();
    for winner in &choice.winners {
        flags.extend(["--plugin", winner.role.alias()]);
        match winner.role {
            Role::OurCpu => flags.extend(["--prefer", "cpu-rs"]),
            _ => flags.extend(stock_family.iter().flat_map(|family| ["--exclude", family])),
        }
    }
    application.run_command(&flags)
}
