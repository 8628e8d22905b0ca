//! A stream: graphs and transfers on the device's one queue, and waiting for them.

use crate::buffer::GpuBuffer;
use crate::engine::{self, bad_index};
use crate::gpu::{Download, Gpu};
use crate::lock;
use crate::plans::{Cached, Plans};
use crate::profile::Profile;
use ggml_plugin_sdk::{
    AsyncCopy, AsyncTransfers, Buffer, Graph, GraphEditor, Optimize, PendingRead, Region, Result, Stream, Synchronize,
    Tensor,
};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use wgpu::SubmissionIndex;

/// The most submissions that a stream leaves unfinished. Each holds command memory.
const MOST_IN_FLIGHT: usize = 32;

type Reads = Arc<Mutex<VecDeque<(Download, Target)>>>;

/// What a download is for.
enum Target {
    Application(PendingRead),
    BadIndexCheck,
}

pub struct GpuStream {
    gpu: Arc<Gpu>,
    plans: Plans,
    in_flight: VecDeque<SubmissionIndex>,
    reads: Reads,
    /// A graph with indices has run since the record of bad ones was last fetched.
    indices_unchecked: bool,
    profile: Option<Profile>,
}

/// A point in a stream that any thread can wait for.
#[derive(Clone)]
pub struct Mark {
    gpu: Arc<Gpu>,
    submission: Option<SubmissionIndex>,
    reads: Reads,
}

impl Mark {
    pub fn wait(self) -> Result<()> {
        // Held while they are delivered, so that a second waiter cannot return before that.
        let mut reads = lock(&self.reads);
        while let Some((download, target)) = reads.pop_front() {
            match target {
                Target::Application(read) => self.gpu.finish_download(download, |bytes| read.complete(bytes))?,
                Target::BadIndexCheck => self.gpu.finish_download(download, bad_index::check)??,
            }
        }
        drop(reads);
        self.submission.map_or(Ok(()), |submission| self.gpu.wait(submission))
    }
}

/// The steps of each submission. The first are few, so that the GPU starts while the rest are prepared.
fn batches(steps: usize) -> impl Iterator<Item = Range<usize>> {
    let next = |last: &Range<usize>| Some(last.end..last.end + (4 * last.len()).min(128));
    std::iter::successors(Some(0..8), next)
        .take_while(move |batch| batch.start < steps)
        .map(move |batch| batch.start..batch.end.min(steps))
}

impl GpuStream {
    /// With a name, the stream is profiled under it.
    pub fn new(gpu: Arc<Gpu>, profiled_as: Option<&str>) -> Self {
        let profile = profiled_as.map(|name| Profile::new(&gpu, name));
        Self {
            gpu,
            plans: Plans::default(),
            in_flight: VecDeque::new(),
            reads: Reads::default(),
            indices_unchecked: false,
            profile,
        }
    }

    pub fn mark(&mut self) -> Result<Mark> {
        self.queue_reads(None)?;
        Ok(Mark { gpu: self.gpu.clone(), submission: self.in_flight.back().cloned(), reads: self.reads.clone() })
    }

    /// Queues a read, if there is one, behind the record of bad indices, if that is due. A bad index fails the read too.
    fn queue_reads(&mut self, read: Option<((&wgpu::Buffer, Range<usize>), Target)>) -> Result<()> {
        let check = ((&self.gpu.engine.bad_index, 0..bad_index::RECORD_BYTES), Target::BadIndexCheck);
        let check = std::mem::take(&mut self.indices_unchecked).then_some(check);
        let (sources, targets): (Vec<_>, Vec<_>) = check.into_iter().chain(read).unzip();
        if !sources.is_empty() {
            let downloads = self.gpu.start_downloads(&sources)?;
            lock(&self.reads).extend(downloads.into_iter().zip(targets));
        }
        Ok(())
    }

    /// A graph that came twice will likely come again, so its next commands are recorded while the GPU is busy.
    fn record_ahead(&mut self) {
        let repeats = |cached: &&mut Cached| cached.runs > 1 && cached.recorded.is_empty();
        if let Some(cached) = self.plans.latest(&self.gpu).filter(repeats) {
            let batches = batches(cached.plan.len());
            cached.recorded = batches.map(|steps| cached.plan.record(&self.gpu.engine, steps, None)).collect();
        }
    }
}

fn track(gpu: &Gpu, in_flight: &mut VecDeque<SubmissionIndex>, submission: SubmissionIndex) -> Result<()> {
    in_flight.push_back(submission);
    let excess = in_flight.len().saturating_sub(MOST_IN_FLIGHT);
    in_flight.drain(..excess).try_for_each(|oldest| gpu.wait(oldest))
}

impl Stream for GpuStream {
    fn compute(&mut self, graph: &mut Graph<'_>) -> Result<()> {
        let gpu = &self.gpu;
        gpu.engine.check()?;
        let cached = self.plans.for_graph(gpu, graph, self.profile.is_some())?;
        let plan = &cached.plan;
        gpu.counters.dispatches.fetch_add(plan.len(), Relaxed);
        gpu.counters.fused_nodes.fetch_add(plan.fused_nodes, Relaxed);
        self.indices_unchecked |= plan.checks_indices;
        if let Some(profile) = &mut self.profile {
            return profile.run(gpu, plan);
        }
        cached.runs += 1;
        let mut recorded = std::mem::take(&mut cached.recorded).into_iter();
        for steps in batches(plan.len()) {
            let commands = recorded.next().unwrap_or_else(|| plan.record(&gpu.engine, steps, None));
            track(gpu, &mut self.in_flight, gpu.submit([commands])?)?;
        }
        gpu.engine.check()
    }
}

impl Synchronize for GpuStream {
    /// Writes need no waiting for: their data is staged, and whatever follows in the queue sees it.
    fn synchronize(&mut self) -> Result<()> {
        let mark = self.mark()?;
        if !self.in_flight.is_empty() {
            self.record_ahead();
        }
        self.in_flight.clear();
        mark.wait()
    }
}

impl AsyncTransfers for GpuStream {
    fn write_async(&mut self, region: Region<'_>, data: &[u8]) -> Result<()> {
        GpuBuffer::of(&self.gpu, region.tensor)?.0.write(region, data)
    }

    fn read_async(&mut self, region: Region<'_>, target: PendingRead) -> Result<()> {
        let buffer = GpuBuffer::of(&self.gpu, region.tensor)?.0.plain(&region.range())?;
        self.queue_reads(Some(((buffer, region.range()), Target::Application(target))))
    }
}

impl AsyncCopy for GpuStream {
    fn copy_async(&mut self, _: Option<&mut Self>, source: Tensor<'_>, target: Tensor<'_>) -> Result<bool> {
        let Ok((buffer, start)) = GpuBuffer::of(&self.gpu, target) else { return Ok(false) };
        let Some(submission) = buffer.copy_from(source, start)? else { return Ok(false) };
        track(&self.gpu, &mut self.in_flight, submission).map(|()| true)
    }
}

impl Optimize for GpuStream {
    fn optimize(&mut self, editor: &mut GraphEditor<'_>) -> Result<()> {
        engine::gather_siblings(editor.graph()).map_or(Ok(()), |order| editor.reorder(&order))
    }
}
