//! Turns graphs into GPU commands. Nothing here blocks on the GPU or depends on ggml's buffers, so it is the same in
//! a browser.
//!
//! A graph is lowered to [`Kernel`](kernel::Kernel)s, each of which names a shader, its settings and its operands. A
//! [`Plan`] creates the pipelines and bind groups for those kernels once, and is recorded into command buffers each
//! time the graph runs.

pub mod bad_index;
mod bindings;
mod capabilities;
mod cells;
mod codebooks;
mod dispatch;
#[cfg(test)]
mod emulation;
#[cfg(test)]
mod float_tests;
mod format;
mod kernel;
mod lowering;
#[cfg(test)]
mod matrix_emulation;
#[cfg(test)]
mod matrix_tests;
mod modules;
mod operand;
mod ops;
mod pipelines;
mod plan;
#[cfg(not(any(target_vendor = "apple", target_family = "wasm")))]
mod spirv;
#[cfg(test)]
mod subgroup_tests;
mod submissions;
mod templates;
#[cfg(test)]
mod translation_tests;

pub use capabilities::{Capabilities, Tier};
#[cfg(test)]
pub use emulation::test_core;
pub use format::Format;
pub use lowering::{Placement, lower, supports};
pub use operand::PerScratch;
pub use ops::{order_for_fusion, repackable_operand};
pub use plan::Plan;
pub use submissions::GIGAFLOP;

use codebooks::Codebooks;
use ggml_plugin_sdk::{Core, Error, Result};
use pipelines::Pipelines;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// The sizes of the blocks of memory that small buffers share. A larger buffer gets its own, so little is wasted.
const SHARED_BLOCK_BYTES: Range<u64> = 4 << 20..8 << 20;

/// An open device, and the shaders compiled for it.
pub struct Engine {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub capabilities: Capabilities,
    /// The buffer in which kernels record an out-of-range index. See [`bad_index`].
    pub bad_index: wgpu::Buffer,
    core: &'static Core,
    codebooks: Codebooks,
    pipelines: Pipelines,
    /// The first asynchronous error from wgpu, or the loss of the device. Work may have been dropped, so no later
    /// result can be trusted.
    fault: Arc<OnceLock<Error>>,
}

impl Engine {
    pub async fn open(core: &'static Core, adapter: &wgpu::Adapter, capabilities: Capabilities) -> Result<Self> {
        let descriptor = wgpu::DeviceDescriptor {
            required_features: capabilities.features,
            // wgpu then rejects a shader that needs more workgroup memory than its tier has.
            required_limits: wgpu::Limits {
                max_compute_workgroup_storage_size: capabilities.workgroup_bytes as u32,
                ..adapter.limits()
            },
            // SAFETY: this accepts that wgpu's experimental features may have bugs that cause undefined behaviour.
            // The only one requested is cooperative matrices, and only this crate's own shaders use it.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            memory_hints: wgpu::MemoryHints::Manual { suballocated_device_memory_block_size: SHARED_BLOCK_BYTES },
            ..Default::default()
        };
        let (device, queue) = crate::platform::request_device(adapter, &descriptor).await?;
        let fault = Arc::<OnceLock<Error>>::default();
        let (on_error, on_loss) = (fault.clone(), fault.clone());
        device.on_uncaptured_error(Arc::new(move |error| {
            on_error.get_or_init(|| translate(error));
        }));
        device.set_device_lost_callback(move |_, message| {
            on_loss.get_or_init(|| Error::DeviceLost(message));
        });
        let bad_index = device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: bad_index::RECORD_BYTES as u64,
            usage: TENSOR_USAGE,
            mapped_at_creation: false,
        });
        Ok(Self {
            device,
            queue,
            capabilities,
            bad_index,
            core,
            codebooks: Codebooks::default(),
            pipelines: Pipelines::default(),
            fault,
        })
    }

    /// Fails if the device has been lost or wgpu has reported an error.
    pub fn check(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    /// Marks the device as lost, so that every later call fails too. wgpu reports some losses late or not at all.
    pub fn lose(&self, why: &str) -> Error {
        self.fault.get_or_init(|| Error::DeviceLost(why.into())).clone()
    }

    /// Allocates a buffer. Running out of memory is an error that leaves the device usable.
    pub async fn allocate(&self, bytes: usize, usage: wgpu::BufferUsages) -> Result<wgpu::Buffer> {
        let limit = self.capabilities.buffer_bytes;
        if bytes > limit {
            return Err(Error::OutOfMemory(format!("{bytes} bytes, where one buffer holds at most {limit}")));
        }
        let scope = self.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        // Round up, because shaders read whole 16-byte vectors.
        let size = bytes.next_multiple_of(16) as u64;
        let buffer =
            self.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false });
        match scope.pop().await {
            Some(_) => Err(Error::OutOfMemory(format!("the GPU has no room for {bytes} bytes"))),
            None => self.check().map(|()| buffer),
        }
    }

    /// How many shaders have been compiled.
    pub fn shader_count(&self) -> usize {
        self.pipelines.len()
    }
}

/// The wgpu usage flags of a buffer that holds tensors.
pub const TENSOR_USAGE: wgpu::BufferUsages =
    wgpu::BufferUsages::STORAGE.union(wgpu::BufferUsages::COPY_SRC).union(wgpu::BufferUsages::COPY_DST);

fn translate(error: wgpu::Error) -> Error {
    match error {
        wgpu::Error::OutOfMemory { source } => Error::OutOfMemory(source.to_string()),
        other => Error::failed(other),
    }
}
