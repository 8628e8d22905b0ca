//! Enumerates the machine's GPUs and queries their memory.

use ggml_plugin_sdk::Memory;
use wgpu::{Adapter, AdapterInfo, Backend, DeviceType};

/// Returns one adapter for each physical GPU, discrete GPUs first. `software` includes adapters that run on the CPU.
pub fn find(software: bool) -> Vec<Adapter> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.flags = wgpu::InstanceFlags::empty();
    // `WGPU_BACKEND` and wgpu's other variables apply.
    let instance = wgpu::Instance::new(descriptor.with_env());
    let mut adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    adapters.retain(|adapter| (software || adapter.get_info().device_type != DeviceType::Cpu) && is_capable(adapter));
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
pub fn pci_address(info: &AdapterInfo) -> Option<String> {
    (!info.device_pci_bus_id.is_empty()).then(|| info.device_pci_bus_id.to_ascii_lowercase())
}

/// The adapter's total and free memory. WebGPU has no such query, so this asks Vulkan directly.
///
/// On other APIs the maximum buffer size is reported as the total. If the driver reports no budget, the free memory is
/// the total minus `allocated`, the bytes in this plugin's tensor buffers.
pub fn memory(adapter: &Adapter, allocated: usize) -> Memory {
    let (total, free) = vulkan_memory(adapter).unwrap_or((adapter.limits().max_buffer_size as usize, None));
    Memory { total, free: free.unwrap_or(total.saturating_sub(allocated)).min(total) }
}

#[cfg(target_vendor = "apple")]
fn vulkan_memory(_: &Adapter) -> Option<(usize, Option<usize>)> {
    None
}

/// The total size of the GPU's memory heaps, and the unused part of their budget if the driver reports a budget.
#[cfg(not(target_vendor = "apple"))]
fn vulkan_memory(adapter: &Adapter) -> Option<(usize, Option<usize>)> {
    use ash::vk;
    // SAFETY: the raw handles are only used for queries and are never destroyed here, and `adapter` outlives them.
    let raw = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let (instance, device) = (raw.shared_instance(), raw.raw_physical_device());
    let has_budget = instance.instance_api_version() >= vk::API_VERSION_1_1
        && raw.physical_device_capabilities().supports_extension(ash::ext::memory_budget::NAME);
    let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    if has_budget {
        let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        // SAFETY: `has_budget` shows that the instance has Vulkan 1.1, which provides this function, and that the
        // device supports `VK_EXT_memory_budget`, which allows the chained struct.
        unsafe { instance.raw_instance().get_physical_device_memory_properties2(device, &mut properties) };
    }
    // SAFETY: `device` and `instance` come from the same live adapter, so the device belongs to the instance.
    let properties = unsafe { instance.raw_instance().get_physical_device_memory_properties(device) };
    let shares_memory = adapter.get_info().device_type != DeviceType::DiscreteGpu;
    let heaps = properties.memory_heaps_as_slice().iter().enumerate();
    let own = heaps.filter(|(_, heap)| shares_memory || heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
    let (total, free) = own.fold((0, 0), |(total, free), (index, heap)| {
        (total + heap.size, free + budget.heap_budget[index].saturating_sub(budget.heap_usage[index]))
    });
    Some((total as usize, has_budget.then_some(free as usize)))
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
    fn identical_cards_stay_apart_even_without_addresses() {
        assert_eq!(distinct(&[(); 4].map(|()| info(DiscreteGpu, Backend::Vulkan, 2, ""))), [0, 1, 2, 3]);
    }
}
