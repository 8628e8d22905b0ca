//! The end of the report: what to do, as commands.

use super::Diagnosis;
use crate::app::application::{Application, Kind, own_command};
use crate::app::gpus::Finding;
use crate::app::install::missing::Missing;
use crate::app::install::shipped;
use crate::os::file_name;
use crate::os::library::Library;
use crate::{PluginReport, Report};
use ggml_plugin_sdk::entry_points;
use std::fmt;

/// The options of `run` that make an application compute on our CPU plugin.
pub const ON_OUR_CPU: [&str; 4] = ["--plugin", "cpu", "--prefer", "cpu-rs"];
pub const RUN_ON_OUR_CPU: &str = "Run it on our CPU plugin, which changes no file. Add your usual arguments.";

#[derive(PartialEq)]
pub struct Step {
    /// Whole sentences.
    pub text: String,
    pub command: Option<String>,
}

impl Step {
    fn new(text: impl Into<String>, command: impl Into<Option<String>>) -> Self {
        Self { text: text.into(), command: command.into() }
    }
}

impl From<&Finding> for Step {
    fn from(finding: &Finding) -> Self {
        Self::new(&finding.remedy, finding.command.clone())
    }
}

impl fmt::Display for Step {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)?;
        self.command.iter().try_for_each(|command| write!(formatter, "\n{command}"))
    }
}

pub fn steps(diagnosis: &Diagnosis) -> Vec<Step> {
    let Diagnosis { report, application, findings, gpus, .. } = diagnosis;
    let of_gpus = gpus.iter().flat_map(|gpu| &gpu.findings);
    let mut all = Vec::from_iter(findings.iter().chain(of_gpus).map(Step::from));
    let is_covered = |plugin: &&PluginReport| findings.iter().any(|it| it.cause.contains(&file_name(&plugin.path)));
    all.extend(report.plugins.iter().filter(|plugin| !is_covered(plugin)).flat_map(for_plugin));
    let can_be_isolated = report.plugins.iter().filter(|plugin| plugin.details.can_be_isolated);
    // A release has a dozen CPU variants, and the application has its own.
    let can_be_isolated = can_be_isolated.filter(|plugin| plugin.details.is_named || !plugin.name().is_cpu());
    all.extend(can_be_isolated.filter_map(|plugin| for_other_release(plugin, application.as_ref()?)));
    match application {
        Some(application) => all.extend(for_speed(application, report)),
        None if report.plugins.iter().all(|plugin| plugin.origin == crate::Origin::BuiltIn) => {
            let text = "To diagnose an application, give doctor its program or folder. This lists the ones here.";
            all.push(Step::new(text, own_command(["apps"])));
        }
        None => {}
    }
    let mut steps: Vec<Step> = Vec::new();
    for step in all {
        if !steps.iter().any(|known| *known == step || known.command.is_some() && known.command == step.command) {
            steps.push(step);
        }
    }
    steps
}

fn for_plugin(plugin: &PluginReport) -> Vec<Step> {
    let name = file_name(&plugin.path);
    match (&plugin.advice, plugin.details.findings.as_slice()) {
        // A machine without a GPU needs no repair because a GPU plugin is idle. An unused GPU has its own findings.
        _ if !plugin.verdict.is_fault() => Vec::new(),
        (Some(advice), []) => {
            let inspect = plugin.path.is_file().then(|| own_command(["inspect".as_ref(), plugin.path.as_os_str()]));
            vec![Step::new(format!("{name}: {advice}"), inspect)]
        }
        (_, findings) => findings.iter().map(Step::from).collect(),
    }
}

fn for_other_release(plugin: &PluginReport, application: &Application) -> Option<Step> {
    let (file, glob) = (plugin.path.to_str()?, plugin.name().to_string());
    let command = match application.kind {
        Kind::Plugins => application.command(&["install", file, "--isolate", &glob, "--into"]),
        _ => application.run_command(&["--plugin", file, "--isolate", &glob])?,
    };
    let text = format!("Run {} in a child process, with the core of its own release.", file_name(&plugin.path));
    Some(Step::new(text, command))
}

/// The ways to get our CPU plugin into an application that works and does not have it.
fn for_speed(application: &Application, report: &Report) -> Vec<Step> {
    if let Some(limitation) = &application.limitation {
        return vec![Step::new(limitation, None)];
    }
    let Some(file) = application.cpu().and_then(|cpu| cpu.plugin.as_ref()) else { return Vec::new() };
    // Without a core in this process our backend has no score, but the static build may still take it.
    let our_score = report.core.as_ref().map(|_| our_score());
    if our_score == Some(0) || Library::read(file).is_ok_and(|library| library.is_sdk_plugin()) {
        return Vec::new();
    }
    let mut steps = Vec::new();
    if shipped::plugin("cpu".as_ref()).is_err() {
        let Missing { remedy, command } = Missing::plugin("cpu");
        steps.push(Step::new(format!("Our CPU plugin is not installed with this command. {remedy}."), command));
    }
    let stock_score = report.plugins.iter().find(|plugin| plugin.path == *file).and_then(|plugin| plugin.score);
    // A command may have made the application choose another folder than `install` would.
    let can_install = application.kind == Kind::Plugins && application.build.arguments.is_empty();
    if application.kind != Kind::Static {
        let text = match application.kind {
            Kind::Plugins => "Measure our plugins against its own, and install those that are faster.",
            _ => "Measure what our CPU plugin gains on this machine.",
        };
        steps.push(Step::new(text, application.command(&["tune"])));
    }
    if can_install && our_score > stock_score.or(Some(0)) {
        let install = application.command(&["install", "cpu", "--into"]);
        steps.push(Step::new("Or install our CPU plugin without measuring. `uninstall` removes it again.", install));
    } else {
        steps.extend(application.run_command(&ON_OUR_CPU).map(|run| Step::new(RUN_ON_OUR_CPU, run)));
    }
    steps
}

fn our_score() -> i32 {
    // SAFETY: this is our own backend's score function, which has no preconditions.
    entry_points::<ggml_backend_cpu::CpuBackend>().score().map_or(0, |score| unsafe { score() })
}
