//! The plugin file, in which wgpu drives Vulkan or DirectX 12 and a thread blocks until the GPU is done.

use crate::engine::{Engine, Tier};
use ggml_plugin_sdk::{Error, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};
use wgpu::{Adapter, CommandBuffer, Device, DeviceDescriptor, DeviceType, PollType, Queue};

pub use pollster::block_on;
pub use wgpu::SubmissionIndex as Submission;

ggml_plugin_sdk::export_backend!(crate::WebGpu);

/// Whether a mapped buffer is written in place, rather than through a copy.
pub const MAPS_DIRECTLY: bool = true;
/// How long a read busy-polls before it blocks. Waking a blocked thread takes a large part of a small model's time per
/// token.
const SPIN: Duration = Duration::from_millis(5);

/// Every adapter of every API. `software` includes those that run on the CPU.
pub fn adapters(software: bool) -> Vec<Adapter> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.flags = wgpu::InstanceFlags::empty();
    // `WGPU_BACKEND` and wgpu's other variables apply.
    let instance = wgpu::Instance::new(descriptor.with_env());
    let mut adapters = block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    adapters.retain(|adapter| software || adapter.get_info().device_type != DeviceType::Cpu);
    adapters
}

pub async fn request_device(adapter: &Adapter, descriptor: &DeviceDescriptor<'_>) -> Result<(Device, Queue)> {
    #[cfg(not(target_vendor = "apple"))]
    if let Some(opened) = super::vulkan::open_with_compute_queue(adapter, descriptor) {
        return opened;
    }
    adapter.request_device(descriptor).await.map_err(Error::failed)
}

/// The highest tier whose shaders the shader compiler accepts.
#[cfg_attr(target_vendor = "apple", expect(unused_variables))]
pub fn highest_tier(adapter: &Adapter) -> Tier {
    #[cfg(not(target_vendor = "apple"))]
    if super::vulkan::accepts_spirv_1_6(adapter) {
        return Tier::Matrix;
    }
    Tier::Subgroup
}

/// Tells [`Timeline::receive`] that a value was sent. Nothing is needed here, since callbacks run inside a poll.
pub fn wake() {}

/// Submits work to a device's queue, and waits for it.
pub struct Timeline {
    spin: Duration,
}

impl Timeline {
    pub fn new(adapter: &Adapter) -> Self {
        // Do not busy-poll on a software adapter, which needs the CPU for its own work.
        Self { spin: if adapter.get_info().device_type == DeviceType::Cpu { Duration::ZERO } else { SPIN } }
    }

    pub fn submit(&self, engine: &Engine, commands: impl IntoIterator<Item = CommandBuffer>) -> Result<Submission> {
        let submission = engine.queue.submit(commands);
        engine.check()?;
        submission.ok_or_else(|| engine.lose("the GPU takes no more work"))
    }

    pub fn wait(&self, engine: &Engine, submission: Submission) -> Result<()> {
        poll(engine, PollType::Wait { submission_index: Some(submission), timeout: None })
    }

    /// Waits for the value that a wgpu callback sends once `submission` has finished.
    pub fn receive<T>(&self, engine: &Engine, submission: Submission, receiver: &Receiver<T>) -> Result<T> {
        let spin_until = Instant::now() + self.spin;
        loop {
            // The callback may run inside another thread's poll, so keep checking the channel.
            match receiver.try_recv() {
                Err(TryRecvError::Empty) if Instant::now() < spin_until => poll(engine, PollType::Poll)?,
                Err(TryRecvError::Empty) => self.wait(engine, submission.clone())?,
                outcome => {
                    let value = outcome.map_err(Error::failed)?;
                    return engine.check().map(|()| value);
                }
            }
        }
    }
}

fn poll(engine: &Engine, kind: PollType) -> Result<()> {
    engine.check()?;
    // wgpu panics if the driver fails during a wait.
    let polled = catch_unwind(AssertUnwindSafe(|| engine.device.poll(kind)));
    engine.check()?;
    let polled = polled.map_err(|_| engine.lose("the driver failed while the GPU was working"))?;
    polled.map(drop).map_err(Error::failed)
}
