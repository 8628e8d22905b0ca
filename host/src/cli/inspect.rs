//! `ggml-host inspect`

use super::load_args::ProbeArgs;
use super::output::{self, BAD, BOLD, DIM, Output, PLAIN, WARNING, heading, verdict_style};
use super::table::{Table, cell, styled};
use super::{Outcome, Status};
use crate::loader::dependencies::Dependency;
use crate::loader::examine::Survey;
use crate::loader::report::{SCHEMA_VERSION, to_json};
use crate::os::library::{Location, exports};
use crate::text::escape;
use crate::{CoreReport, Diagnostics, Host, LoadOptions, PluginReport, Verdict};
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::PathBuf;

const ENTRY_POINTS: [&str; 2] = ["ggml_backend_init", "ggml_backend_score"];

#[derive(clap::Args)]
pub struct Args {
    /// The plugin
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    probe: ProbeArgs,
}

#[derive(Serialize)]
struct Inspection {
    schema_version: u32,
    core: Option<CoreReport>,
    #[serde(flatten)]
    plugin: PluginReport,
    /// The exported symbols that start with `ggml_backend_`.
    exports: Vec<String>,
    dependencies: Vec<Needed>,
    #[serde(flatten)]
    survey: Survey,
    proved: Vec<String>,
    diagnostics: Option<Diagnosed>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Needed {
    name: String,
    needed_by: Option<String>,
    path: Option<String>,
    problem: Option<String>,
    /// The dynamic linker would not find this library, so our loader opens it before the plugin. ggml's loader does
    /// not.
    preloaded: bool,
}

#[derive(Serialize)]
struct Diagnosed {
    layout: String,
    last_error: Option<String>,
    kernels: BTreeMap<String, String>,
    counters: BTreeMap<String, u64>,
}

pub fn run(args: &Args) -> Outcome {
    let mut output = Output::claim()?;
    let LoadOptions { core, timeout, probe, on_core, .. } = args.probe.options()?;
    let options = LoadOptions { core, timeout, probe, on_core, ..LoadOptions::new() };
    let host = Host::load(&options.default_places(false).plugin(super::load_args::file_or_shipped(&args.file)?))?;
    let inspection = Inspection::of(&host)?;
    output.line(if args.json { to_json(&inspection) } else { inspection.describe() })?;
    let is_sound = inspection.plugin.verdict == Verdict::Loaded && inspection.plugin.dropped_devices.is_empty();
    Ok(if is_sound { Status::Success } else { Status::Failed })
}

impl From<&Dependency> for Needed {
    fn from(dependency: &Dependency) -> Self {
        let (path, problem) = match &dependency.location {
            Location::Core(path)
            | Location::Loaded(path)
            | Location::OnPath(path)
            | Location::Preloaded { path, .. } => (Some(path), None),
            Location::OtherCore(path) => (path.as_ref(), Some("not the core in use")),
            Location::OffPath(path) => (Some(path), Some("off the search path")),
            Location::CurrentFolder => (None, Some("only in the current folder")),
            Location::Faulty(path, fault) => (Some(path), Some(fault.reason.as_str())),
            Location::Missing => (None, Some("missing")),
        };
        Self {
            name: dependency.name.display().to_string(),
            needed_by: dependency.needed_by.clone(),
            path: path.map(|path| path.display().to_string()),
            problem: problem.map(Into::into),
            preloaded: matches!(dependency.location, Location::Preloaded { is_off_path: true, .. }),
        }
    }
}

impl From<Diagnostics> for Diagnosed {
    fn from(Diagnostics { layout, last_error, kernels, counters, .. }: Diagnostics) -> Self {
        Self { layout, last_error, kernels: kernels.into_iter().collect(), counters: counters.into_iter().collect() }
    }
}

impl Inspection {
    /// Describes the one plugin that `host` was asked to load.
    fn of(host: &Host) -> Result<Self, &'static str> {
        let mut report = host.report();
        let mut plugin = report.plugins.pop().ok_or("the file got no verdict")?;
        let details = std::mem::take(&mut plugin.details);
        let diagnostics =
            host.backends().first().map_or(Ok(None), |backend| backend.diagnostics()).unwrap_or_else(|error| {
                report.warnings.push(error.to_string());
                None
            });
        let mut exports = exports::list(&plugin.path);
        exports.retain(|name| name.starts_with("ggml_backend_"));
        exports.sort();
        Ok(Self {
            schema_version: SCHEMA_VERSION,
            core: report.core,
            plugin,
            exports,
            dependencies: details.dependencies.iter().map(Needed::from).collect(),
            survey: details.survey.unwrap_or_default(),
            proved: details.proved,
            diagnostics: diagnostics.map(Diagnosed::from),
            warnings: report.warnings,
        })
    }

