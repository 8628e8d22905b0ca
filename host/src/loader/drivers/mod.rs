//! Why a GPU backend finds no device: the chain from a variable down through the kernel driver and the device nodes to
//! the user-space driver. A driver is only ever opened in a probe, since a faulty one can crash or hang.

mod api;
mod container;
mod cuda;
mod hardware;
mod libraries;
mod manifests;
pub(crate) mod question;
mod variables;
mod vulkan;

pub use api::Api;
#[cfg(feature = "cli")]
pub use hardware::unreachable_hardware;
pub use libraries::{is_known_library, missing_libraries_named_in, missing_library, missing_name};

use super::dependencies::Dependency;
use super::probe::DriverProbe;
use crate::os::gpus::{Gpu, Machine};
use question::{Answer, Question};
use serde::Serialize;

/// One cause of a GPU's not being used, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// A clause in lower case, which quotes the system's own error if there is one.
    pub cause: String,
    /// One or more whole sentences.
    pub remedy: String,
    /// A shell command that applies the remedy.
    pub command: Option<String>,
}

impl Finding {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into(), command: None }
    }

    pub fn with_command(self, command: impl Into<Option<String>>) -> Self {
        Self { command: command.into(), ..self }
    }

    /// The remedy and its command as one text.
    pub fn advice(&self) -> String {
        self.command.as_ref().map_or(self.remedy.clone(), |command| format!("{} Run `{command}`.", self.remedy))
    }
}

/// Removes each item that is equal to an earlier one.
pub fn without_repeats<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    items.into_iter().fold(Vec::new(), |mut distinct, item| {
        if !distinct.contains(&item) {
            distinct.push(item);
        }
        distinct
    })
}

/// One inquiry into why a backend lacks some GPUs.
pub struct Inquiry<'a> {
    pub machine: &'a Machine,
    pub api: Api,
    /// The GPUs that the backend could use and does not. Empty if the machine shows none of that kind.
    pub gpus: &'a [Gpu],
    /// What the plugin printed as it started.
    pub printed: &'a str,
    /// The libraries that the plugin links.
    pub dependencies: &'a [Dependency],
    pub probe: &'a DriverProbe,
}

/// What an API's user-space driver showed.
#[derive(Default)]
struct Observed {
    faults: Vec<Finding>,
    /// What the driver says if it works and still gives no device. A fault anywhere in the chain explains that better.
    symptom: Option<Finding>,
}

impl Observed {
    fn faults(faults: impl IntoIterator<Item = Finding>) -> Self {
        Self { faults: faults.into_iter().collect(), symptom: None }
    }
}

impl Inquiry<'_> {
    /// The broken links of the chain, or else what is known about the symptom. The list is never empty.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = variables::hiding_all(self.api);
        findings.extend(missing_libraries_named_in(self.printed));
        if cfg!(windows) {
            findings.extend(cuda::in_own_words(self));
            if findings.is_empty() {
                findings = variables::selecting(self.api);
            }
            findings.push(chain_needs_linux());
            return findings;
        }
        findings.extend(self.gpus.iter().flat_map(|gpu| hardware::unreachable_hardware(self.machine, self.api, gpu)));
        let Observed { faults, symptom } = self.user_space_driver();
        findings.extend(faults);
        if findings.is_empty() {
            findings.extend(variables::selecting(self.api).into_iter().chain(symptom));
        }
        if self.gpus.is_empty() {
            findings.push(hardware::no_such_gpu(self.machine, self.api));
        }
        if findings.is_empty() {
            findings.push(self.nothing_found());
        }
        without_repeats(findings)
    }

    fn user_space_driver(&self) -> Observed {
        match self.api {
            Api::Cuda => cuda::observe(self),
            Api::Vulkan | Api::WebGpu => vulkan::observe(self),
            Api::Sycl => Observed::faults(self.fails_to_load("libze_intel_gpu.so.1")),
            Api::OpenCl => Observed::faults(self.opencl_drivers()),
            Api::Hip | Api::Cann | Api::Musa => Observed::default(),
        }
    }

    /// The finding for a driver's library, unless it loads.
    fn fails_to_load(&self, library: &str) -> Option<Finding> {
        self.failure_to_load(library, &self.probe.ask(Question::Open(library.into()))?)
    }

    fn failure_to_load(&self, library: &str, answer: &Answer) -> Option<Finding> {
        match answer {
            Answer::NotLoaded(error) => {
                let cause = format!("{library} does not load: {error}");
                let known = missing_name(error).and_then(|name| missing_library(self.machine, name));
                Some(match (known, missing_name(error)) {
                    (Some(known), Some(name)) if name == library => known,
                    (Some(known), _) => Finding { cause, ..known },
                    (None, Some(name)) => {
                        Finding::new(cause, format!("Install the package that has {name}, or reinstall the driver."))
                    }
                    (None, None) => Finding::new(cause, "Reinstall the driver."),
                })
            }
            Answer::Died(how) => Some(Finding::new(
                format!("a process that starts {library} {how}"),
                "Update or reinstall the driver. The kernel's log, from dmesg, may say more.",
            )),
            _ => None,
        }
    }

    fn opencl_drivers(&self) -> Vec<Finding> {
        let files = self.machine.matching("/etc/OpenCL/vendors/*.icd");
        if files.is_empty() {
            let remedy = "Install the OpenCL driver of your GPU's vendor.";
            return vec![Finding::new("no OpenCL driver is installed in /etc/OpenCL/vendors", remedy)];
        }
        let libraries = files.iter().filter_map(|file| std::fs::read_to_string(file).ok());
        libraries.filter_map(|library| self.fails_to_load(library.trim())).collect()
    }

    fn nothing_found(&self) -> Finding {
        let api = self.api.name();
        let remedy = match self.api {
            Api::Hip => "Check that this release of ROCm supports the GPU: rocminfo lists those that it sees.".into(),
            _ => format!("Check that this build and its {api} runtime support the GPU."),
        };
        Finding::new(format!("{api} does not offer the GPU, although no fault shows in its driver or nodes"), remedy)
    }
}

fn chain_needs_linux() -> Finding {
    let cause = "the check of drivers and device nodes is not available on Windows";
    Finding::new(cause, "Update the GPU's driver from its vendor, and look at the GPU's status in Device Manager.")
}
