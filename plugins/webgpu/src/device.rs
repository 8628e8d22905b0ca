//! One GPU as a ggml device and buffer type.

use crate::buffer::GpuBuffer;
use crate::engine::{self, Capabilities};
use crate::gpu::Gpu;
use crate::settings::Settings;
use crate::stream::{GpuStream, Mark};
use crate::{lock, memory, platform};
use ggml_plugin_sdk::{
    AnyBufferType, BufferSlots, BufferType, Core, Device, DeviceInfo, DeviceType, Diagnostics, Events, Memory, Node,
    Offload, Op, Result, Slots,
};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

/// The smallest batch worth offloading. With fewer columns, uploading the weights takes longer than the matmul on the
/// CPU.
const COLUMNS_WORTH_AN_UPLOAD: usize = 32;
const CACHE_LINE: usize = 64;

#[derive(Clone)]
pub struct WebGpuDevice {
    pub name: String,
    pub capabilities: Capabilities,
    core: &'static Core,
    id: Option<String>,
    adapter: wgpu::Adapter,
    settings: Settings,
    /// Opened on first use, so that merely listing devices allocates no GPU memory.
    gpu: Arc<Mutex<Option<Arc<Gpu>>>>,
}

impl WebGpuDevice {
    pub fn new(
        core: &'static Core,
        index: usize,
        id: Option<String>,
        adapter: wgpu::Adapter,
        settings: Settings,
    ) -> Self {
        let mut capabilities = Capabilities::of(&adapter, settings.highest_tier.min(platform::highest_tier(&adapter)));
        capabilities.submission_budget = settings.submission_budget.unwrap_or(capabilities.submission_budget);
        Self { name: format!("WebGPU{index}"), capabilities, core, id, adapter, settings, gpu: Arc::default() }
    }

    fn gpu(&self) -> Result<Arc<Gpu>> {
        let mut gpu = lock(&self.gpu);
        match &*gpu {
            Some(gpu) => Ok(gpu.clone()),
            None => Ok(gpu.insert(Arc::new(Gpu::open(self.core, &self.adapter, self.capabilities.clone())?)).clone()),
        }
    }
}

/// Reports each device's tier, and the counters summed over all devices.
pub fn diagnose(devices: &[WebGpuDevice], diagnostics: &mut Diagnostics) {
    let mut totals = BTreeMap::new();
    for device in devices {
        let choice = format!("{} tier on {}", device.capabilities.tier.name(), device.adapter.get_info().backend);
        diagnostics.kernels.push((device.name.clone(), choice));
        for (name, count) in lock(&device.gpu).iter().flat_map(|gpu| gpu.counts()) {
            *totals.entry(name.to_owned()).or_default() += count as u64;
        }
    }
    diagnostics.counters.extend(totals);
}

impl Device for WebGpuDevice {
    type Stream = GpuStream;

    fn info(&self) -> DeviceInfo {
        let adapter = self.adapter.get_info();
        // A software adapter is reported as a GPU, because applications assume that a CPU device works on host memory.
        let integrated = adapter.device_type == wgpu::DeviceType::IntegratedGpu;
        let mut info = DeviceInfo::new(
            &self.name,
            &adapter.name,
            if integrated { DeviceType::IntegratedGpu } else { DeviceType::Gpu },
        );
        info.id = self.id.clone();
        info
    }

    fn memory(&self) -> Memory {
        let allocated = lock(&self.gpu).as_ref().map_or(0, |gpu| gpu.counters.allocated_bytes.load(Relaxed));
        memory::of(&self.adapter, allocated)
    }

    fn buffer_type(&self) -> AnyBufferType {
        AnyBufferType::device(self.clone())
    }

    fn supports(&self, node: &Node<'_>) -> bool {
        engine::supports(&self.capabilities, node)
    }

    fn open_stream(&self, _params: Option<&str>) -> Result<GpuStream> {
        Ok(GpuStream::new(self.gpu()?, self.settings.profile.then_some(&self.name)))
    }

    fn declare(&self, slots: &mut Slots<Self>) {
        slots.synchronize().async_transfers().async_copies().events().optimize().offload();
    }
}

impl BufferType for WebGpuDevice {
    type Buffer = GpuBuffer;

    fn name(&self) -> String {
        self.name.clone()
    }

    /// Tensors start on binding boundaries, so that neighbours never have to share a binding.
    fn alignment(&self) -> usize {
        self.capabilities.binding_alignment.max(CACHE_LINE)
    }

    fn allocate(&self, size: usize) -> Result<GpuBuffer> {
        GpuBuffer::new(self.gpu()?, size)
    }

    fn declare(&self, slots: &mut BufferSlots<Self>) {
        slots.max_size(self.capabilities.buffer_bytes).copy_tensor();
    }
}

impl Offload for WebGpuDevice {
    fn wants(&self, node: &Node<'_>) -> bool {
        let [_, rows, planes, _] = node.output().shape();
        let columns = match node.op() {
            Op::GetRows { .. } => 0,
            Op::MulMatId(_) | Op::Rope(_) => planes,
            _ => rows,
        };
        columns >= COLUMNS_WORTH_AN_UPLOAD
    }
}

impl Events for WebGpuDevice {
    type Event = Mutex<Option<Mark>>;

    fn new_event(&self) -> Result<Self::Event> {
        Ok(Mutex::default())
    }

    fn record(&self, stream: &mut GpuStream, event: &Self::Event) -> Result<()> {
        *lock(event) = Some(stream.mark()?);
        Ok(())
    }

    /// Does nothing: all streams of a device share one queue, so the recorded work already precedes any later work.
    fn wait_in_stream(&self, _: &mut GpuStream, _: &Self::Event) -> Result<()> {
        Ok(())
    }

    fn wait(&self, event: &Self::Event) -> Result<()> {
        let mark = lock(event).clone();
        mark.map_or(Ok(()), |mark| mark.wait())
    }
}