    fn describe(&self) -> String {
        let printed = self.plugin.printed.iter().flat_map(|printed| printed.lines());
        let sections = [
            (escape(self.plugin.path.display()), self.overview()),
            ("Dependencies".into(), self.dependencies()),
            ("Devices".into(), self.devices()),
            ("Features".into(), pairs(self.survey.features.iter().cloned())),
            ("Extensions".into(), lines(&self.survey.extensions)),
            ("Optional slots".into(), self.slots()),
            ("Diagnostics".into(), self.diagnostics()),
            ("Printed".into(), lines(printed)),
            ("Warnings".into(), lines(&self.warnings)),
        ];
        let bodies = sections.map(|(title, table)| (title, table.to_string()));
        let shown = bodies.iter().filter(|(_, body)| !body.is_empty());
        Vec::from_iter(shown.map(|(title, body)| format!("{}\n{body}", heading(title)))).join("\n\n")
    }

    fn overview(&self) -> Table {
        let Self { plugin, survey, .. } = self;
        let mut table = Table::indented(2);
        table.row([cell("verdict"), styled(plugin.verdict, verdict_style(plugin.verdict))]);
        let (entry_points, others): (Vec<_>, Vec<_>) =
            self.exports.iter().map(String::as_str).partition(|name| ENTRY_POINTS.contains(name));
        let more = (!others.is_empty()).then(|| format!("{} other ggml_backend_* names", others.len()));
        let exports = Vec::from_iter(entry_points.into_iter().chain(more.as_deref())).join(", ");
        let kind = if survey.rust_sdk { " (Rust SDK: it adapts to the core)" } else { "" };
        let rows = [
            ("why", plugin.reason.clone(), PLAIN),
            ("fix", plugin.advice.clone(), WARNING),
            ("family", Some(plugin.family.clone()), PLAIN),
            ("variant", plugin.variant.clone(), PLAIN),
            ("backend", (!survey.backend.is_empty()).then(|| format!("{}{kind}", survey.backend)), PLAIN),
            ("score", plugin.score.map(|score| score.to_string()), PLAIN),
            ("api_version", plugin.api_version.map(|version| version.to_string()), PLAIN),
            ("core", self.core.as_ref().map(|core| format!("ggml {} at {}", core.version, core.path.display())), PLAIN),
            ("exports", Some(exports), PLAIN),
            ("proved", Some(self.proved.join(", ")), PLAIN),
        ];
        for (name, value, style) in rows {
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                table.row([cell(name), styled(value, style)]);
            }
        }
        table
    }

    fn dependencies(&self) -> Table {
        let mut table = Table::indented(2);
        for Needed { name, needed_by, path, problem, .. } in &self.dependencies {
            let place = Vec::from_iter(problem.iter().chain(path).map(String::as_str)).join(": ");
            let through = needed_by.as_ref().map(|library| format!("needed by {library}")).unwrap_or_default();
            table.row([cell(name), styled(place, if problem.is_some() { BAD } else { PLAIN }), styled(through, DIM)]);
        }
        table
    }

    fn devices(&self) -> Table {
        let mut table = Table::indented(2);
        for device in &self.survey.devices {
            let caps = device.caps.iter().filter(|(_, has)| **has).map(|(name, _)| name.as_str());
            table.row([
                styled(&device.name, BOLD),
                cell(&device.r#type),
                cell(device.description.trim()),
                cell(output::memory(device.memory_free, device.memory_total)),
                styled(Vec::from_iter(device.device_id.as_deref().into_iter().chain(caps)).join(", "), DIM),
            ]);
        }
        table
    }

    fn slots(&self) -> Table {
        let mut table = Table::indented(2);
        for vtable in &self.survey.optional_slots {
            let mut level = vtable.level.as_str();
            for (is_filled, word, style) in [(true, "has", PLAIN), (false, "lacks", DIM)] {
                let names = Vec::from_iter(vtable.slots.iter().filter(|slot| slot.1 == is_filled).map(|slot| &*slot.0));
                for (index, names) in names.chunks(4).enumerate() {
                    let word = if index == 0 { word } else { "" };
                    table.row([cell(std::mem::take(&mut level)), styled(word, style), styled(names.join(" "), style)]);
                }
            }
        }
        table
    }

    fn diagnostics(&self) -> Table {
        let Some(Diagnosed { layout, last_error, kernels, counters }) = &self.diagnostics else { return pairs([]) };
        let error = last_error.iter().map(|error| ("last error".into(), error.clone()));
        let counters = counters.iter().map(|(name, count)| (name.clone(), count.to_string()));
        pairs([("layout".into(), layout.clone())].into_iter().chain(error).chain(kernels.clone()).chain(counters))
    }
}

fn pairs(pairs: impl IntoIterator<Item = (String, String)>) -> Table {
    let mut table = Table::indented(2);
    pairs.into_iter().for_each(|(name, value)| table.row([cell(name), cell(value)]));
    table
}

fn lines(lines: impl IntoIterator<Item: std::fmt::Display>) -> Table {
    let mut table = Table::indented(2);
    lines.into_iter().for_each(|line| table.row([cell(line)]));
    table
}
