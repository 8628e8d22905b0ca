//! The diagnosis as text. It starts with the answer, and ends with what to do.

use super::plugins;
use crate::app::application::build::Flavour;
use crate::app::application::{Application, Kind, SeenDevice};
use crate::app::diagnosis::machine::HostReport;
use crate::app::diagnosis::{Diagnosis, Step};
use crate::app::model::ModelReport;
use crate::cli::output::{self, BAD, BOLD, DIM, GOOD, PLAIN, WARNING, heading};
use crate::cli::table::{Table, cell, styled};
use crate::cli::{gpus, list, model};
use crate::os::file_name;
use crate::text::escape;
use crate::{CoreReport, PlaceReport};

pub fn describe(diagnosis: &Diagnosis, model: Option<&ModelReport>, is_verbose: bool) -> String {
    let Diagnosis { report, application, is_about_our_loader, .. } = diagnosis;
    let mut parts = vec![answer(diagnosis, model)];
    let mut section = |title: &str, body: String| {
        parts.extend((!body.is_empty()).then(|| format!("{}\n{body}", heading(title))));
    };
    if let Some(application) = application {
        section("Application", facts(application, diagnosis, is_verbose).to_string());
        section("Its devices", devices(&application.view.devices));
    }
    section("GPUs", gpus::describe(&diagnosis.gpus));
    if *is_about_our_loader {
        let title = if application.is_some() { "Devices of our loader" } else { "Devices" };
        section(
            title,
            if report.devices.is_empty() { "  none".into() } else { list::table(&report.devices, 2).to_string() },
        );
        section("Core", report.core.as_ref().map(core).unwrap_or_default());
        section("Places searched", places(&report.places, is_verbose || report.devices.is_empty()).to_string());
    }
    section("Plugins", plugins::describe(diagnosis, is_verbose));
    parts.extend(model.map(model::describe));
    parts.extend(report.warnings.iter().map(|warning| format!("{WARNING}warning:{WARNING:#} {}", escape(warning))));
    parts.push(format!("{}\n{}", heading("This machine"), machine()));
    parts.push(format!("{}\n{}", heading("What to do"), steps(&diagnosis.steps())));
    parts.join("\n\n")
}

/// What the application computes on, and then one line for each thing that is wrong.
fn answer(diagnosis: &Diagnosis, model: Option<&ModelReport>) -> String {
    let headline = diagnosis.application.as_ref().map(|application| {
        let style = if application.view.devices.is_empty() { BAD } else { BOLD };
        format!("{style}{}{style:#}", escape(headline(application)))
    });
    let unused = diagnosis
        .gpus
        .iter()
        .filter_map(|gpu| Some(format!("{} is not used: {}", gpu.name, gpu.findings.first()?.cause)));
    let causes = diagnosis.findings.iter().map(|finding| finding.cause.clone()).chain(unused);
    let problems = model.and_then(|model| model.refusal.clone()).into_iter().chain(causes);
    let problems = problems.map(|problem| format!("{WARNING}problem:{WARNING:#} {}", escape(problem)));
    Vec::from_iter(headline.into_iter().chain([summary(diagnosis)]).chain(problems)).join("\n")
}

fn headline(application: &Application) -> String {
    let Application { name, view, build, .. } = application;
    let named = |device: &SeenDevice| match device.description.trim() {
        "" => device.name.clone(),
        description => format!("{} ({description})", device.name),
    };
    let gpus = Vec::from_iter(view.devices.iter().filter(|device| device.is_gpu()).map(named));
    let compiled_in = build.embedded.iter().flat_map(|embedded| embedded.gpu_families.clone());
    match (Vec::from_iter(compiled_in).join(" and "), application.cpu()) {
        _ if !gpus.is_empty() => format!("{name} computes on {}.", gpus.join(" and ")),
        (families, _) if view.is_inferred && !families.is_empty() => {
            format!(
                "{name} has the CPU and {families} built in. Its ggml cannot be asked, so only its own log shows its GPUs."
            )
        }
        (_, Some(cpu)) => format!("{name} computes on {}, and on no GPU.", named(cpu)),
        (_, None) => format!("{name} has no device to compute on."),
    }
}

fn summary(diagnosis: &Diagnosis) -> String {
    let Diagnosis { report, application, is_about_our_loader, gpus, .. } = diagnosis;
    let faults = report.plugins.iter().filter(|plugin| plugin.verdict.is_fault()).count();
    let dropped: usize = report.plugins.iter().map(|plugin| plugin.dropped_devices.len()).sum();
    let idle = report.plugins.iter().filter(|plugin| plugin.has_no_device()).count();
    let (whose, devices) = match application {
        Some(application) if !is_about_our_loader => ("", application.view.devices.len()),
        Some(_) => ("Our loader: ", report.devices.len()),
        None => ("", report.devices.len()),
    };
    let mut counts = vec![counted(devices, "device"), counted(faults, "faulty plugin")];
    counts.extend((dropped > 0).then(|| counted(dropped, "faulty device")));
    counts.extend((idle > 0).then(|| format!("{} with no device", counted(idle, "plugin"))));
    let style = if faults + dropped > 0 || devices == 0 { BAD } else { GOOD };
    let sees_gpu = application.iter().any(|it| it.view.is_inferred || it.view.devices.iter().any(SeenDevice::is_gpu));
    let hint = match application {
        None if report.plugins.is_empty() => {
            " Give --path the folder that holds the libggml-* files, often bin or lib."
        }
        Some(_) if gpus.is_empty() && !sees_gpu => " This machine shows no GPU.",
        _ => "",
    };
    format!("{whose}{style}{}.{style:#}{hint}", counts.join(", "))
}

