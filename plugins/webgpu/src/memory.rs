//! Queries a GPU's memory. WebGPU has no such query, so this asks Vulkan or DirectX 12 directly.

use ggml_plugin_sdk::Memory;
use wgpu::Adapter;
#[cfg(not(target_family = "wasm"))]
use wgpu::DeviceType;

struct Reported {
    total: u64,
    /// `None` if the driver reports no budget.
    free: Option<u64>,
}

/// The adapter's total and free memory.
///
/// If no API answers, the maximum buffer size is reported as the total. If the driver reports no budget, the free memory
/// is the total minus `allocated`, the bytes in this plugin's tensor buffers.
pub fn of(adapter: &Adapter, allocated: usize) -> Memory {
    let reported = ask_vulkan(adapter).or_else(|| ask_directx(adapter));
    reported.unwrap_or(Reported { total: adapter.limits().max_buffer_size, free: None }).into_memory(allocated)
}

impl Reported {
    fn into_memory(self, allocated: usize) -> Memory {
        let clamped = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
        let total = clamped(self.total);
        Memory { total, free: self.free.map_or(total.saturating_sub(allocated), clamped).min(total) }
    }

    /// Interprets DXGI's figures. `shared` is system memory that the GPU may borrow, which is only as fast as its own if
    /// the GPU is integrated.
    #[cfg(any(windows, test))]
    fn by_dxgi(device_type: DeviceType, [dedicated, shared]: [u64; 2], budget_and_usage: Option<[u64; 2]>) -> Self {
        Self {
            total: if device_type == DeviceType::DiscreteGpu { dedicated } else { dedicated + shared },
            free: budget_and_usage.map(|[budget, usage]| budget.saturating_sub(usage)),
        }
    }
}

#[cfg(not(windows))]
fn ask_directx(_: &Adapter) -> Option<Reported> {
    None
}

#[cfg(windows)]
fn ask_directx(adapter: &Adapter) -> Option<Reported> {
    // SAFETY: the raw adapter is only queried and is never destroyed here, and `adapter` outlives it.
    let raw = unsafe { adapter.as_hal::<wgpu::hal::api::Dx12>() }?;
    // SAFETY: the interface is live, and the call only fills in a struct that the binding provides.
    let description = unsafe { raw.as_raw().GetDesc1() }.ok()?;
    // The default segment group, number 0, is the memory that is local to the GPU.
    let local = raw.raw_adapter().query_video_memory_info(Default::default()).ok();
    let sizes = [description.DedicatedVideoMemory as u64, description.SharedSystemMemory as u64];
    Some(Reported::by_dxgi(
        adapter.get_info().device_type,
        sizes,
        local.map(|local| [local.Budget, local.CurrentUsage]),
    ))
}

#[cfg(any(target_vendor = "apple", target_family = "wasm"))]
fn ask_vulkan(_: &Adapter) -> Option<Reported> {
    None
}

/// The total size of the GPU's memory heaps, and the unused part of their budget if the driver reports a budget.
#[cfg(not(any(target_vendor = "apple", target_family = "wasm")))]
fn ask_vulkan(adapter: &Adapter) -> Option<Reported> {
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
    Some(Reported { total, free: has_budget.then_some(free) })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The total and free GiB of a DirectX 12 GPU on which this plugin has allocated 1 GiB.
    fn gib(device_type: DeviceType, sizes: [u64; 2], budget_and_usage: Option<[u64; 2]>) -> [usize; 2] {
        let bytes = |pair: [u64; 2]| pair.map(|gib| gib << 30);
        let memory = Reported::by_dxgi(device_type, bytes(sizes), budget_and_usage.map(bytes)).into_memory(1 << 30);
        [memory.total >> 30, memory.free >> 30]
    }

    #[test]
    fn only_an_integrated_gpu_counts_system_memory() {
        assert_eq!(gib(DeviceType::DiscreteGpu, [24, 32], Some([22, 5])), [24, 17]);
        assert_eq!(gib(DeviceType::IntegratedGpu, [2, 16], Some([15, 5])), [18, 10]);
    }

    #[test]
    fn a_budget_that_is_exceeded_or_missing_gives_a_sane_figure() {
        assert_eq!(gib(DeviceType::DiscreteGpu, [8, 16], Some([6, 7])), [8, 0]);
        assert_eq!(gib(DeviceType::DiscreteGpu, [8, 16], None), [8, 7]);
    }
}
