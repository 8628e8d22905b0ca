//! NVIDIA's user-space driver, `libcuda.so.1`: missing, a stub, too old, or out of step with the kernel module.

use super::hardware::install_nvidia_driver;
use super::question::{Answer, CudaDriver, Question};
use super::{Api, Finding, Inquiry, Observed};
use crate::os::library::Location;
use std::ffi::OsString;

const LIBRARY: &str = "libcuda.so.1";

// The values of `CUresult`.
const SUCCESS: i32 = 0;
const STUB_LIBRARY: i32 = 34;
const NO_DEVICE: i32 = 100;
const SYSTEM_NOT_READY: i32 = 802;
const SYSTEM_DRIVER_MISMATCH: i32 = 803;
const COMPAT_NOT_SUPPORTED: i32 = 804;

// The CUDA runtime's messages, which ggml prints.
const STUB_MESSAGE: &str = "stub library";
const TOO_OLD_MESSAGE: &str = "driver version is insufficient";

pub fn observe(inquiry: &Inquiry) -> Observed {
    match inquiry.probe.ask(Question::Cuda(library_of(inquiry))) {
        Some(Answer::Cuda(driver)) => judge(inquiry, &driver),
        Some(answer) => {
            Observed::faults(in_own_words(inquiry).into_iter().chain(inquiry.failure_to_load(LIBRARY, &answer)))
        }
        None => Observed::faults(in_own_words(inquiry)),
    }
}

/// What the plugin's own message means, for when the driver cannot be asked.
pub fn in_own_words(inquiry: &Inquiry) -> Option<Finding> {
    match inquiry.printed {
        _ if inquiry.api != Api::Cuda => None,
        printed if printed.contains(STUB_MESSAGE) => Some(stub(inquiry, "the libcuda that it loaded")),
        printed if printed.contains(TOO_OLD_MESSAGE) => {
            Some(update(inquiry, "NVIDIA's driver is missing, or too old for this build's CUDA runtime".into()))
        }
        _ => None,
    }
}

/// The file that the plugin links, which its own search path may have chosen.
fn library_of(inquiry: &Inquiry) -> OsString {
    match inquiry.dependencies.iter().find(|dependency| dependency.name == LIBRARY).map(|linked| &linked.location) {
        Some(Location::Loaded(path) | Location::OnPath(path) | Location::Preloaded { path, .. }) => path.into(),
        _ => LIBRARY.into(),
    }
}

fn judge(inquiry: &Inquiry, driver: &CudaDriver) -> Observed {
    let CudaDriver { path, version, status, status_name } = driver;
    let failed = format!("cuInit of {path} fails with error {status}{status_name}");
    let module = inquiry.machine.nvidia_module_version().map(|version| format!(", which is {version}"));
    let finding = match *status {
        STUB_LIBRARY => stub(inquiry, path),
        SYSTEM_DRIVER_MISMATCH | COMPAT_NOT_SUPPORTED => Finding::new(
            format!("NVIDIA's library does not match the kernel module{}: {failed}", module.unwrap_or_default()),
            "After an update of the driver, restart the machine. If the library is in a `compat` folder, take that \
             folder off the library path.",
        ),
        _ if is_too_old(inquiry, *version) => {
            let needed = runtime_major(inquiry).map(|major| format!(" {major}")).unwrap_or_default();
            let supported = format!("{}.{}", version / 1000, version % 1000 / 10);
            let cause = format!(
                "NVIDIA's driver is too old for this build's CUDA{needed} runtime: it supports CUDA {supported}"
            );
            update(inquiry, cause)
        }
        SUCCESS => return Observed::faults(in_own_words(inquiry)),
        NO_DEVICE => {
            let symptom = Finding::new(failed, "See what nvidia-smi says about the GPU.");
            return Observed { faults: Vec::new(), symptom: Some(symptom) };
        }
        SYSTEM_NOT_READY => Finding::new(failed, "On a machine with NVSwitch, start nvidia-fabricmanager on the host."),
        _ => {
            let remedy =
                "If the machine was suspended, reload the module nvidia_uvm. Otherwise see what nvidia-smi says.";
            return Observed { faults: Vec::new(), symptom: Some(Finding::new(failed, remedy)) };
        }
    };
    Observed::faults([finding])
}

/// A driver runs any runtime of its own major version or an older one.
fn is_too_old(inquiry: &Inquiry, version: i32) -> bool {
    let is_older = runtime_major(inquiry).is_some_and(|major| version / 1000 < major);
    version > 0 && (is_older || inquiry.printed.contains(TOO_OLD_MESSAGE))
}

/// The major version of the CUDA runtime that the plugin links.
fn runtime_major(inquiry: &Inquiry) -> Option<i32> {
    let mut names = inquiry.dependencies.iter().filter_map(|dependency| dependency.name.to_str());
    names.find_map(|name| name.strip_prefix("libcudart.so.")?.split('.').next()?.parse().ok())
}

fn stub(inquiry: &Inquiry, library: &str) -> Finding {
    let cause = format!("{library} is the CUDA toolkit's stub, which is only for linking, and not NVIDIA's driver");
    let driver = install_nvidia_driver(inquiry.machine, cause, false);
    let remedy = "Take the stub's folder off LD_LIBRARY_PATH and out of /etc/ld.so.conf.d. If libcuda is then missing:";
    Finding::new(driver.cause, format!("{remedy} {}", driver.remedy))
}

fn update(inquiry: &Inquiry, cause: String) -> Finding {
    let place = match inquiry.machine.container() {
        _ if inquiry.machine.is_wsl() => " in Windows",
        Some(_) => " on the container's host",
        None => "",
    };
    Finding::new(cause, format!("Update NVIDIA's driver{place}, or use a build for an older CUDA."))
}
