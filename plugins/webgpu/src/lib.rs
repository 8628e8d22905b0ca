//! A ggml backend for any GPU: WGSL kernels that wgpu runs on Vulkan, on DirectX 12 or in a browser.
//!
//! `engine` turns graphs into GPU commands. The other modules expose it to ggml as devices, buffers and streams, and do
//! everything that blocks on the GPU. What differs between a native plugin and a browser is in `platform`.

mod adapters;
mod buffer;
mod device;
mod engine;
mod gpu;
mod memory;
mod plans;
mod platform;
mod profile;
mod settings;
mod stream;
mod uploads;

use device::WebGpuDevice;
use ggml_plugin_sdk::{Backend, Core, Diagnostics, Result};
use settings::Settings;
use std::sync::{Mutex, MutexGuard, PoisonError};

struct WebGpu {
    devices: Vec<WebGpuDevice>,
}

impl Backend for WebGpu {
    type Device = WebGpuDevice;
    const NAME: &'static str = "WebGPU";

    fn new(core: &'static Core) -> Result<Self> {
        let settings = Settings::from_environment();
        let adapters = adapters::find(settings.software);
        let ids = adapters::ids(&adapters.iter().map(wgpu::Adapter::get_info).collect::<Vec<_>>());
        let device = |(index, (id, adapter))| WebGpuDevice::new(core, index, id, adapter, settings);
        Ok(Self { devices: ids.into_iter().zip(adapters).enumerate().map(device).collect() })
    }

    fn devices(&self) -> Result<Vec<WebGpuDevice>> {
        Ok(self.devices.clone())
    }

    fn features(&self) -> Vec<(String, String)> {
        self.devices.iter().map(|device| (device.name.clone(), device.capabilities.tier.name().into())).collect()
    }

    fn diagnose(&self, diagnostics: &mut Diagnostics) {
        device::diagnose(&self.devices, diagnostics);
    }
}

/// Locks a mutex, ignoring poisoning: after a panic the SDK has already poisoned the whole device.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
