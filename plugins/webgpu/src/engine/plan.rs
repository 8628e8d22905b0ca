//! A graph's kernels with their pipelines and bind groups, built once and recorded each time the graph runs.

use super::kernel::Kernel;
use super::lowering::{self, Locate, Work};
use super::operand::Storage;
use super::pipelines::Pipeline;
use super::{Engine, TENSOR_USAGE, bad_index};
use ggml_plugin_sdk::{Graph, Result};
use std::ops::Range;
use std::sync::Arc;
use wgpu::BufferUsages;

/// WebGPU's limit on the workgroups along one dimension of a dispatch.
const GRID_LIMIT: usize = 65_535;
/// The bytes reserved for each dispatch in the plan's uniform buffer: a multiple of any adapter's offset alignment, and
/// enough for any shader's parameters.
const PARAMETER_SLOT: usize = 512;

struct Dispatch {
    pipeline: Arc<Pipeline>,
    bind_group: wgpu::BindGroup,
    immediates: Vec<u32>,
    grid: [u32; 2],
}

enum Step {
    Dispatch(Dispatch),
    Copy { from: wgpu::Buffer, bytes: Range<usize>, to: wgpu::Buffer, at: usize },
}

pub struct Plan {
    steps: Vec<Step>,
    /// A label for each step, for profiling. Empty unless the plan was built with `labelled`.
    pub labels: Vec<String>,
    /// How many of the graph's nodes were fused into another node's kernel.
    pub fused_nodes: usize,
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
        if lowered.scratch_bytes as u64 > scratch.as_ref().map_or(0, wgpu::Buffer::size) {
            // Allocate 25% extra, since the next graph often has a slightly longer KV cache.
            let bytes = (lowered.scratch_bytes * 5 / 4).min(engine.capabilities.buffer_bytes);
            *scratch = Some(engine.allocate(bytes, TENSOR_USAGE).await?);
        }
        let buffer = |storage| match (storage, &*scratch) {
            (Storage::Buffer(number), _) => &lowered.buffers[number],
            (Storage::Scratch, Some(scratch)) => scratch,
            _ => unreachable!("every operand of a graph that runs has memory"),
        };

        let (mut uniforms, mut uniform_words) = (None, Vec::new());
        let mut steps = Vec::with_capacity(lowered.work.len());
        for work in &lowered.work {
            steps.push(match work {
                Work::CopyToScratch { from, bytes, to } => Step::Copy {
                    from: buffer(*from).clone(),
                    bytes: bytes.clone(),
                    to: buffer(Storage::Scratch).clone(),
                    at: *to,
                },
                Work::Run(kernel) => {
                    let pipeline = engine.pipelines.get(engine, kernel)?;
                    let height = kernel.groups.div_ceil(GRID_LIMIT);
                    let grid = [kernel.groups.div_ceil(height) as u32, height as u32];
                    let mut immediates = pipeline.parameters(kernel, grid[0], &engine.capabilities);
                    let mut slot = None;
                    if !pipeline.immediate {
                        if uniforms.is_none() {
                            let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
                            uniforms = Some(engine.allocate(lowered.work.len() * PARAMETER_SLOT, usage).await?);
                        }
                        let start = 4 * uniform_words.len();
                        slot = uniforms.as_ref().map(|uniforms| (uniforms, start..start + PARAMETER_SLOT));
                        uniform_words.append(&mut immediates);
                        uniform_words.resize((start + PARAMETER_SLOT) / 4, 0);
                    }
                    let bind_group = bind(engine, &pipeline, kernel, slot, buffer);
                    Step::Dispatch(Dispatch { pipeline, bind_group, immediates, grid })
                }
            });
        }
        if let Some(uniforms) = &uniforms {
            engine.queue.write_buffer(uniforms, 0, bytemuck::cast_slice(&uniform_words));
        }
        let labels = lowered.work.iter().filter(|_| labelled).map(|work| match work {
            Work::Run(kernel) => kernel.label(),
            Work::CopyToScratch { .. } => "copy of an overlapping source".into(),
        });
        let checks_indices =
            lowered.work.iter().any(|work| matches!(work, Work::Run(kernel) if kernel.checks_indices()));
        engine.check().map(|()| Self {
            steps,
            labels: labels.collect(),
            fused_nodes: lowered.fused_nodes,
            checks_indices,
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
                Step::Dispatch(Dispatch { pipeline, bind_group, immediates, grid }) => {
                    pass.set_pipeline(&pipeline.compiled);
                    pass.set_bind_group(0, bind_group, &[]);
                    if !immediates.is_empty() {
                        pass.set_immediates(0, bytemuck::cast_slice(immediates));
                    }
                    pass.dispatch_workgroups(grid[0], grid[1], 1);
                }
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

fn bind<'b>(
    engine: &Engine,
    pipeline: &Pipeline,
    kernel: &Kernel,
    parameters: Option<(&wgpu::Buffer, Range<usize>)>,
    buffer: impl Fn(Storage) -> &'b wgpu::Buffer,
) -> wgpu::BindGroup {
    let piece_bytes = engine.capabilities.binding_bytes;
    let pieces = kernel.arguments.iter().flat_map(|argument| {
        let (buffer, window) = (buffer(argument.operand.storage), argument.window(&engine.capabilities));
        window.clone().step_by(piece_bytes).map(move |start| Some((buffer, start..window.end.min(start + piece_bytes))))
    });
    let bad_index = kernel.checks_indices().then_some((&engine.bad_index, 0..bad_index::RECORD_BYTES));
    let entries =
        (0..).zip(std::iter::once(parameters).chain(pieces).chain([bad_index])).filter_map(|(binding, range)| {
            let (buffer, bytes) = range?;
            let (offset, size) = (bytes.start as u64, wgpu::BufferSize::new(bytes.len() as u64));
            Some(wgpu::BindGroupEntry {
                binding,
                resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size }),
            })
        });
    let entries: Vec<_> = entries.collect();
    engine.device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.layout,
        entries: &entries,
    })
}