fn facts(application: &Application, diagnosis: &Diagnosis, is_verbose: bool) -> Table {
    let Application { build, view, .. } = application;
    let mut table = Table::indented(2);
    let mut row = |title: &str, value: String| table.row([styled(title, DIM), cell(value)]);
    build.program.iter().for_each(|program| row("program", program.display().to_string()));
    let release = application.release.as_deref().unwrap_or("of an unknown release");
    row("ggml", format!("{release}, in {}", build.ggml_file().display()));
    row("kind", format!("{}: {}", application.kind, meaning(application)));
    application.plugin_folder.iter().for_each(|folder| row("plugins", folder.display().to_string()));
    match application.unused_folders.as_slice() {
        [] => {}
        folders if is_verbose => folders.iter().for_each(|folder| row("unused", folder.display().to_string())),
        folders => row("unused", format!("{} of other builds", counted(folders.len(), "folder"))),
    }
    for backend in view.backends.iter().filter(|backend| !backend.features.is_empty()) {
        let named =
            |(name, value): &(String, String)| if value == "1" { name.clone() } else { format!("{name}={value}") };
        row(&format!("{} features", backend.name), Vec::from_iter(backend.features.iter().map(named)).join(" "));
    }
    diagnosis.ours.iter().for_each(|ours| row("ours", format!("{} ({})", ours.plugin, ours.state)));
    view.choices.iter().for_each(|choice| row("note", choice.cause.clone()));
    let may_choose =
        build.flavour == Flavour::NodeLlamaCpp || build.flavour == Flavour::Python && application.kind == Kind::Plugins;
    if may_choose && build.arguments.is_empty() && cfg!(target_os = "linux") {
        row("note", "a script can choose other plugins; `ggml-host doctor -- COMMAND` shows what yours loads".into());
    }
    if build.is_wrapped {
        let advice = if cfg!(windows) { "" } else { "; `ggml-host doctor -- COMMAND` shows what it really loads" };
        row("note", format!("its launcher script was only read, so variables that it works out are missed{advice}"));
    }
    table
}

fn meaning(application: &Application) -> &'static str {
    match application.kind {
        Kind::Plugins => "it loads its backends as plugins, so `install` can add ours",
        Kind::Linked => "it was built without GGML_BACKEND_DL and links its backends, so ours join only through `run`",
        Kind::Static if application.limitation.is_none() => {
            "ggml is compiled in and exported, so ours join only through `run`"
        }
        Kind::Static => "ggml is compiled in and hidden, so our plugins cannot join",
        Kind::Unsupported => "its ggml is too old or patched, so our plugins cannot join",
    }
}

fn devices(devices: &[SeenDevice]) -> String {
    if devices.is_empty() {
        return "  none".into();
    }
    let mut table = Table::indented(2);
    table.header(&["Device", "Type", "Description", "Memory", "From"]);
    for device in devices {
        table.row([
            styled(&device.name, BOLD),
            cell(&device.device_type),
            cell(device.description.trim()),
            cell(output::memory(device.memory_free, device.memory_total)),
            cell(device.plugin.as_deref().map_or("-".into(), file_name)),
        ]);
    }
    table.to_string()
}

fn core(core: &CoreReport) -> String {
    let CoreReport { path, version, api_version, layout, chosen } = core;
    let (path, version) = (escape(path.display()), escape(version));
    format!("  ggml {version}, api_version {api_version}, layout {layout}\n  {path} {DIM}({chosen}){DIM:#}")
}

fn places(places: &[PlaceReport], shows_empty_ones: bool) -> Table {
    let mut table = Table::indented(2);
    for place in places.iter().filter(|place| shows_empty_ones || place.candidates > 0) {
        let found = place.problem.clone().unwrap_or_else(|| counted(place.candidates, "candidate"));
        let style = if place.candidates == 0 { DIM } else { PLAIN };
        table.row([styled(found, style), styled(place.path.display(), style), styled(&place.source, DIM)]);
    }
    table
}

fn machine() -> String {
    let HostReport { version, os, cpu, cpu_features } = HostReport::new();
    format!("  ggml-host {version} on {}\n  {}: {}", escape(os), escape(cpu), cpu_features.join(" "))
}

fn steps(steps: &[Step]) -> String {
    let describe = |Step { text, command }: &Step| {
        let command = command.as_ref().map(|command| format!("\n    {BOLD}{}{BOLD:#}", escape(command)));
        format!("  {}{}", escape(text), command.unwrap_or_default())
    };
    if steps.is_empty() {
        "  Nothing needs fixing.".into()
    } else {
        Vec::from_iter(steps.iter().map(describe)).join("\n")
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
