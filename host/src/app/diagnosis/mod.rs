//! What `doctor` concludes: an application's view beside our loader's verdicts, the differences, and what to do.

mod advice;
mod differences;
mod lost;
pub mod machine;
pub mod ours;
mod verdicts;

pub use advice::Step;
pub use lost::is_lost;

use super::application::files::plugins_in;
use super::application::{Application, Kind};
use super::gpus::{self, Finding, GpuReport, UnjudgedPlugin, Usage, UsedDevice};
use crate::loader::file_name::PluginName;
use crate::os::file_name;
use crate::{Host, LoadOptions, Report};
use ours::OurPlugin;
use std::time::Duration;

/// How long a plugin's test may take, beyond the time that the application needs to start its plugins.
const QUICK_TEST: Duration = Duration::from_millis(1500);

pub struct Diagnosis {
    pub report: Report,
    pub application: Option<Application>,
    /// The report is about our loader with the user's options, and the application is shown beside it.
    pub is_about_our_loader: bool,
    /// Where the application gets less than it could, and why.
    pub findings: Vec<Finding>,
    pub ours: Vec<OurPlugin>,
    pub gpus: Vec<GpuReport>,
}

impl Diagnosis {
    /// Judges an application's plugins in its own core. Also returns the host that this loads.
    ///
    /// A GPU's first graph may compile shaders for a long time. Unless `is_thorough`, we do not wait for that.
    pub fn of_application(application: Application, options: &LoadOptions, is_thorough: bool) -> (Self, Host) {
        let host = Host::new();
        let LoadOptions { timeout: full_timeout, probe, on_core, .. } = options.clone();
        let timeout = if is_thorough { full_timeout } else { full_timeout.min(QUICK_TEST + application.view.duration) };
        let options = LoadOptions { timeout, probe, on_core, ..LoadOptions::new() };
        let can_load = matches!(application.kind, Kind::Plugins | Kind::Linked);
        let files = verdicts::files_to_probe(&application);
        let failure = can_load.then(|| application.load_into(&host, options, files).err()).flatten();
        let mut report = host.report();
        report.warnings.extend(failure.map(|error| format!("our loader could not test its plugins: {error}")));
        if timeout < full_timeout {
            verdicts::clear_unfinished_tests(&mut report, &application);
        }
        verdicts::adopt_view(&mut report.plugins, &application);
        (Self::new(report, Some(application), false), host)
    }

    /// Explains a load of our own. `application` is the one whose folder was searched, if there is one.
    pub fn of_load(report: Report, application: Option<Application>) -> Self {
        Self::new(report, application, true)
    }

    fn new(mut report: Report, application: Option<Application>, is_about_our_loader: bool) -> Self {
        let ours = application.as_ref().map(ours::of).unwrap_or_default();
        let findings = application.as_ref().map(|it| differences::find(it, &report.plugins, &ours)).unwrap_or_default();
        let gpus = survey_gpus(&report, application.as_ref());
        if let Some(application) = application.as_ref().filter(|_| !is_about_our_loader) {
            report.plugins.extend(verdicts::in_own_core(application, &report.plugins));
        }
        Self { report, application, is_about_our_loader, findings, ours, gpus }
    }

    /// What the user can do, with the repairs before the ways to gain speed.
    pub fn steps(&self) -> Vec<Step> {
        advice::steps(self)
    }

    /// The report with only the devices that its subject has.
    pub fn without_lost_devices(&self) -> Report {
        let mut report = self.report.clone();
        if let Some(Application { view, .. }) = self.application.as_ref().filter(|_| !self.is_about_our_loader) {
            report.devices.retain(|device| view.devices.iter().any(|seen| seen.name == device.name));
        }
        report
    }

    /// Whether the subject of the report has a device to compute on.
    pub fn has_device(&self) -> bool {
        match self.application.as_ref().filter(|_| !self.is_about_our_loader) {
            Some(application) => {
                !application.view.devices.is_empty() && differences::missing_library(application).is_none()
            }
            None => !self.report.devices.is_empty(),
        }
    }
}

fn survey_gpus(report: &Report, application: Option<&Application>) -> Vec<GpuReport> {
    let Some(application) = application else {
        let devices = report.devices.iter().map(UsedDevice::from).collect();
        let application =
            report.core.as_ref().and_then(|core| core.path.parent()).filter(|it| !plugins_in(it).is_empty());
        return gpus::survey(&Usage { devices, plugins: &report.plugins, application, ..Usage::default() });
    };
    let Application { view, build, .. } = application;
    let compiled_in =
        build.embedded.iter().flat_map(|embedded| &embedded.gpu_families).map(|family| family.to_string());
    // A hidden ggml with a GPU backend may well use the GPU, and we cannot tell.
    if view.is_inferred && compiled_in.clone().next().is_some() {
        return Vec::new();
    }
    let linked = build.linkage.libraries.iter().filter_map(|(_, file)| PluginName::parse(&file_name(file)));
    let devices = view.devices.iter().map(|device| UsedDevice {
        name: device.name.clone(),
        description: device.description.clone(),
        id: device.device_id.clone(),
        is_gpu: device.is_gpu(),
    });
    let unjudged = verdicts::unjudged(application, &report.plugins).map(|attempt| UnjudgedPlugin {
        path: attempt.file.clone(),
        linker_error: attempt.linker_error.clone(),
        printed: attempt.printed.clone(),
    });
    let mut gpus = gpus::survey(&Usage {
        devices: devices.collect(),
        plugins: &report.plugins,
        unjudged_plugins: unjudged.collect(),
        linked_families: linked.map(|name| name.family).chain(compiled_in).collect(),
        application: (application.kind == Kind::Plugins).then_some(&application.path),
    });
    // What the application has chosen not to try comes before anything that we could find further down the chain.
    for gpu in gpus.iter_mut().filter(|gpu| gpu.used_as.is_empty()) {
        gpu.findings.splice(..0, view.choices.iter().cloned());
    }
    gpus
}
