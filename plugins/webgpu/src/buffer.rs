//! Tensor buffers in GPU memory, and the tracking of which tensors in them are repacked.
//!
//! A quantized tensor that is written in one call is repacked into a layout with aligned loads (see [`Format`]).
//! Matmuls and GET_ROWS read that layout directly. Any other use restores ggml's layout first, so applications never
//! see the difference.

use crate::engine::{Format, Placement, TENSOR_USAGE};
use crate::gpu::{Gpu, STAGING_BYTES, is_whole_words};
use crate::lock;
use crate::platform::{Submission, block_on};
use ggml_plugin_sdk::{Buffer, BufferUsage, CopyTensor, Error, Region, Result, Tensor};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

/// The byte range, type and row length of one repacked tensor.
#[derive(Clone)]
struct Repacked {
    bytes: Range<usize>,
    format: &'static Format,
    width: usize,
}

impl Repacked {
    /// Splits the tensor into ranges of whole rows that each fit a staging buffer.
    fn chunks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (row, end) = (self.format.row_bytes(self.width), self.bytes.end);
        let step = (STAGING_BYTES / row).max(1) * row;
        self.bytes.clone().step_by(step).map(move |start| start..end.min(start + step))
    }

    /// Whether `tensor`, at offset `start` in the buffer, consists of whole rows of this repacked tensor.
    fn holds(&self, tensor: Tensor<'_>, start: usize) -> bool {
        let row = self.format.row_bytes(self.width);
        (tensor.ty(), tensor.shape()[0]) == (self.format.ty, self.width)
            && tensor.has_contiguous_rows()
            && start >= self.bytes.start
            && start + tensor.byte_len() <= self.bytes.end
            && [start - self.bytes.start].iter().chain(&tensor.strides()[1..]).all(|bytes| bytes.is_multiple_of(row))
    }
}

pub struct GpuBuffer {
    gpu: Arc<Gpu>,
    buffer: wgpu::Buffer,
    /// The repacked tensors, keyed by their offset in the buffer. Their ranges never overlap.
    repacked: Mutex<BTreeMap<usize, Repacked>>,
}

impl GpuBuffer {
    pub fn new(gpu: Arc<Gpu>, size: usize) -> Result<Self> {
        let buffer = block_on(gpu.engine.allocate(size, TENSOR_USAGE))?;
        gpu.counters.allocated_bytes.fetch_add(buffer.size() as usize, Relaxed);
        Ok(Self { gpu, buffer, repacked: Mutex::default() })
    }

