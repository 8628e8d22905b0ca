//! What the plugin needs from Vulkan that wgpu does not offer.

use ash::vk::{API_VERSION_1_3, QueueFlags};
use ggml_plugin_sdk::{Error, Result};
use wgpu::hal::api::Vulkan;
use wgpu::hal::vulkan::CreateDeviceCallbackArgs;
use wgpu::{Adapter, Device, DeviceDescriptor, Queue};

/// Whether the driver has Vulkan 1.3.
pub fn accepts_spirv_1_6(adapter: &Adapter) -> bool {
    // SAFETY: the raw adapter is only queried.
    let raw = unsafe { adapter.as_hal::<Vulkan>() };
    raw.is_some_and(|raw| raw.physical_device_capabilities().properties().api_version >= API_VERSION_1_3)
}

/// Opens a device with a compute-only queue, where wgpu would take the graphics queue. On that one NVIDIA's driver gives
/// each core about 64 KiB of workgroup memory, which holds too few workgroups, and its barriers take longer.
///
/// `None` if the adapter is not Vulkan's, or has no such queue.
pub fn open_with_compute_queue(
    adapter: &Adapter,
    descriptor: &DeviceDescriptor<'_>,
) -> Option<Result<(Device, Queue)>> {
    // SAFETY: the raw adapter is never destroyed here, and `adapter` outlives it.
    let raw = unsafe { adapter.as_hal::<Vulkan>() }?;
    let instance = raw.shared_instance().raw_instance();
    // SAFETY: the physical device and the instance come from the same live adapter.
    let families = unsafe { instance.get_physical_device_queue_family_properties(raw.raw_physical_device()) };
    let family = families.iter().position(|family| {
        family.queue_flags & (QueueFlags::COMPUTE | QueueFlags::GRAPHICS) == QueueFlags::COMPUTE
            && family.timestamp_valid_bits > 0
    })?;
    let choose = |arguments: CreateDeviceCallbackArgs<'_, '_, '_>| {
        arguments.queue_create_infos[0].queue_family_index = family as u32;
    };
    let DeviceDescriptor { required_features, required_limits, memory_hints, .. } = descriptor;
    // SAFETY: the features and limits are the adapter's own, and the callback turns none off. The queue supports compute
    // passes, copies and timestamps, which is all that this crate records.
    let opened =
        unsafe { raw.open_with_callback(*required_features, required_limits, memory_hints, Some(Box::new(choose))) };
    drop(raw);
    // SAFETY: the device was opened from this adapter with this descriptor's features.
    let adopt = |opened| unsafe { adapter.create_device_from_hal(opened, descriptor) }.map_err(Error::failed);
    Some(opened.map_err(Error::failed).and_then(adopt))
}
