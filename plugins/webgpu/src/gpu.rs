//! An open device, with the blocking operations that the engine leaves out: waiting, uploads and downloads.

use crate::engine::{Capabilities, Engine};
use crate::lock;
use crate::platform::{self, Submission, Timeline, block_on};
use crate::uploads::Uploads;
use ggml_plugin_sdk::{Core, Error, Result};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, mpsc};
use wgpu::BufferUsages;

/// The size limit of a staging buffer. Small writes also wait for the GPU once they have queued this many bytes.
pub const STAGING_BYTES: usize = 16 << 20;
/// Writes of at least this size go through the reusable staging buffers of [`Uploads`].
const LARGE_WRITE: usize = 1 << 20;
/// How many staging buffers are kept for later reads.
const SPARE_STAGING: usize = 5;
/// WebGPU requires the offsets and sizes of copies to be multiples of this.
const WORD: usize = wgpu::COPY_BUFFER_ALIGNMENT as usize;

#[derive(Default)]
pub struct Counters {
    pub allocated_bytes: AtomicUsize,
    pub dispatches: AtomicUsize,
    pub fused_nodes: AtomicUsize,
    pub plans_built: AtomicUsize,
    pub plans_reused: AtomicUsize,
    pub shared_bindings: AtomicUsize,
    pub submissions: AtomicUsize,
    pub tensors_repacked: AtomicUsize,
    pub tensors_restored: AtomicUsize,
}

pub struct Gpu {
    pub engine: Engine,
    pub counters: Counters,
    /// Incremented when a buffer is freed or a tensor's layout changes. Plans from an earlier epoch are stale.
    pub epoch: AtomicUsize,
    uploads: Mutex<Uploads>,
    /// The bytes that small writes have queued since they last waited for the GPU.
    queued_bytes: AtomicUsize,
    spare_staging: Mutex<Vec<wgpu::Buffer>>,
    timeline: Timeline,
    /// Held during the read-modify-write of a partial word, at either end of an unaligned write.
    patching: Mutex<()>,
}

/// A pending read from the GPU into a staging buffer.
pub struct Download {
    staging: wgpu::Buffer,
    bytes: Range<usize>,
    mapping: Mapping,
}

/// A pending mapping of a staging buffer, which completes when a submission has finished.
pub struct Mapping {
    submission: Submission,
    mapped: mpsc::Receiver<Result<(), wgpu::BufferAsyncError>>,
}

impl Mapping {
    pub fn start(staging: &wgpu::Buffer, mode: wgpu::MapMode, len: usize, submission: Submission) -> Self {
        let (sender, mapped) = mpsc::channel();
        staging.map_async(mode, ..len as u64, move |outcome| {
            drop(sender.send(outcome));
            platform::wake();
        });
        Self { submission, mapped }
    }

    pub fn wait(self, gpu: &Gpu) -> Result<()> {
        gpu.timeline.receive(&gpu.engine, self.submission, &self.mapped)?.map_err(Error::failed)
    }
}

impl Gpu {
    pub fn open(core: &'static Core, adapter: &wgpu::Adapter, capabilities: Capabilities) -> Result<Self> {
        Ok(Self {
            engine: block_on(Engine::open(core, adapter, capabilities))?,
            counters: Counters::default(),
            epoch: AtomicUsize::new(0),
            uploads: Mutex::default(),
            queued_bytes: AtomicUsize::new(0),
            spare_staging: Mutex::default(),
            timeline: Timeline::new(adapter),
            patching: Mutex::default(),
        })
    }