    /// The buffer that holds `tensor` and the tensor's offset in it. Fails unless the buffer belongs to `gpu`.
    pub fn of<'a>(gpu: &Arc<Gpu>, tensor: Tensor<'a>) -> Result<(&'a Self, usize)> {
        let (buffer, start) = tensor.locate::<Self>()?;
        match Arc::ptr_eq(&buffer.gpu, gpu) {
            true => Ok((buffer, start)),
            false => Err(Error::Failed(format!("{tensor:?} lies on another GPU"))),
        }
    }

    pub fn placement(&self, tensor: Tensor<'_>, offset: usize) -> Placement<'_> {
        let repacked = !self.repacked_in(&(offset..offset + tensor.byte_len())).is_empty();
        Placement { buffer: &self.buffer, offset, repacked }
    }

    /// Restores ggml's layout for a tensor, unless its kernel `reads_repacked` rows and the tensor consists of whole
    /// repacked rows.
    pub fn prepare(&self, tensor: Tensor<'_>, start: usize, reads_repacked: bool) -> Result<()> {
        let bytes = start..start + tensor.byte_len();
        match &self.repacked_in(&bytes)[..] {
            [rows] if reads_repacked && rows.holds(tensor, start) => Ok(()),
            _ => self.plain(&bytes).map(drop),
        }
    }

    /// Restores ggml's layout for every repacked tensor that overlaps `bytes`, and returns the wgpu buffer.
    pub fn plain(&self, bytes: &Range<usize>) -> Result<&wgpu::Buffer> {
        self.release(bytes, false).map(|()| &self.buffer)
    }

    fn repacked_in(&self, bytes: &Range<usize>) -> Vec<Repacked> {
        overlapping(&lock(&self.repacked), bytes)
    }

    /// Stops treating the tensors that overlap `bytes` as repacked, and restores ggml's layout for them. With
    /// `overwriting`, tensors that lie entirely inside `bytes` are not restored, since the caller replaces their
    /// contents.
    fn release(&self, bytes: &Range<usize>, overwriting: bool) -> Result<()> {
        // The lock is held throughout, so that no other thread sees a half-restored tensor.
        let mut repacked = lock(&self.repacked);
        for rows in overlapping(&repacked, bytes) {
            if !(overwriting && bytes.start <= rows.bytes.start && rows.bytes.end <= bytes.end) {
                for chunk in rows.chunks() {
                    let mut plain = vec![0; chunk.len()];
                    self.read_rows(&rows, chunk.start, &mut plain)?;
                    self.gpu.write(&self.buffer, chunk.start, &plain)?;
                }
                self.gpu.counters.tensors_restored.fetch_add(1, Relaxed);
            }
            repacked.remove(&rows.bytes.start);
            self.gpu.epoch.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    fn read_rows(&self, rows: &Repacked, start: usize, plain: &mut [u8]) -> Result<()> {
        let download = self.gpu.start_download(&self.buffer, start..start + plain.len())?;
        self.gpu.finish_download(download, |repacked| rows.format.restore(rows.width, repacked, plain))
    }

    /// Queues a GPU-side copy of `source` to offset `start`. Returns `None` if WebGPU's buffer copy cannot do it: the
    /// source is on another device, in this same buffer or repacked, or a range is not word-aligned.
    pub fn copy_from(&self, source: Tensor<'_>, start: usize) -> Result<Option<Submission>> {
        let Ok((from, from_start)) = Self::of(&self.gpu, source) else { return Ok(None) };
        let (read, written) = (from_start..from_start + source.byte_len(), start..start + source.byte_len());
        let direct = is_whole_words(&read) && is_whole_words(&written) && from.repacked_in(&read).is_empty();
        if !direct || from.buffer == self.buffer {
            return Ok(None);
        }
        self.release(&written, true)?;
        let submission = self.gpu.encode(|encoder| {
            encoder.copy_buffer_to_buffer(
                &from.buffer,
                read.start as u64,
                &self.buffer,
                start as u64,
                read.len() as u64,
            );
        });
        submission.map(Some)
    }
}

fn overlapping(repacked: &BTreeMap<usize, Repacked>, bytes: &Range<usize>) -> Vec<Repacked> {
    let before_the_end = repacked.range(..bytes.end).rev().map(|(_, rows)| rows);
    before_the_end.take_while(|rows| rows.bytes.end > bytes.start).cloned().collect()
}

/// Describes the region as a repacked tensor, if it is a whole tensor whose type benefits from repacking. Tensors in
/// compute buffers are short-lived, so they are never repacked.
fn worth_repacking(region: &Region<'_>) -> Option<Repacked> {
    let (tensor, width) = (region.tensor, region.tensor.shape()[0]);
    let format = Format::of(tensor.ty()).filter(|format| format.gains_from_repacking(width))?;
    let whole = region.len == tensor.byte_len() && tensor.view_of().is_none() && tensor.is_contiguous();
    (whole && tensor.usage() != BufferUsage::Compute).then(|| Repacked { bytes: region.range(), format, width })
}

impl Buffer for GpuBuffer {
    fn write(&self, region: Region<'_>, data: &[u8]) -> Result<()> {
        let bytes = region.range();
        self.release(&bytes, true)?;
        let Some(rows) = worth_repacking(&region) else { return self.gpu.write(&self.buffer, bytes.start, data) };
        let mut repacked = Vec::new();
        for chunk in rows.chunks() {
            repacked.resize(chunk.len(), 0);
            rows.format.repack(rows.width, &data[chunk.start - bytes.start..][..chunk.len()], &mut repacked);
            self.gpu.write(&self.buffer, chunk.start, &repacked)?;
        }
        lock(&self.repacked).insert(bytes.start, rows);
        self.gpu.epoch.fetch_add(1, Relaxed);
        self.gpu.counters.tensors_repacked.fetch_add(1, Relaxed);
        Ok(())
    }

    fn read(&self, region: Region<'_>, data: &mut [u8]) -> Result<()> {
        let bytes = region.range();
        match &self.repacked_in(&bytes)[..] {
            [rows] if rows.bytes == bytes => rows.chunks().try_for_each(|chunk| {
                self.read_rows(rows, chunk.start, &mut data[chunk.start - bytes.start..][..chunk.len()])
            }),
            _ => self.gpu.read(self.plain(&bytes)?, bytes.start, data),
        }
    }

    fn fill(&self, region: Region<'_>, value: u8) -> Result<()> {
        self.release(&region.range(), true)?;
        self.gpu.fill(&self.buffer, region.range(), value)
    }

    fn clear(&self, value: u8) -> Result<()> {
        let all = 0..self.buffer.size() as usize;
        self.release(&all, true)?;
        self.gpu.fill(&self.buffer, all, value)
    }
}

impl CopyTensor for GpuBuffer {
    fn copy_tensor(&self, source: Tensor<'_>, target: Region<'_>) -> Result<bool> {
        Ok(self.copy_from(source, target.tensor_start)?.is_some())
    }
}

impl Drop for GpuBuffer {
    /// Stale plans still hold references to the wgpu buffer, so it is destroyed explicitly to free its memory once the
    /// GPU has finished with it.
    fn drop(&mut self) {
        self.gpu.epoch.fetch_add(1, Relaxed);
        self.gpu.counters.allocated_bytes.fetch_sub(self.buffer.size() as usize, Relaxed);
        // Without this, wgpu could free the buffer while another thread is submitting a queued write to it.
        if let Ok(last_use) = self.gpu.flush() {
            self.buffer.destroy();
            // A lost device is recorded in the engine, and the next graph reports it.
            let _ = self.gpu.wait(last_use);
        }
    }
}
