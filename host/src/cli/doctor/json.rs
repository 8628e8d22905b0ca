//! The diagnosis as JSON: the loader's report, with further fields.

use crate::Report;
use crate::app::application::view::SeenBackend;
use crate::app::application::{Application, Kind, SeenDevice};
use crate::app::diagnosis::Diagnosis;
use crate::app::diagnosis::machine::HostReport;
use crate::app::diagnosis::ours::OurPlugin;
use crate::app::gpus::{Finding, GpuReport};
use crate::app::model::ModelReport;
use crate::loader::report::to_json;
use serde::Serialize;
use std::borrow::Cow;
use std::path::{Path, PathBuf};

#[derive(Serialize)]
struct Whole<'a> {
    #[serde(flatten)]
    report: Report,
    host: HostReport,
    application: Option<ApplicationReport<'a>>,
    gpus: &'a [GpuReport],
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<&'a ModelReport>,
}

#[derive(Serialize)]
struct ApplicationReport<'a> {
    path: Cow<'a, str>,
    name: &'a str,
    kind: Kind,
    release: Option<&'a str>,
    program: Option<Cow<'a, str>>,
    core: Option<Cow<'a, str>>,
    registry: Option<Cow<'a, str>>,
    plugin_folder: Option<Cow<'a, str>>,
    unused_folders: Vec<Cow<'a, str>>,
    limitation: Option<&'a str>,
    devices: &'a [SeenDevice],
    devices_inferred: bool,
    backends: &'a [SeenBackend],
    ours: &'a [OurPlugin],
    findings: &'a [Finding],
    recommendations: Vec<String>,
}

pub fn describe(diagnosis: &Diagnosis, model: Option<&ModelReport>) -> String {
    let mut report = diagnosis.report.clone();
    let choices = diagnosis.application.iter().flat_map(|application| &application.view.choices);
    report.warnings.extend(diagnosis.findings.iter().chain(choices).map(|it| format!("{}. {}", it.cause, it.advice())));
    let application = diagnosis.application.as_ref().map(|application| application_report(application, diagnosis));
    to_json(&Whole { report, host: HostReport::new(), application, gpus: &diagnosis.gpus, model })
}

fn application_report<'a>(application: &'a Application, diagnosis: &'a Diagnosis) -> ApplicationReport<'a> {
    let text = |path: &'a Option<PathBuf>| path.as_deref().map(Path::to_string_lossy);
    ApplicationReport {
        path: application.path.to_string_lossy(),
        name: &application.name,
        kind: application.kind,
        release: application.release.as_deref(),
        program: text(&application.build.program),
        core: text(&application.core),
        registry: text(&application.registry),
        plugin_folder: text(&application.plugin_folder),
        unused_folders: application.unused_folders.iter().map(|folder| folder.to_string_lossy()).collect(),
        limitation: application.limitation.as_deref(),
        devices: &application.view.devices,
        devices_inferred: application.view.is_inferred,
        backends: &application.view.backends,
        ours: &diagnosis.ours,
        findings: &diagnosis.findings,
        recommendations: diagnosis.steps().iter().map(ToString::to_string).collect(),
    }
}
