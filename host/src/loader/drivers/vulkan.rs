//! Vulkan's loader and drivers. The loader drops a driver that does not load without a word to the application.

use super::hardware::install_nvidia_driver;
use super::manifests::{Manifest, Manifests};
use super::question::{Answer, Question, VULKAN_LOADER, VulkanDevice, VulkanInstance};
use super::{Finding, Inquiry, Observed, variables};
use crate::os::gpus::{Gpu, Packages, Vendor};

/// The oldest Vulkan that ggml's backend runs on.
const LEAST_VERSION: (u32, u32) = (1, 2);
const QUOTED_ERRORS: usize = 3;

pub fn observe(inquiry: &Inquiry) -> Observed {
    let answer = inquiry.probe.ask(Question::Vulkan);
    let failure = answer.as_ref().and_then(|answer| inquiry.failure_to_load(VULKAN_LOADER, answer));
    let symptom = match answer {
        Some(Answer::NotLoaded(_)) => return Observed::faults(failure),
        Some(Answer::Vulkan(instance)) => {
            if let Some(device) = instance.devices.iter().find(|device| is_one_of(device, inquiry.gpus)) {
                return offered_but_unused(device);
            }
            Some(offers_no_gpu(&instance, &inquiry.probe.printed()))
        }
        _ => failure,
    };
    Observed { faults: driver_faults(inquiry, &Manifests::find(inquiry.machine)), symptom }
}

/// Whether the device may be one of `gpus`, or is any real GPU if none is known.
fn is_one_of(device: &VulkanDevice, gpus: &[Gpu]) -> bool {
    let vendor = Vendor::from_pci_id(device.vendor_id);
    !device.is_software && (gpus.is_empty() || gpus.iter().any(|gpu| gpu.vendor.is_none() || gpu.vendor == vendor))
}

fn offered_but_unused(device: &VulkanDevice) -> Observed {
    let VulkanDevice { name, version: (major, minor), .. } = device;
    if device.version < LEAST_VERSION {
        let cause = format!("the driver of {name} supports Vulkan {major}.{minor}, and ggml needs 1.2");
        return Observed::faults([Finding::new(cause, "Update the GPU's driver.")]);
    }
    let symptom = Finding::new(
        format!("Vulkan offers {name}, but the backend does not list this GPU"),
        "It may lack a feature that the backend needs, such as 16-bit storage. vulkaninfo lists what it has.",
    );
    Observed { faults: Vec::new(), symptom: Some(symptom) }
}

fn offers_no_gpu(instance: &VulkanInstance, printed: &str) -> Finding {
    let describe = |device: &VulkanDevice| {
        format!("{}{}", device.name, if device.is_software { ", a software driver that ggml skips" } else { "" })
    };
    let mut cause = match (&instance.failure, Vec::from_iter(instance.devices.iter().map(describe))) {
        (Some(failure), _) => format!("Vulkan does not start: {failure}"),
        (None, offered) if offered.is_empty() => "Vulkan's drivers offer no GPU".into(),
        (None, offered) => format!("Vulkan's drivers offer only {}", offered.join(" and ")),
    };
    let errors = printed.lines().filter_map(|line| Some(line.strip_prefix("ERROR")?.split_once(": ")?.1.trim()));
    for error in super::without_repeats(errors).iter().take(QUOTED_ERRORS) {
        cause += &format!("; its loader says: {error}");
    }
    Finding::new(cause, "Install or update the Vulkan driver of your GPU.")
}

fn driver_faults(inquiry: &Inquiry, manifests: &Manifests) -> Vec<Finding> {
    let may_drive = |manifest: &Manifest, gpu: &Gpu| {
        !manifest.is_software() && manifest.vendor().zip(gpu.vendor).is_none_or(|(theirs, own)| theirs == own)
    };
    let is_relevant =
        |manifest: &&Manifest| inquiry.gpus.is_empty() || inquiry.gpus.iter().any(|gpu| may_drive(manifest, gpu));
    let mut faults =
        Vec::from_iter(manifests.files.iter().filter(is_relevant).filter_map(|own| broken_driver(inquiry, own)));
    let lacks_driver = |gpu: &&Gpu| !manifests.files.iter().any(|manifest| may_drive(manifest, gpu));
    faults.extend(inquiry.gpus.iter().filter(lacks_driver).map(|gpu| no_driver(inquiry, manifests, Some(gpu))));
    if inquiry.gpus.is_empty() && manifests.files.is_empty() {
        faults.push(no_driver(inquiry, manifests, None));
    }
    faults
}

fn broken_driver(inquiry: &Inquiry, manifest: &Manifest) -> Option<Finding> {
    let path = manifest.path.display();
    let library = match &manifest.library {
        Ok(library) => library,
        Err(why) => {
            let cause = format!("the Vulkan driver's manifest {path} cannot be used: {why}");
            return Some(Finding::new(cause, "Reinstall that driver, or remove the file."));
        }
    };
    let answer = inquiry.probe.ask(Question::Open(library.into()))?;
    // A system with 32-bit programs has their drivers' manifests in the same folders.
    if matches!(&answer, Answer::NotLoaded(error) if error.contains("wrong ELF class")) {
        return None;
    }
    if let Some(failure) = inquiry.failure_to_load(library, &answer) {
        return Some(Finding {
            cause: format!("the Vulkan driver in {path} is unusable: {}", failure.cause),
            ..failure
        });
    }
    // This driver opens libEGL itself as it starts, so the dynamic linker accepts it without.
    let egl = library.contains("GLX_nvidia").then(|| inquiry.fails_to_load("libEGL.so.1"))??;
    Some(Finding { cause: format!("NVIDIA's Vulkan driver {library} needs libEGL to start, and {}", egl.cause), ..egl })
}

fn no_driver(inquiry: &Inquiry, manifests: &Manifests, gpu: Option<&Gpu>) -> Finding {
    let lacking = format!("no Vulkan driver{}", gpu.map(|gpu| format!(" for {}", gpu.name)).unwrap_or_default());
    if let Some((name, value)) = &manifests.overridden_by {
        let finding =
            variables::unset(name, format!("there is {lacking} in {value}, where {name} confines the search"));
        return Finding {
            remedy: format!("Unset {name}, or point it at the manifest of your GPU's Vulkan driver."),
            ..finding
        };
    }
    let cause = format!("{lacking} is installed");
    if inquiry.machine.is_wsl() {
        let remedy =
            "WSL shares no Vulkan driver. Use a build for CUDA, ROCm or SYCL, or run the application in Windows.";
        return Finding::new(cause, remedy);
    }
    if gpu.is_some_and(|gpu| gpu.kernel_driver.as_deref() == Some("nvidia")) {
        return match inquiry.machine.container() {
            Some(_) => install_nvidia_driver(inquiry.machine, cause, true),
            None => {
                Finding::new(cause, "Install the graphics libraries of NVIDIA's driver, which headless packages omit.")
            }
        };
    }
    let arch = match gpu.and_then(|gpu| gpu.vendor) {
        Some(Vendor::Amd) => "vulkan-radeon",
        Some(Vendor::Intel) => "vulkan-intel",
        _ => "vulkan-driver",
    };
    let command = inquiry.machine.install_command(Packages("mesa-vulkan-drivers", "mesa-vulkan-drivers", arch));
    Finding::new(cause, "Install a Vulkan driver: Mesa's for most GPUs, or NVIDIA's own.").with_command(command)
}