    pub fn counts(&self) -> [(&'static str, usize); 10] {
        let counters = &self.counters;
        [
            ("allocated_bytes", counters.allocated_bytes.load(Relaxed)),
            ("dispatches", counters.dispatches.load(Relaxed)),
            ("fused_nodes", counters.fused_nodes.load(Relaxed)),
            ("plans_built", counters.plans_built.load(Relaxed)),
            ("plans_reused", counters.plans_reused.load(Relaxed)),
            ("shaders", self.engine.shader_count()),
            ("shared_bindings", counters.shared_bindings.load(Relaxed)),
            ("submissions", counters.submissions.load(Relaxed)),
            ("tensors_repacked", counters.tensors_repacked.load(Relaxed)),
            ("tensors_restored", counters.tensors_restored.load(Relaxed)),
        ]
    }

    /// Submits commands, which run after all writes queued so far.
    pub fn submit(&self, commands: impl IntoIterator<Item = wgpu::CommandBuffer>) -> Result<Submission> {
        self.timeline.submit(&self.engine, commands)
    }

    pub fn encode(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<Submission> {
        let mut encoder = self.engine.device.create_command_encoder(&Default::default());
        record(&mut encoder);
        self.submit([encoder.finish()])
    }

    /// Submits the queued writes, with an empty command buffer: some drivers hang on a submission that has none.
    pub fn flush(&self) -> Result<Submission> {
        self.encode(|_| {})
    }

    pub fn wait(&self, submission: Submission) -> Result<()> {
        self.timeline.wait(&self.engine, submission)
    }

    /// Queues a write of any offset and length. `data` has been copied when this returns.
    pub fn write(&self, buffer: &wgpu::Buffer, start: usize, data: &[u8]) -> Result<()> {
        let (head, rest) = data.split_at((start.next_multiple_of(WORD) - start).min(data.len()));
        let (middle, tail) = rest.split_at(rest.len() / WORD * WORD);
        self.patch(buffer, start, head)?;
        self.patch(buffer, start + data.len() - tail.len(), tail)?;
        for (at, chunk) in (start + head.len()..).step_by(STAGING_BYTES).zip(middle.chunks(STAGING_BYTES)) {
            if platform::MAPS_DIRECTLY && chunk.len() >= LARGE_WRITE {
                lock(&self.uploads).write(self, buffer, at, chunk)?;
                continue;
            }
            self.engine.queue.write_buffer(buffer, at as u64, chunk);
            // Each write holds staging memory until the GPU has consumed it, so wait from time to time to bound that
            // memory.
            if self.queued_bytes.fetch_add(chunk.len(), Relaxed) + chunk.len() >= STAGING_BYTES {
                self.queued_bytes.store(0, Relaxed);
                self.wait(self.flush()?)?;
            }
        }
        self.engine.check()
    }

    /// Writes part of one word, by reading the word back and rewriting it.
    fn patch(&self, buffer: &wgpu::Buffer, start: usize, data: &[u8]) -> Result<()> {
        if !data.is_empty() {
            let _alone = lock(&self.patching);
            let (mut word, inside) = ([0; WORD], start % WORD);
            self.read(buffer, start - inside, &mut word)?;
            word[inside..inside + data.len()].copy_from_slice(data);
            self.engine.queue.write_buffer(buffer, (start - inside) as u64, &word);
        }
        Ok(())
    }

    pub fn fill(&self, buffer: &wgpu::Buffer, bytes: Range<usize>, value: u8) -> Result<()> {
        if value == 0 && is_whole_words(&bytes) {
            let (start, len) = (bytes.start as u64, bytes.len() as u64);
            return self.encode(|encoder| encoder.clear_buffer(buffer, start, Some(len))).map(drop);
        }
        let chunk = vec![value; bytes.len().min(STAGING_BYTES)];
        let mut starts = bytes.clone().step_by(STAGING_BYTES);
        starts.try_for_each(|start| self.write(buffer, start, &chunk[..chunk.len().min(bytes.end - start)]))
    }

    pub fn read(&self, buffer: &wgpu::Buffer, start: usize, data: &mut [u8]) -> Result<()> {
        for (at, chunk) in (start..).step_by(STAGING_BYTES).zip(data.chunks_mut(STAGING_BYTES)) {
            let download = self.start_download(buffer, at..at + chunk.len())?;
            self.finish_download(download, |bytes| chunk.copy_from_slice(bytes))?;
        }
        Ok(())
    }

    pub fn start_download(&self, buffer: &wgpu::Buffer, bytes: Range<usize>) -> Result<Download> {
        Ok(self.start_downloads(&[(buffer, bytes)])?.remove(0))
    }

    /// Starts downloading several ranges in one submission.
    pub fn start_downloads(&self, sources: &[(&wgpu::Buffer, Range<usize>)]) -> Result<Vec<Download>> {
        let mut encoder = self.engine.device.create_command_encoder(&Default::default());
        let mut copies = Vec::with_capacity(sources.len());
        for (buffer, bytes) in sources {
            let first = bytes.start / WORD * WORD;
            let len = bytes.end.next_multiple_of(WORD) - first;
            let staging = self.staging_for_reading(len)?;
            encoder.copy_buffer_to_buffer(buffer, first as u64, &staging, 0, len as u64);
            copies.push((staging, bytes.start - first..bytes.end - first, len));
        }
        let submission = self.submit([encoder.finish()])?;
        let downloads = copies.into_iter().map(|(staging, bytes, len)| {
            let mapping = Mapping::start(&staging, wgpu::MapMode::Read, len, submission.clone());
            Download { staging, bytes, mapping }
        });
        Ok(downloads.collect())
    }

    fn staging_for_reading(&self, len: usize) -> Result<wgpu::Buffer> {
        let spare = {
            let mut spares = lock(&self.spare_staging);
            spares.iter().position(|spare| spare.size() >= len as u64).map(|index| spares.remove(index))
        };
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        spare.map_or_else(|| block_on(self.engine.allocate(len, usage)), Ok)
    }

    pub fn finish_download<T>(&self, download: Download, deliver: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let Download { staging, bytes, mapping } = download;
        mapping.wait(self)?;
        let delivered = deliver(
            &staging.get_mapped_range(..bytes.end.next_multiple_of(WORD) as u64).map_err(Error::failed)?[bytes],
        );
        staging.unmap();
        if staging.size() <= (STAGING_BYTES + 16) as u64 {
            let mut spares = lock(&self.spare_staging);
            spares.push(staging);
            spares.sort_by_key(wgpu::Buffer::size);
            if spares.len() > SPARE_STAGING {
                spares.remove(0);
            }
        }
        Ok(delivered)
    }
}

pub fn is_whole_words(bytes: &Range<usize>) -> bool {
    bytes.start.is_multiple_of(WORD) && bytes.end.is_multiple_of(WORD)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{TENSOR_USAGE, Tier};

    #[test]
    fn a_lost_device_fails_every_call_with_its_status() {
        let adapter = crate::adapters::find(true).remove(0);
        let gpu = Gpu::open(crate::engine::test_core(), &adapter, Capabilities::of(&adapter, Tier::Matrix)).unwrap();
        let allocate = || block_on(gpu.engine.allocate(64, TENSOR_USAGE));
        let buffer = allocate().unwrap();
        gpu.read(&buffer, 0, &mut [0; 8]).unwrap();
        gpu.engine.device.destroy();
        let outcomes = [
            gpu.read(&buffer, 0, &mut [0; 8]),
            gpu.write(&buffer, 0, &[1; 8]),
            gpu.fill(&buffer, 0..8, 0),
            gpu.flush().map(drop),
            allocate().map(drop),
        ];
        assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::DeviceLost(_)))), "{outcomes:?}");
    }
}
