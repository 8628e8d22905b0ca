//! Enumerates the machine's GPUs.

use crate::platform;
use wgpu::{Adapter, AdapterInfo, Backend, DeviceType};

/// Returns one adapter for each physical GPU, discrete GPUs first. `software` includes adapters that run on the CPU.
pub fn find(software: bool) -> Vec<Adapter> {
    let mut adapters = platform::adapters(software);
    adapters.retain(is_capable);
    let infos: Vec<_> = adapters.iter().map(Adapter::get_info).collect();
    distinct(&infos).into_iter().map(|index| adapters[index].clone()).collect()
}

/// Whether the adapter meets WebGPU's default compute limits, which the portable tier needs.
fn is_capable(adapter: &Adapter) -> bool {
    let (own, needed) = (adapter.limits(), wgpu::Limits::defaults());
    let capable = adapter.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
        && own.max_compute_invocations_per_workgroup >= needed.max_compute_invocations_per_workgroup
        && own.max_compute_workgroup_storage_size >= needed.max_compute_workgroup_storage_size
        && own.max_storage_buffers_per_shader_stage >= needed.max_storage_buffers_per_shader_stage;
    if !capable {
        log::warn!("{} is left out: its compute shaders fall short of WebGPU's minimum", adapter.get_info().name);
    }
    capable
}

/// The indices of the adapters to use, best first, without duplicates: one GPU may be listed by two APIs or two
/// drivers.
fn distinct(infos: &[AdapterInfo]) -> Vec<usize> {
    let mut order: Vec<_> = (0..infos.len()).collect();
    order.sort_by_key(|&index| {
        let rank = [DeviceType::DiscreteGpu, DeviceType::IntegratedGpu, DeviceType::VirtualGpu, DeviceType::Other];
        let rank = rank.iter().position(|&kind| kind == infos[index].device_type).unwrap_or(rank.len());
        (rank, infos[index].backend != Backend::Vulkan)
    });
    let mut kept: Vec<usize> = Vec::new();
    for index in order {
        if !kept.iter().any(|&other| is_same_gpu(&infos[other], &infos[index])) {
            kept.push(index);
        }
    }
    kept
}

/// Whether two adapters are the same physical GPU. One driver never lists a GPU twice, so two adapters of the same
/// driver are different GPUs, whatever PCI addresses they report.
fn is_same_gpu(a: &AdapterInfo, b: &AdapterInfo) -> bool {
    let same_address = pci_address(a).zip(pci_address(b)).is_none_or(|(a, b)| a == b);
    (a.backend, &a.driver) != (b.backend, &b.driver) && (a.vendor, a.device) == (b.vendor, b.device) && same_address
}

/// The adapter's PCI address in the format of ggml's CUDA and Vulkan backends, such as `0000:c1:00.0`.
fn pci_address(info: &AdapterInfo) -> Option<String> {
    (!info.device_pci_bus_id.is_empty()).then(|| info.device_pci_bus_id.to_ascii_lowercase())
}

/// Each device's id, which is its PCI address.
///
/// On DirectX 12, wgpu gives all cards of one model the first one's address. llama.cpp would take them for one GPU and
/// use only the first, so a repeated address gets a number: `0000:c1:00.0#2`.
pub fn ids(infos: &[AdapterInfo]) -> Vec<Option<String>> {
    let addresses: Vec<_> = infos.iter().map(pci_address).collect();
    let id = |(index, address): (usize, &Option<String>)| {
        let repeats = addresses[..index].iter().filter(|&earlier| earlier == address).count();
        address.clone().map(|address| if repeats == 0 { address } else { format!("{address}#{}", repeats + 1) })
    };
    addresses.iter().enumerate().map(id).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use DeviceType::{DiscreteGpu, IntegratedGpu};

    fn info(device_type: DeviceType, backend: Backend, device: u32, address: &str) -> AdapterInfo {
        AdapterInfo { device, device_pci_bus_id: address.into(), ..AdapterInfo::new(device_type, backend) }
    }

    #[test]
    fn a_gpu_under_two_apis_is_one_device_and_the_discrete_one_is_first() {
        let infos = [
            info(IntegratedGpu, Backend::Vulkan, 1, "0000:00:02.0"),
            info(DiscreteGpu, Backend::Dx12, 2, "0000:C1:00.0"),
            info(DiscreteGpu, Backend::Vulkan, 2, "0000:c1:00.0"),
            info(IntegratedGpu, Backend::Dx12, 1, ""),
        ];
        assert_eq!(distinct(&infos), [2, 0]);
        assert_eq!(pci_address(&infos[1]).as_deref(), Some("0000:c1:00.0"));
    }

    #[test]
    fn identical_cards_that_directx_gives_one_address_get_distinct_ids() {
        let infos = ["0000:C1:00.0", "", "0000:C1:00.0", "0000:02:00.0", ""]
            .map(|address| info(DiscreteGpu, Backend::Dx12, 2, address));
        let expected = [Some("0000:c1:00.0"), None, Some("0000:c1:00.0#2"), Some("0000:02:00.0"), None];
        assert_eq!((distinct(&infos).len(), ids(&infos)), (5, expected.map(|id| id.map(String::from)).to_vec()));
    }

    #[test]
    fn identical_cards_stay_apart_even_without_addresses() {
        assert_eq!(distinct(&[(); 4].map(|()| info(DiscreteGpu, Backend::Vulkan, 2, ""))), [0, 1, 2, 3]);
    }
}
