//! A graph's kernels with their pipelines and bind groups, built once and recorded each time the graph runs.

use super::bindings::Bindings;
use super::kernel::Kernel;
use super::lowering::{self, Locate, Work};
use super::operand::Storage;
use super::pipelines::Pipeline;
use super::{Engine, TENSOR_USAGE, bad_index};
use ggml_plugin_sdk::{Error, Graph, Result};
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

        let (mut uniforms, mut uniform_words, mut shared_bindings) = (None, Vec::new(), 0);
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
                    let bindings = Bindings::of(kernel, &engine.capabilities);
                    shared_bindings += usize::from(bindings.are_shared());
                    let pipeline = engine.pipelines.get(engine, kernel, &bindings)?;
                    let height = kernel.groups.div_ceil(GRID_LIMIT);
                    let grid = [kernel.groups.div_ceil(height) as u32, height as u32];
                    let mut immediates = pipeline.parameters(kernel, &bindings, grid[0]);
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
                    let bind_group = bind(engine, &pipeline, kernel, &bindings, slot, buffer)?;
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
            shared_bindings,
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
    bindings: &Bindings,
    parameters: Option<(&wgpu::Buffer, Range<usize>)>,
    buffer: impl Fn(Storage) -> &'b wgpu::Buffer,
) -> Result<wgpu::BindGroup> {
    let piece_bytes = engine.capabilities.binding_bytes;
    let pieces = bindings.all.iter().flat_map(|binding| {
        let (buffer, writable, end) = (buffer(binding.storage), binding.writable, binding.bytes.end);
        let starts = binding.bytes.clone().step_by(piece_bytes);
        starts.map(move |start| Bound { buffer, bytes: start..end.min(start + piece_bytes), writable })
    });
    let parameters = parameters.map(|(buffer, bytes)| Bound { buffer, bytes, writable: false });
    let bad_index = Bound { buffer: &engine.bad_index, bytes: 0..bad_index::RECORD_BYTES, writable: true };
    let first_slot = u32::from(parameters.is_none());
    let ranges: Vec<_> =
        parameters.into_iter().chain(pieces).chain(kernel.checks_indices().then_some(bad_index)).collect();
    if has_aliasing(&ranges) {
        return Err(Error::Failed(format!("{} binds writable memory twice, which WebGPU forbids", kernel.label())));
    }
    let entries = (first_slot..).zip(ranges).map(|(binding, Bound { buffer, bytes, .. })| {
        let (offset, size) = (bytes.start as u64, wgpu::BufferSize::new(bytes.len() as u64));
        wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size }),
        }
    });
    let entries: Vec<_> = entries.collect();
    Ok(engine.device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.layout,
        entries: &entries,
    }))
}

/// One entry of a bind group.
struct Bound<B> {
    buffer: B,
    bytes: Range<usize>,
    writable: bool,
}

/// Whether a writable range overlaps another. Browsers reject that and native wgpu does not, so it is checked here, on
/// every platform, for each bind group as it is given to wgpu.
fn has_aliasing<B: PartialEq>(ranges: &[Bound<B>]) -> bool {
    let alias = |a: &Bound<B>, b: &Bound<B>| {
        (a.writable || b.writable) && a.bytes.start < b.bytes.end && b.bytes.start < a.bytes.end && a.buffer == b.buffer
    };
    ranges.iter().enumerate().any(|(index, own)| ranges[..index].iter().any(|earlier| alias(own, earlier)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_writable_range_that_overlaps_another_in_its_buffer_is_aliasing() {
        let beside_a_source = |buffer, bytes, writable| {
            has_aliasing(&[Bound { buffer: 0, bytes: 256..512, writable: false }, Bound { buffer, bytes, writable }])
        };
        assert!(beside_a_source(0, 0..272, true));
        assert!(
            !beside_a_source(0, 0..256, true)
                && !beside_a_source(0, 0..272, false)
                && !beside_a_source(1, 0..272, true)
        );
    }
}
