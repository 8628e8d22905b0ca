//! The links between a GPU and user space: its kernel driver, and the device nodes that an API opens.

use super::{Api, Finding, container};
use crate::os::gpus::{Gpu, Machine, NodeAccess, Vendor};
use crate::os::{quote, variable};

/// What keeps every program of this user from reaching the GPU through `api`.
pub fn unreachable_hardware(machine: &Machine, api: Api, gpu: &Gpu) -> Vec<Finding> {
    if cfg!(windows) {
        return Vec::new();
    }
    if let Some(finding) = wrong_kernel_driver(machine, api, gpu) {
        return vec![finding];
    }
    let (mut findings, mut missing) = (Vec::new(), Vec::new());
    for node in nodes(machine, api, gpu) {
        match machine.node_access(node) {
            NodeAccess::Missing => missing.push(node),
            access => findings.extend(closed_node(machine, node, access)),
        }
    }
    findings.extend(missing_nodes(machine, api, &missing));
    findings
}

/// For a backend on a machine that shows no GPU of its kind.
pub fn no_such_gpu(machine: &Machine, api: Api) -> Finding {
    let kind = match api.vendor() {
        Some(Vendor::Huawei) => "Ascend NPU".into(),
        Some(vendor) => format!("{} GPU", vendor.name()),
        None => format!("GPU for {}", api.name()),
    };
    if machine.is_wsl() && !machine.has("/dev/dxg") && machine.container().is_none() {
        let remedy = "Use WSL 2, and update it with `wsl --update` and the GPU's driver, both in Windows.";
        return Finding::new("WSL shares no GPU, since /dev/dxg is missing", remedy);
    }
    let harmless = format!("If the machine has no {kind}, ignore this.");
    let Some(container) = machine.container() else {
        return Finding::new(format!("the system shows no {kind}"), harmless);
    };
    let pass_in = match api {
        Api::Cuda => container::pass_nvidia(container, false),
        Api::Hip => container::pass_nodes(container, &["/dev/kfd", "/dev/dri"]),
        Api::Cann => container::pass_nodes(container, &[&["/dev/davinci0"], &ASCEND_NODES[..]].concat()),
        Api::Vulkan | Api::WebGpu => {
            let nvidia = "For NVIDIA's GPUs use `--gpus all` with `NVIDIA_DRIVER_CAPABILITIES=all`.";
            format!("{} {nvidia}", container::pass_nodes(container, &["/dev/dri"]))
        }
        Api::Sycl | Api::OpenCl | Api::Musa => container::pass_nodes(container, &["/dev/dri"]),
    };
    Finding::new(format!("this container shows no {kind}"), format!("{pass_in} {harmless}"))
}

/// How to get NVIDIA's driver, which depends on where we run.
pub fn install_nvidia_driver(machine: &Machine, cause: String, needs_vulkan: bool) -> Finding {
    match machine.container() {
        _ if cfg!(windows) => Finding::new(cause, "Install NVIDIA's driver. The CUDA toolkit does not replace it."),
        Some(container) => Finding::new(cause, container::pass_nvidia(container, needs_vulkan)),
        None if machine.is_wsl() => {
            Finding::new(cause, "Install NVIDIA's driver in Windows, and none in Linux: WSL shares Windows' driver.")
        }
        None => {
            let remedy = "Install NVIDIA's driver and restart. The CUDA toolkit does not replace it. \
                          In a container, pass the host's in with `--gpus all`.";
            let command = machine.is_like("ubuntu").then(|| machine.as_root("ubuntu-drivers install"));
            Finding::new(cause, remedy).with_command(command)
        }
    }
}

fn wrong_kernel_driver(machine: &Machine, api: Api, gpu: &Gpu) -> Option<Finding> {
    // Only the PCI bus tells for certain that no driver is bound.
    let address = gpu.pci_address.as_ref()?;
    let unbound = format!("no kernel driver is bound to the GPU at {address}");
    let (cause, remedy) = match (gpu.kernel_driver.as_deref(), gpu.vendor) {
        (Some(driver @ ("vfio-pci" | "pci-stub")), _) => (
            format!("the GPU at {address} is bound to {driver}, which reserves it for a virtual machine"),
            "Unbind it from that driver, or run the application in the virtual machine.",
        ),
        (None, Some(Vendor::Nvidia)) => {
            let mut finding = install_nvidia_driver(machine, unbound, api.uses_vulkan());
            finding.remedy +=
                " If it is installed, Secure Boot may refuse its module: `modprobe nvidia` prints the error.";
            return Some(finding);
        }
        (None, _) => (
            unbound,
            "Install its kernel driver and firmware on the host. A recent GPU may need a newer kernel: dmesg says.",
        ),
        (Some(driver), _) if api == Api::Cuda && driver != "nvidia" => {
            let cause = format!("the GPU at {address} uses the kernel driver {driver}, and CUDA needs NVIDIA's own");
            return Some(install_nvidia_driver(machine, cause, false));
        }
        (Some("radeon"), _) => (
            format!("the GPU at {address} uses the kernel driver radeon, and {} needs amdgpu", api.name()),
            "If amdgpu supports this GPU, boot with `radeon.si_support=0 amdgpu.si_support=1`, or the same for cik.",
        ),
        _ => return None,
    };
    Some(Finding::new(cause, remedy))
}

