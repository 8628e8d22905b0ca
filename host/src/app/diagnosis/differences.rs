//! Where an application gets less than our loader would give it, or than the machine has.

use super::ours::{OurPlugin, State};
use super::{lost, machine};
use crate::app::application::files::{folder_of, is_same};
use crate::app::application::view::LIBRARY_PATH;
use crate::app::application::{Application, Kind, own_command};
use crate::app::gpus::Finding;
use crate::loader::drivers::missing_libraries_named_in;
use crate::os::{file_name, quote};
use crate::{PluginReport, Verdict};
use std::path::Path;

/// `plugins` are our loader's verdicts.
pub fn find(application: &Application, plugins: &[PluginReport], ours: &[OurPlugin]) -> Vec<Finding> {
    let mut findings = Vec::from_iter(missing_library(application).or_else(|| failure(application)));
    findings.extend(unused_folder(application));
    if application.view.failure.is_none() && !application.is_in_unused_folder() {
        findings.extend(plugins.iter().filter_map(|plugin| lost::explain(application, plugin)));
        findings.extend(plugins.iter().filter_map(|plugin| loaded_although_faulty(application, plugin)));
        findings.extend(findings.is_empty().then(|| no_cpu(application)).flatten());
    }
    findings.extend(ours.iter().filter_map(|plugin| lapsed(application, plugin)));
    findings.extend(slow_cpu_build(application));
    findings
}

/// A library without which the program does not start. A wrapper script may provide one in ways that we cannot read.
pub fn missing_library(application: &Application) -> Option<Finding> {
    let build = &application.build;
    let program = build.program.as_ref().filter(|program| build.launcher.iter().all(|it| is_same(it, program)))?;
    let missing = build.linkage.missing.first()?;
    let cause =
        format!("{} does not start, because the dynamic linker does not find {}", file_name(program), missing.name);
    let known = missing_libraries_named_in(&format!("{}: cannot open shared object file", missing.name)).pop();
    Some(match (&missing.nearby, known) {
        (Some(folder), _) => {
            Finding::new(cause, "Put its folder on the library path.").with_command(add_to_library_path(folder))
        }
        (None, Some(known)) => Finding { cause, ..known },
        (None, None) => {
            Finding::new(cause, format!("Install the package that has {}, or reinstall the application.", missing.name))
        }
    })
}

fn failure(application: &Application) -> Option<Finding> {
    let cause = application.view.failure.as_ref()?;
    let fatal = application.view.attempts.iter().find(|attempt| attempt.death.is_some() && !attempt.is_optional);
    Some(match (fatal, missing_libraries_named_in(cause).pop()) {
        (Some(attempt), _) => set_aside(cause.clone(), &attempt.file),
        (None, Some(known)) => Finding { cause: cause.clone(), ..known },
        (None, None) => Finding::new(cause, "Reinstall the application, or get its build for this system."),
    })
}

fn unused_folder(application: &Application) -> Option<Finding> {
    let used = application.plugin_folder.as_ref().filter(|_| application.is_in_unused_folder())?;
    let cause = format!(
        "{} does not use {} on this machine, but {}",
        application.name,
        application.path.display(),
        used.display()
    );
    Some(
        Finding::new(cause, "Look at the folder in use.")
            .with_command(own_command(["doctor".as_ref(), used.as_os_str()])),
    )
}

/// ggml's loader tests nothing, so it keeps a plugin that crashes or computes wrongly.
fn loaded_although_faulty(application: &Application, plugin: &PluginReport) -> Option<Finding> {
    application.view.backend_in(&plugin.path)?;
    let dropped = plugin.dropped_devices.first().map(|device| format!("on {}, {}", device.name, device.reason));
    // A test that timed out may only have been compiling shaders.
    let has_failed_a_test =
        plugin.verdict.is_fault() && plugin.verdict != Verdict::TimedOut && plugin.api_version.is_some();
    let fault = plugin.reason.clone().filter(|_| has_failed_a_test).or(dropped)?;
    let cause = format!("the application uses {}, which is faulty: {fault}", file_name(&plugin.path));
    let run = application.run_command(&[]).filter(|_| plugin.verdict == Verdict::Loaded);
    Some(match run {
        Some(run) => Finding::new(cause, "Start it on our loader, which drops the faulty device.").with_command(run),
        None => set_aside(cause, &plugin.path),
    })
}

fn no_cpu(application: &Application) -> Option<Finding> {
    let folder = application.plugin_folder.as_ref().filter(|_| application.cpu().is_none())?;
    let cause = format!(
        "the application has no CPU backend, which it needs even with a GPU: none loads from {}",
        folder.display()
    );
    let install = application.command(&["install", "cpu", "--into"]);
    Some(Finding::new(cause, "Reinstall the application, or install our CPU plugin.").with_command(install))
}

/// One of our plugins that was installed, and that the application no longer uses.
fn lapsed(application: &Application, ours: &OurPlugin) -> Option<Finding> {
    let plugin = &ours.plugin;
    let (cause, remedy, command) = match ours.state {
        State::InUse | State::Idle | State::Changed | State::NoApplication => return None,
        State::Deleted => ("has been deleted, as an upgrade of the application does", "Install it again.", "install"),
        State::InUnusedFolder => {
            ("is in a folder that the application does not use", "Install it where it is used.", "install")
        }
        State::Outscored => ("is outscored by another variant", "Measure both, and keep the faster.", "tune"),
        State::Unfit => ("does not load in this release of the application", "Remove it.", "uninstall"),
    };
    let command = match command {
        "tune" => application.command(&["tune"]),
        "uninstall" => {
            own_command([command.as_ref(), plugin.as_ref(), "--into".as_ref(), folder_of(&ours.file).as_os_str()])
        }
        _ => application.command(&[command, plugin, "--into"]),
    };
    Some(Finding::new(format!("the plugin {plugin} that ggml-host installed {cause}"), remedy).with_command(command))
}

/// Distributions build for the oldest CPU that they support, which costs an order of magnitude.
fn slow_cpu_build(application: &Application) -> Option<Finding> {
    let features = &application.cpu_backend()?.features;
    let has = |feature: &str| features.iter().any(|(name, _)| name == feature);
    if application.kind == Kind::Plugins
        || features.is_empty()
        || has("AVX2")
        || !machine::cpu_features().contains(&"avx2")
    {
        return None;
    }
    let best = ["AVX", "SSSE3", "SSE3"].into_iter().find(|feature| has(feature)).unwrap_or("SSE2");
    let cause =
        format!("its CPU backend was built for {best} and leaves this CPU's AVX2 unused, so it is many times slower");
    Some(match application.run_command(&super::advice::ON_OUR_CPU) {
        Some(run) => Finding::new(cause, super::advice::RUN_ON_OUR_CPU).with_command(run),
        None => Finding::new(cause, "Get a build for AVX2, or build it on this machine."),
    })
}

/// The remedy for a file that harms the application: a name that its loader passes over.
pub fn set_aside(cause: String, file: &Path) -> Finding {
    let command = format!("mv {} {}", quote(file), quote(file.with_added_extension("off")));
    Finding::new(cause, format!("Move {} aside, so that the application does not load it.", file_name(file)))
        .with_command(command)
}

pub fn add_to_library_path(folder: &Path) -> String {
    match cfg!(windows) {
        true => format!("$env:{LIBRARY_PATH} = {} + ';' + $env:{LIBRARY_PATH}", quote(folder)),
        false => format!("export {LIBRARY_PATH}={}\"${{{LIBRARY_PATH}:+:${LIBRARY_PATH}}}\"", quote(folder)),
    }
}
