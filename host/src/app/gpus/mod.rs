//! "Why is my GPU not used?": the machine's GPUs, and for each that an application does not use, the causes.

mod matching;
mod plugins;

pub use crate::loader::drivers::Finding;

use super::application::own_command;
use crate::loader::drivers::{Api, unreachable_hardware, without_repeats};
use crate::loader::probe::{DriverProbe, helper};
use crate::os::gpus::{Gpu, Machine, Vendor};
use crate::{DeviceReport, DeviceType, LoadOptions, PluginReport};
use serde::Serialize;
use std::path::{Path, PathBuf};

/// What an application, or our own loader, got.
#[derive(Default)]
pub struct Usage<'a> {
    pub devices: Vec<UsedDevice>,
    /// Our verdicts on its plugin files.
    pub plugins: &'a [PluginReport],
    /// The application's plugin files, if our loader cannot use its ggml and so has no verdict on them.
    pub unjudged_plugins: Vec<UnjudgedPlugin>,
    /// The families of the backends that it links or has built in, such as `cuda`.
    pub linked_families: Vec<String>,
    /// The application as `install` takes it. `None` if `install` cannot serve it.
    pub application: Option<&'a Path>,
}

pub struct UsedDevice {
    pub name: String,
    pub description: String,
    pub id: Option<String>,
    pub is_gpu: bool,
}

/// A plugin as its own core saw it.
pub struct UnjudgedPlugin {
    pub path: PathBuf,
    pub linker_error: Option<String>,
    pub printed: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct GpuReport {
    pub name: String,
    pub vendor: Option<String>,
    pub pci_address: Option<String>,
    pub kernel_driver: Option<String>,
    /// The application's names for it. Empty if it is not used.
    pub used_as: Vec<String>,
    /// Why it is not used, with the first broken link first. An unused GPU has at least one.
    pub findings: Vec<Finding>,
}

impl From<&DeviceReport> for UsedDevice {
    fn from(device: &DeviceReport) -> Self {
        Self {
            name: device.label.clone(),
            description: device.description.clone(),
            id: device.device_id.clone(),
            is_gpu: matches!(device.device_type, DeviceType::Gpu | DeviceType::IntegratedGpu),
        }
    }
}

/// Lists the machine's GPUs, and explains each one that is not used.
pub fn survey(usage: &Usage) -> Vec<GpuReport> {
    let machine = Machine::this();
    let gpus = machine.gpus();
    let used_as = matching::names_of_each(&gpus, &usage.devices);
    let probe = DriverProbe::new(helper::candidates().next(), LoadOptions::DEFAULT_TIMEOUT);
    let uses_another = used_as.iter().any(|names| !names.is_empty());
    let survey = Survey { machine, usage, probe, uses_another };
    let report = |(gpu, used_as): (Gpu, Vec<String>)| GpuReport {
        findings: if used_as.is_empty() { survey.why_unused(&gpu) } else { Vec::new() },
        vendor: gpu.vendor.map(|vendor| vendor.name().into()),
        name: gpu.name,
        pci_address: gpu.pci_address,
        kernel_driver: gpu.kernel_driver,
        used_as,
    };
    gpus.into_iter().zip(used_as).map(report).collect()
}

struct Survey<'a> {
    machine: Machine,
    usage: &'a Usage<'a>,
    probe: DriverProbe,
    /// Whether the application uses any of the machine's GPUs.
    uses_another: bool,
}

impl Survey<'_> {
    fn why_unused(&self, gpu: &Gpu) -> Vec<Finding> {
        let apis = Vec::from_iter(Api::ALL.into_iter().filter(|api| api.serves(gpu)));
        let mut findings = Vec::from_iter(apis.iter().flat_map(|&api| self.why_not_through(api, gpu)));
        if findings.is_empty() {
            findings.push(self.no_backend(gpu, &apis));
            if !self.uses_another {
                findings.extend(unreachable_hardware(&self.machine, our_api_for(gpu), gpu));
            }
        }
        without_repeats(findings)
    }

    fn no_backend(&self, gpu: &Gpu, apis: &[Api]) -> Finding {
        let upstream = apis.iter().filter(|api| !matches!(api, Api::WebGpu | Api::OpenCl));
        let names = Vec::from_iter(upstream.map(|api| api.name())).join(" or ");
        let cause = format!("there is no plugin or linked backend for this GPU, which needs {names}");
        let other_build = format!("a build of the application with {names}");
        let ours = our_api_for(gpu);
        match self.usage.application {
            _ if self.uses_another => {
                Finding::new(cause, format!("Another GPU is in use. To use this one too, get {other_build}."))
            }
            Some(application) => {
                Finding::new(cause, format!("Get {other_build}, or install our {} plugin.", ours.name())).with_command(
                    own_command([
                        "install".as_ref(),
                        ours.family().as_ref(),
                        "--into".as_ref(),
                        application.as_os_str(),
                    ]),
                )
            }
            None => Finding::new(cause, format!("Get {other_build}.")),
        }
    }
}

/// The API of our own plugin for this GPU.
fn our_api_for(gpu: &Gpu) -> Api {
    if gpu.vendor == Some(Vendor::Huawei) { Api::Cann } else { Api::WebGpu }
}
