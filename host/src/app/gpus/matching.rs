//! Works out which of the machine's GPUs each of an application's devices is.

use super::UsedDevice;
use crate::loader::drivers::Api;
use crate::os::gpus::{Gpu, Vendor};

/// For each GPU, the names of the devices that are that GPU.
///
/// A PCI address decides. Older releases and some systems give none, and then each backend's devices take the GPUs of
/// their vendor in turn, starting with one whose name is in the description.
pub fn names_of_each(gpus: &[Gpu], devices: &[UsedDevice]) -> Vec<Vec<String>> {
    let mut names = vec![Vec::<String>::new(); gpus.len()];
    let at_address = |device: &UsedDevice| gpus.iter().position(|gpu| has_address(gpu, device.id.as_deref()));
    let mut devices = Vec::from_iter(devices.iter().filter(|device| device.is_gpu));
    devices.sort_by_key(|device| at_address(device).is_none());
    for device in devices {
        let is_free = |index: &usize| !names[*index].iter().any(|name| backend_of(name) == backend_of(&device.name));
        let fits = |index: &usize| may_be(&gpus[*index], &device.name, &device.description, None);
        let likeliest = || {
            let free = (0..gpus.len()).filter(is_free).filter(fits);
            free.min_by_key(|&index| (!is_named_in(&gpus[index], &device.description), gpus[index].vendor.is_none()))
        };
        if let Some(index) = at_address(device).or_else(likeliest) {
            names[index].push(device.name.clone());
        }
    }
    names
}

/// Whether nothing rules out that a backend's device is this GPU.
pub fn may_be(gpu: &Gpu, name: &str, description: &str, id: Option<&str>) -> bool {
    if id.is_some() && gpu.pci_address.is_some() {
        return has_address(gpu, id);
    }
    let is_elsewhere =
        backend_of(name) == "RPC" || ["llvmpipe", "SwiftShader"].iter().any(|it| description.contains(it));
    let vendor = Api::named(backend_of(name)).and_then(Api::vendor).or_else(|| Vendor::mentioned_in(description));
    !is_elsewhere && (gpu.vendor.is_none() || gpu.vendor == vendor)
}

/// A backend that splits a GPU appends a suffix to its address.
fn has_address(gpu: &Gpu, id: Option<&str>) -> bool {
    gpu.pci_address.as_ref().zip(id).is_some_and(|(address, id)| id.to_ascii_lowercase().starts_with(address))
}

/// `pci.ids` gives the chip first, and then the product's name in square brackets.
fn is_named_in(gpu: &Gpu, description: &str) -> bool {
    let product = gpu.name.rsplit('[').next().unwrap_or_default().trim_end_matches(']');
    product.split(['/', ',']).any(|name| description.contains(name.trim()))
}

/// `CUDA` for `CUDA0`.
fn backend_of(name: &str) -> &str {
    name.split(|letter: char| !letter.is_ascii_alphabetic()).next().unwrap_or(name)
}
