//! `ggml-host doctor`

use super::load_args::LoadArgs;
use super::output::{BAD, DIM, GOOD, Output, PLAIN, WARNING, heading, verdict_style};
use super::table::{Table, cell, styled};
use super::{Outcome, Status, gpus, list, model};
use crate::app::gpus::{GpuReport, Usage, survey};
use crate::os::file_name;
use crate::text::escape;
use crate::{CoreReport, PlaceReport, PluginReport, Report};

#[derive(clap::Args)]
pub struct Args {
    /// Also say how well each device suits this model
    #[arg(long, value_name = "FILE.gguf")]
    model: Option<std::path::PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    load: LoadArgs,
}

#[derive(serde::Serialize)]
struct Json<'a, Model> {
    #[serde(flatten)]
    report: &'a Report,
    gpus: &'a [GpuReport],
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<Model>,
}

pub fn run(args: &Args) -> Outcome {
    let mut output = Output::claim()?;
    let (host, unmet) = args.load.load_for_report()?;
    let report = host.report();
    let model = args.model.as_ref().map(|path| model::examine(path, &host, &report)).transpose()?;
    let devices = report.devices.iter().map(Into::into).collect();
    let application = report.core.as_ref().and_then(|core| core.path.parent());
    let gpus = survey(&Usage { devices, plugins: &report.plugins, application, ..Usage::default() });
    output.line(match (&model, args.json) {
        (model, true) => crate::loader::report::to_json(&Json { report: &report, gpus: &gpus, model: model.as_ref() }),
        (None, false) => describe(&report, &gpus),
        (Some(model), false) => format!("{}\n\n{}", describe(&report, &gpus), model::describe(model)),
    })?;
    match unmet {
        Some(unmet) => Err(unmet.into()),
        None if report.devices.is_empty() || model.is_some_and(|model| model.refusal.is_some()) => Ok(Status::Failed),
        None => Ok(Status::Success),
    }
}

fn describe(report: &Report, gpus: &[GpuReport]) -> String {
    let mut sections = Vec::new();
    let mut section = |title: &str, is_empty: bool, body: String| {
        sections.push(format!("{}\n{}", heading(title), if is_empty { "  none".into() } else { body }));
    };
    section("Core", report.core.is_none(), report.core.as_ref().map(core).unwrap_or_default());
    section("Places searched", report.places.is_empty(), places(&report.places).to_string());
    section("Plugins", report.plugins.is_empty(), plugins(&report.plugins));
    section("Devices", report.devices.is_empty(), list::table(&report.devices, 2).to_string());
    section("GPUs", gpus.is_empty(), gpus::describe(gpus));
    sections.extend(report.warnings.iter().map(|warning| format!("{WARNING}warning:{WARNING:#} {}", escape(warning))));
    sections.push(summary(report));
    sections.join("\n\n")
}

fn core(core: &CoreReport) -> String {
    let CoreReport { path, version, api_version, layout, chosen } = core;
    let (path, version) = (escape(path.display()), escape(version));
    format!("  ggml {version}, api_version {api_version}, layout {layout}\n  {path} {DIM}({chosen}){DIM:#}")
}

fn places(places: &[PlaceReport]) -> Table {
    let mut table = Table::indented(2);
    for place in places {
        let found = place.problem.clone().unwrap_or_else(|| counted(place.candidates, "candidate"));
        let style = if place.candidates == 0 { DIM } else { PLAIN };
        table.row([styled(found, style), styled(place.path.display(), style), styled(&place.source, DIM)]);
    }
    table
}

/// The plugins with their verdicts, grouped by folder.
fn plugins(plugins: &[PluginReport]) -> String {
    let mut folders: Vec<(_, Table)> = Vec::new();
    for plugin in plugins {
        let folder = plugin.path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let index = folders.iter().position(|(known, _)| *known == folder).unwrap_or_else(|| {
            folders.push((folder, Table::indented(4)));
            folders.len() - 1
        });
        let (table, is_fault) = (&mut folders[index].1, plugin.advice.is_some());
        let reason = plugin.reason.as_deref().unwrap_or_default();
        table.row([
            styled(plugin.verdict, verdict_style(plugin.verdict)),
            cell(file_name(&plugin.path)),
            cell(plugin.score.map(|score| format!("score {score}")).unwrap_or_default()),
            styled(if is_fault { "" } else { reason }, DIM),
        ]);
        if is_fault {
            table.row([cell(""), cell(format_args!("why: {reason}"))]);
        }
        if let Some(advice) = &plugin.advice {
            table.row([cell(""), styled(format_args!("fix: {advice}"), WARNING)]);
        }
    }
    let titled = folders.iter().map(|(folder, table)| {
        format!("  {}\n{table}", folder.map_or("in this command".into(), |folder| escape(folder.display())))
    });
    Vec::from_iter(titled).join("\n")
}

fn summary(report: &Report) -> String {
    let faults = report.plugins.iter().filter(|plugin| plugin.verdict.is_fault()).count();
    let dropped: usize = report.plugins.iter().map(|plugin| plugin.dropped_devices.len()).sum();
    let style = if faults + dropped > 0 || report.devices.is_empty() { BAD } else { GOOD };
    let (devices, faults) = (counted(report.devices.len(), "device"), counted(faults, "faulty plugin"));
    let hint = if report.plugins.is_empty() {
        " Give --path the folder that holds the libggml-* files, often bin or lib."
    } else {
        ""
    };
    let dropped = if dropped > 0 { format!(", {}", counted(dropped, "faulty device")) } else { String::new() };
    let idle = report.plugins.iter().filter(|plugin| plugin.has_no_device()).count();
    let idle = if idle > 0 { format!(", {} with no device", counted(idle, "plugin")) } else { String::new() };
    format!("{style}{devices}, {faults}{dropped}{idle}.{style:#}{hint}")
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
