//! Reusable staging buffers for large writes. wgpu's `write_buffer` allocates new staging memory on every call.

use crate::gpu::{Gpu, Mapping};
use crate::platform::block_on;
use ggml_plugin_sdk::{Error, Result};
use std::collections::VecDeque;
use wgpu::BufferUsages;

/// Double buffering: the CPU fills one staging buffer while the GPU copies from the other.
const BUFFERS: usize = 2;
/// Larger buffers are no faster, and most drivers put them in the GPU's memory.
const BUFFER_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Uploads(VecDeque<(wgpu::Buffer, Mapping)>);

impl Uploads {
    /// Queues a word-aligned write.
    pub fn write(&mut self, gpu: &Gpu, target: &wgpu::Buffer, start: usize, data: &[u8]) -> Result<()> {
        let mut chunks = (start..).step_by(BUFFER_BYTES).zip(data.chunks(BUFFER_BYTES));
        chunks.try_for_each(|(at, chunk)| self.write_chunk(gpu, target, at, chunk))
    }

    fn write_chunk(&mut self, gpu: &Gpu, target: &wgpu::Buffer, start: usize, data: &[u8]) -> Result<()> {
        let (staging, mapping) = match self.0.len() {
            BUFFERS => self.0.pop_front().expect("a buffer"),
            _ => {
                let usage = BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC;
                let staging = block_on(gpu.engine.allocate(BUFFER_BYTES, usage))?;
                let mapping = Mapping::start(&staging, wgpu::MapMode::Write, BUFFER_BYTES, gpu.flush()?);
                (staging, mapping)
            }
        };
        mapping.wait(gpu)?;
        let len = data.len() as u64;
        staging.get_mapped_range_mut(..len).map_err(Error::failed)?.copy_from_slice(data);
        staging.unmap();
        let submission = gpu.encode(|encoder| encoder.copy_buffer_to_buffer(&staging, 0, target, start as u64, len))?;
        let mapping = Mapping::start(&staging, wgpu::MapMode::Write, BUFFER_BYTES, submission);
        self.0.push_back((staging, mapping));
        Ok(())
    }
}
