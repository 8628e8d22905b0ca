//! How to pass a GPU into a container.

use crate::os::gpus::Container;

/// For NVIDIA's GPUs, whose nodes and user-space driver both come from the host.
pub fn pass_nvidia(container: Container, needs_vulkan: bool) -> String {
    let how = match container {
        Container::Docker => "start the container with `--gpus all`",
        Container::Podman => "start the container with `--device nvidia.com/gpu=all`",
        Container::Kubernetes => "give the pod the resource limit `nvidia.com/gpu: 1` (Docker's `--gpus all`)",
        Container::Apptainer => return "This is a container: start it with `--nv`, to pass the GPU in.".into(),
        Container::Other => "have it pass the GPU in, as Docker's `--gpus all` does",
    };
    let vulkan =
        if needs_vulkan { " Vulkan also needs `NVIDIA_DRIVER_CAPABILITIES=all` in its environment." } else { "" };
    format!("This is a container: install NVIDIA's driver and Container Toolkit on the host, and {how}.{vulkan}")
}

pub fn pass_nodes(container: Container, nodes: &[impl AsRef<str>]) -> String {
    let nodes = Vec::from_iter(nodes.iter().map(AsRef::as_ref));
    match container {
        Container::Docker | Container::Podman => {
            format!("This is a container: start it with `--device {}`.", nodes.join(" --device "))
        }
        Container::Kubernetes => {
            format!(
                "This is a container: request the GPU in the pod's resource limits, to get {}.",
                nodes.join(" and ")
            )
        }
        Container::Apptainer | Container::Other => format!("This is a container: pass {} in.", nodes.join(" and ")),
    }
}
