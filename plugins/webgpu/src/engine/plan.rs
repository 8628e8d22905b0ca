//! A graph's kernels with their pipelines and bind groups, built once and recorded each time the graph runs.

use super::bindings::Bindings;
use super::dispatch::{Dispatch, Memory, PARAMETER_SLOT};
use super::kernel::Kernel;
use super::lowering::{self, Locate, Lowered, Work};
use super::operand::Storage;
use super::pipelines::Pipeline;
use super::{Engine, TENSOR_USAGE, submissions};
use ggml_plugin_sdk::{Graph, Result};
use std::ops::Range;
use std::sync::Arc;
use wgpu::BufferUsages;

enum Step {
    Dispatch(Dispatch),
    Copy { from: wgpu::Buffer, bytes: Range<usize>, to: wgpu::Buffer, at: usize },
}

pub struct Plan {
    steps: Vec<Step>,
    /// The steps of each submission.
    pub batches: Vec<Range<usize>>,
    /// A label for each step, for profiling. Empty unless the plan was built with `labelled`.
    pub labels: Vec<String>,
    /// How many of the graph's nodes were fused into another node's kernel.
    pub fused_nodes: usize,
    /// How many kernels have operands that share a binding.
    pub shared_bindings: usize,
    /// Whether a kernel may record a bad index.
    pub checks_indices: bool,
}

impl Plan {
    /// Builds the plan, replacing `scratch` with a larger buffer if necessary. Plans that share a scratch buffer must
    /// not run concurrently.
    pub async fn new<'g>(
        engine: &Engine,
        graph: &Graph<'g>,
        locate: Locate<'_, 'g>,
        scratch: &mut Option<wgpu::Buffer>,
        labelled: bool,
    ) -> Result<Self> {
        let lowered = lowering::lower(&engine.capabilities, graph, locate)?;
        grow(engine, scratch, lowered.scratch_bytes).await?;
        upload_codebooks(engine, &lowered).await?;
        let kernels: Vec<_> =
            lowered.kernels().map(|kernel| (kernel, Bindings::of(kernel, &engine.capabilities))).collect();
        let pipelines = engine.pipelines.get_all(engine, &kernels)?;
        let uniforms = uniform_buffer(engine, &kernels, &pipelines).await?;
        let mut memory = Memory {
            codebooks: &engine.codebooks,
            tensors: &lowered.buffers,
            scratch: scratch.as_ref(),
            uniforms,
            uniform_words: Vec::new(),
        };

        let (mut steps, mut work, mut labels) = (Vec::new(), Vec::new(), Vec::new());
        let mut compiled = kernels.iter().zip(pipelines);
        for item in &lowered.work {
            if let Work::CopyToScratch { from, bytes, to } = item {
                steps.push(Step::Copy {
                    from: memory.buffer(*from),
                    bytes: bytes.clone(),
                    to: memory.buffer(Storage::Scratch),
                    at: *to,
                });
                // The kernel that follows reads the same bytes, and its estimate is generous enough for both.
                work.push(0);
                labels.extend(labelled.then(|| "copy of an overlapping source".into()));
                continue;
            }
            let ((kernel, bindings), pipeline) = compiled.next().expect("a pipeline for each kernel");
            for groups in dispatches_of(engine, kernel) {
                work.push(kernel.work() / kernel.groups as u64 * groups.len() as u64);
                steps.push(Step::Dispatch(Dispatch::new(
                    engine,
                    &mut memory,
                    (kernel, bindings),
                    pipeline.clone(),
                    groups,
                )?));
                labels.extend(labelled.then(|| kernel.label()));
            }
        }
        if let Some(uniforms) = &memory.uniforms {
            engine.queue.write_buffer(uniforms, 0, bytemuck::cast_slice(&memory.uniform_words));
        }
        engine.check().map(|()| Self {
            steps,
            batches: submissions::batches(&work, engine.capabilities.submission_budget),
            labels,
            fused_nodes: lowered.fused_nodes,
            shared_bindings: kernels.iter().filter(|(_, bindings)| bindings.are_shared()).count(),
            checks_indices: lowered.kernels().any(Kernel::checks_indices),
        })
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// Records a range of steps into a command buffer. Pass `timestamps` only when the range is a single step.
    pub fn record(
        &self,
        engine: &Engine,
        steps: Range<usize>,
        timestamps: Option<wgpu::ComputePassTimestampWrites<'_>>,
    ) -> wgpu::CommandBuffer {
        let mut encoder = engine.device.create_command_encoder(&Default::default());
        let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes: timestamps };
        let mut pass = encoder.begin_compute_pass(&descriptor);
        for step in &self.steps[steps] {
            match step {
                Step::Dispatch(dispatch) => dispatch.record(engine, &mut pass),
                Step::Copy { from, bytes, to, at } => {
                    drop(pass);
                    encoder.copy_buffer_to_buffer(from, bytes.start as u64, to, *at as u64, bytes.len() as u64);
                    pass = encoder.begin_compute_pass(&Default::default());
                }
            }
        }
        drop(pass);
        encoder.finish()
    }
}

/// Replaces `scratch` with a larger buffer unless it holds `bytes`.
async fn grow(engine: &Engine, scratch: &mut Option<wgpu::Buffer>, bytes: usize) -> Result<()> {
    if bytes as u64 > scratch.as_ref().map_or(0, wgpu::Buffer::size) {
        // Allocate 25% extra, since the next graph often has a slightly longer KV cache.
        *scratch =
            Some(engine.allocate((bytes + bytes / 4).min(engine.capabilities.buffer_bytes), TENSOR_USAGE).await?);
    }
    Ok(())
}

async fn upload_codebooks(engine: &Engine, lowered: &Lowered) -> Result<()> {
    for argument in lowered.kernels().flat_map(|kernel| &kernel.arguments) {
        if let Storage::Codebook(ty) = argument.operand.storage {
            engine.codebooks.upload(engine, ty).await?;
        }
    }
    Ok(())
}

fn dispatches_of(engine: &Engine, kernel: &Kernel) -> impl Iterator<Item = Range<usize>> {
    submissions::dispatches(kernel.groups, kernel.work(), engine.capabilities.submission_budget)
}

/// A buffer for the parameters of the kernels whose pipelines take no immediates, if there are any.
async fn uniform_buffer(
    engine: &Engine,
    kernels: &[(&Kernel, Bindings)],
    pipelines: &[Arc<Pipeline>],
) -> Result<Option<wgpu::Buffer>> {
    let users = kernels.iter().zip(pipelines).filter(|(_, pipeline)| !pipeline.immediate);
    match users.map(|((kernel, _), _)| dispatches_of(engine, kernel).count()).sum::<usize>() {
        0 => Ok(None),
        slots => {
            engine.allocate(slots * PARAMETER_SLOT, BufferUsages::UNIFORM | BufferUsages::COPY_DST).await.map(Some)
        }
    }
}
