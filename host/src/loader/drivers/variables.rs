//! The environment variables that hide GPUs from a backend.

use super::{Api, Finding};

/// The variables that list the devices to use. Unlike ours, these have an effect when they are empty.
fn device_lists(api: Api) -> &'static [&'static str] {
    match api {
        Api::Cuda => &["CUDA_VISIBLE_DEVICES"],
        Api::Hip => &["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"],
        Api::Cann => &["ASCEND_RT_VISIBLE_DEVICES"],
        Api::Musa => &["MUSA_VISIBLE_DEVICES"],
        Api::Vulkan => &["GGML_VK_VISIBLE_DEVICES"],
        Api::Sycl | Api::OpenCl | Api::WebGpu => &[],
    }
}

/// The variables that narrow the choice of devices or drivers in another way.
fn filters(api: Api) -> &'static [&'static str] {
    match api {
        Api::Sycl => &["ONEAPI_DEVICE_SELECTOR", "ZE_AFFINITY_MASK"],
        Api::OpenCl => &["GGML_OPENCL_PLATFORM", "GGML_OPENCL_DEVICE", "OCL_ICD_VENDORS"],
        Api::Vulkan => &["GGML_DISABLE_VULKAN", "VK_LOADER_DRIVERS_SELECT", "VK_LOADER_DRIVERS_DISABLE"],
        Api::WebGpu => &["WGPU_BACKEND", "VK_LOADER_DRIVERS_SELECT", "VK_LOADER_DRIVERS_DISABLE"],
        Api::Cuda | Api::Hip | Api::Cann | Api::Musa => &[],
    }
}

/// The variables that certainly leave the backend no device.
pub fn hiding_all(api: Api) -> Vec<Finding> {
    // A list ends at its first entry that is neither an index nor a UUID, so `-1` and `none` are empty lists.
    let lists_none = |value: &str| {
        let value = value.trim_start();
        !value.starts_with(|first: char| first.is_ascii_digit())
            && !value.starts_with("GPU-")
            && !value.starts_with("MIG-")
    };
    let hiding = values_of(device_lists(api)).filter(|(_, value)| lists_none(value));
    hiding
        .map(|(name, value)| unset(name, format!("{name} is {value:?}, which hides every GPU from {}", api.name())))
        .collect()
}

/// The variables that are set and leave out whatever they do not name.
pub fn selecting(api: Api) -> Vec<Finding> {
    let set = values_of(device_lists(api)).chain(values_of(filters(api)).filter(|(_, value)| !value.is_empty()));
    set.map(|(name, value)| unset(name, format!("{name} is {value:?}, which limits the GPUs that {} uses", api.name())))
        .collect()
}

pub fn unset(name: &str, cause: String) -> Finding {
    let command = if cfg!(windows) { format!("Remove-Item Env:{name}") } else { format!("unset {name}") };
    Finding::new(cause, format!("Unset {name}, unless that is what you want.")).with_command(command)
}

fn values_of(names: &'static [&'static str]) -> impl Iterator<Item = (&'static str, String)> {
    names.iter().filter_map(|&name| Some((name, std::env::var_os(name)?.to_string_lossy().into_owned())))
}