const ASCEND_NODES: [&str; 3] = ["/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc"];

fn nodes<'a>(machine: &Machine, api: Api, gpu: &'a Gpu) -> Vec<&'a str> {
    let (shared, own): (&[&str], _) = match api {
        _ if machine.is_wsl() => (&["/dev/dxg"], None),
        Api::Cuda => (&["/dev/nvidiactl", "/dev/nvidia-uvm"], gpu.nvidia_node.as_deref()),
        _ if gpu.kernel_driver.as_deref() == Some("nvidia") => (&["/dev/nvidiactl"], gpu.nvidia_node.as_deref()),
        Api::Hip => (&["/dev/kfd"], gpu.render_node.as_deref()),
        Api::Cann => (&ASCEND_NODES, None),
        _ => (&[], gpu.render_node.as_deref()),
    };
    own.into_iter().chain(shared.iter().copied()).collect()
}

fn missing_nodes(machine: &Machine, api: Api, nodes: &[&str]) -> Option<Finding> {
    let is_nvidia = nodes.first()?.starts_with("/dev/nvidia");
    let names = nodes.join(", ");
    match machine.container() {
        Some(container) => {
            let remedy = match is_nvidia {
                true => container::pass_nvidia(container, api.uses_vulkan()),
                false => container::pass_nodes(container, nodes),
            };
            Some(Finding::new(format!("the GPU was not passed into this container, which lacks {names}"), remedy))
        }
        // NVIDIA's libraries run this program to make their nodes when they first need them.
        None if is_nvidia && machine.has("/usr/bin/nvidia-modprobe") => None,
        None if is_nvidia => {
            let remedy = "Install nvidia-modprobe, which makes NVIDIA's nodes, or run a CUDA program once as root.";
            Some(Finding::new(format!("this system lacks {names}"), remedy))
        }
        None => Some(Finding::new(
            format!("this system lacks {names}"),
            "In a sandbox or a service with PrivateDevices, allow the node. Otherwise see the driver's log in dmesg.",
        )),
    }
}

fn closed_node(machine: &Machine, node: &str, access: NodeAccess) -> Option<Finding> {
    let (error, mode, group) = match access {
        NodeAccess::Open | NodeAccess::Missing => return None,
        NodeAccess::Closed { error, mode, group } => (error, mode, group),
        NodeAccess::Refused(error) => {
            let remedy = match machine.container() {
                Some(container) => container::pass_nodes(container, &[node]),
                None => "Allow the device in this process's cgroup: for a systemd service, with DeviceAllow.".into(),
            };
            return Some(Finding::new(format!("the system refuses {node}: {error}"), remedy));
        }
    };
    let name = group.name.unwrap_or_else(|| group.id.to_string());
    let cause = format!("this user may not open {node}, which has the group {name} and the mode {mode:03o}: {error}");
    let is_member = variable("USER").is_some_and(|user| group.members.iter().any(|member| user == **member));
    Some(if mode & 0o060 != 0o060 || name == "root" {
        let remedy = "Joining that group would not help, or is unsafe. Give this user access until the next restart, \
                      or give the node the group render and the mode 660 in a udev rule.";
        let command = format!("setfacl -m \"u:$(id -un):rw\" {}", quote(node));
        Finding::new(cause, remedy).with_command(machine.as_root(&command))
    } else if machine.container().is_some() {
        Finding::new(cause, format!("This is a container: give it the group {name}, with `--group-add {}`.", group.id))
    } else if is_member {
        let remedy = format!("This user has joined the group {name} since logging in. Log in again, or enter it.");
        Finding::new(cause, remedy).with_command(format!("newgrp {}", quote(name)))
    } else {
        let command = machine.as_root(&format!("usermod -aG {} \"$(id -un)\"", quote(&name)));
        Finding::new(cause, format!("Add this user to the group {name}, then log in again.")).with_command(command)
    })
}
