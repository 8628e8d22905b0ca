//! A stream (a ggml backend instance): submits graphs and transfers to the device's single queue, and waits for them.

use crate::buffer::GpuBuffer;
use crate::engine::{self, bad_index};
use crate::gpu::{Download, Gpu};
use crate::lock;
use crate::plans::{Cached, Plans};
use crate::platform::Submission;
use crate::profile::Profile;
use ggml_plugin_sdk::{
    AsyncCopy, AsyncTransfers, Buffer, Graph, GraphEditor, Optimize, PendingRead, Region, Result, Stream, Synchronize,
    Tensor,
};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

/// The limit on a stream's unfinished submissions, each of which holds command buffer memory.
const MOST_IN_FLIGHT: usize = 32;
/// The most steps in a submission that the GPU may be waiting for while it is recorded.
const BATCH_STEPS: usize = 32;

type Reads = Arc<Mutex<VecDeque<(Download, Target)>>>;

/// The destination of a download.
enum Target {
    Application(PendingRead),
    BadIndexCheck,
}

pub struct GpuStream {
    gpu: Arc<Gpu>,
    plans: Plans,
    in_flight: VecDeque<Submission>,
    reads: Reads,
    /// Whether a graph that checks indices has run since the bad-index record was last downloaded.
    indices_unchecked: bool,
    profile: Option<Profile>,
}

/// A point in a stream that any thread can wait for.
#[derive(Clone)]
pub struct Mark {
    gpu: Arc<Gpu>,
    submission: Option<Submission>,
    reads: Reads,
}

impl Mark {
    pub fn wait(self) -> Result<()> {
        // The lock is held while the reads are delivered, so that a second waiter cannot return before they are.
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

impl GpuStream {
    /// Opens a stream. If `profiled_as` is given, the stream is profiled under that device name.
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

    /// Queues a download of the bad-index record, if one is due, followed by `read`, if given. The record comes first
    /// so that a bad index fails the read too.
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

    /// A graph that has run twice will probably run again, so this records its next commands while the GPU is busy.
    fn record_ahead(&mut self) {
        let repeats = |cached: &&mut Cached| cached.runs > 1 && cached.recorded.is_empty();
        if let Some(cached) = self.plans.latest(&self.gpu).filter(repeats) {
            // Only their work limits these submissions, since the GPU idles for some microseconds between two.
            cached.recorded = cached.plan.record_from(&self.gpu.engine, 0, usize::MAX).collect();
        }
    }
}

fn track(gpu: &Gpu, in_flight: &mut VecDeque<Submission>, submission: Submission) -> Result<()> {
    in_flight.push_back(submission);
    let excess = in_flight.len().saturating_sub(MOST_IN_FLIGHT);
    in_flight.drain(..excess).try_for_each(|oldest| gpu.wait(oldest))
}

impl Stream for GpuStream {
    fn compute(&mut self, graph: &mut Graph<'_>) -> Result<()> {
        let (gpu, profiled) = (&self.gpu, self.profile.is_some());
        gpu.engine.check()?;
        let mut submit = |commands| {
            gpu.counters.submissions.fetch_add(1, Relaxed);
            track(gpu, &mut self.in_flight, gpu.submit([commands])?)
        };
        // A new plan runs segment by segment while it is built.
        let cached = self.plans.for_graph(gpu, graph, profiled, |plan, first| {
            self.indices_unchecked |= plan.checks_indices;
            if profiled { Ok(()) } else { plan.record_from(&gpu.engine, first, BATCH_STEPS).try_for_each(&mut submit) }
        })?;
        let plan = &cached.plan;
        gpu.counters.dispatches.fetch_add(plan.len(), Relaxed);
        gpu.counters.fused_nodes.fetch_add(plan.fused_nodes, Relaxed);
        gpu.counters.shared_bindings.fetch_add(plan.shared_bindings, Relaxed);
        self.indices_unchecked |= plan.checks_indices;
        if let Some(profile) = &mut self.profile {
            return profile.run(gpu, plan);
        }
        cached.runs += 1;
        if !cached.recorded.is_empty() {
            cached.recorded.drain(..).try_for_each(submit)?;
        } else if cached.runs > 1 {
            // The first run was submitted while the plan was built.
            plan.record_from(&gpu.engine, 0, BATCH_STEPS).try_for_each(submit)?;
        }
        gpu.engine.check()
    }
}

impl Synchronize for GpuStream {
    /// Does not wait for writes: their data is already staged, and all later work in the queue sees it.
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
        engine::order_for_fusion(editor.graph()).map_or(Ok(()), |order| editor.reorder(&order))
    }
}
