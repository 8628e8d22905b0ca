//! Lowers a graph's nodes to kernels, and manages their scratch memory.

use super::kernel::{Access, Kernel};
use super::operand::{Operand, Storage};
use super::{Capabilities, Format, ops};
use ggml_plugin_sdk::{Error, Graph, Node, Result, Tensor, Type};
use std::ops::Range;

/// A tensor's location in GPU memory.
pub struct Placement<'a> {
    pub buffer: &'a wgpu::Buffer,
    pub offset: usize,
    pub repacked: bool,
}

pub type Locate<'l, 'g> = &'l dyn Fn(Tensor<'g>) -> Result<Placement<'g>>;

pub enum Work {
    Run(Kernel),
    /// Copies a source to scratch memory, because the next kernel's result overlaps it.
    CopyToScratch {
        from: Storage,
        bytes: Range<usize>,
        to: usize,
    },
}

/// The result of lowering a graph: its kernels and copies in order, and the memory that they use.
#[derive(Default)]
pub struct Lowered {
    pub work: Vec<Work>,
    pub buffers: Vec<wgpu::Buffer>,
    pub scratch_bytes: usize,
    /// How many nodes were fused into another node's kernel.
    pub fused_nodes: usize,
}

impl Lowered {
    pub fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.work.iter().filter_map(|work| match work {
            Work::Run(kernel) => Some(kernel),
            Work::CopyToScratch { .. } => None,
        })
    }
}

/// The state while a graph is lowered. Its methods, and the functions in `ops`, return `None` for anything unsupported.
pub struct Lowering<'l, 'g> {
    pub capabilities: &'l Capabilities,
    /// Finds a tensor's memory. `None` when only checking support, since the tensors may not be allocated yet.
    locate: Option<Locate<'l, 'g>>,
    lowered: Lowered,
    scratch_used: usize,
    /// The last activations that were converted to F16, their F16 copy and its column scales (both in scratch memory).
    /// Cleared when any of the three is overwritten.
    pub f16_cache: Option<[Operand; 3]>,
}

/// Whether the node is supported. This runs the real lowering code, so the answer cannot disagree with `lower`.
pub fn supports(capabilities: &Capabilities, node: &Node<'_>) -> bool {
    node.output().is_empty() || lower_unplaced(capabilities, node).is_some()
}

/// Lowers one node whose tensors need not be allocated.
pub fn lower_unplaced(capabilities: &Capabilities, node: &Node<'_>) -> Option<Lowered> {
    let mut lowering = Lowering::new(capabilities, None);
    ops::lower(&mut lowering, node).map(|()| lowering.lowered)
}

pub fn lower<'g>(capabilities: &Capabilities, graph: &Graph<'g>, locate: Locate<'_, 'g>) -> Result<Lowered> {
    let nodes: Vec<_> = graph.nodes().collect();
    for tensor in nodes.iter().flat_map(Node::tensors).filter(|tensor| !tensor.is_empty()) {
        locate(tensor)?;
    }
    let mut lowering = Lowering::new(capabilities, Some(locate));
    let mut rest = &nodes[..];
    while let Some(node) = rest.first() {
        lowering.scratch_used = 0;
        let taken = ops::lower_fused(&mut lowering, graph, rest)
            .or_else(|| ops::lower(&mut lowering, node).map(|()| 1))
            .ok_or_else(|| Error::unsupported(node))?;
        lowering.lowered.fused_nodes += taken - 1;
        rest = &rest[taken..];
    }
    Ok(lowering.lowered)
}

impl<'l, 'g> Lowering<'l, 'g> {
    fn new(capabilities: &'l Capabilities, locate: Option<Locate<'l, 'g>>) -> Self {
        Self { capabilities, locate, lowered: Lowered::default(), scratch_used: 0, f16_cache: None }
    }

    pub fn operand(&mut self, tensor: Tensor<'g>) -> Option<Operand> {
        let format = Format::of(tensor.ty()).filter(|_| !tensor.is_empty())?;
        let (storage, offset, repacked) = match self.locate {
            None => (Storage::Unplaced, tensor.view_of().map_or(0, |(_, offset)| offset), false),
            Some(locate) => {
                let Placement { buffer, offset, repacked } = locate(tensor).ok()?;
                let buffers = &mut self.lowered.buffers;
                let number = buffers.iter().position(|known| known == buffer).unwrap_or_else(|| {
                    buffers.push(buffer.clone());
                    buffers.len() - 1
                });
                (Storage::Buffer(number), offset, repacked)
            }
        };
        let operand = Operand { storage, offset, format, shape: tensor.shape(), strides: tensor.strides(), repacked };
        // Shaders require that no field of an element straddles two words, and they count elements and bytes in 32
        // bits.
        let alignment = 1 << format.block_bytes.trailing_zeros().min(2);
        let natural = operand.strides.iter().chain([&offset]).all(|bytes| bytes.is_multiple_of(alignment));
        let countable = format.is_quantized() || operand.len() < 1 << 31;
        (natural && countable && operand.span().len() <= self.capabilities.buffer_bytes).then_some(operand)
    }

    /// The operand for a tensor of a float type.
    pub fn floats(&mut self, tensor: Tensor<'g>) -> Option<Operand> {
        self.operand(tensor)?.floats()
    }

    /// The operand for an optional tensor: `Some(None)` if the tensor is absent, and `None` if it is unsupported.
    pub fn optional(&mut self, tensor: Option<Tensor<'g>>) -> Option<Option<Operand>> {
        tensor.map_or(Some(None), |tensor| self.operand(tensor).map(Some))
    }

    /// Allocates a contiguous operand in scratch memory, which is valid until the next node is lowered.
    pub fn scratch(&mut self, ty: Type, shape: [usize; 4]) -> Option<Operand> {
        let format = Format::of(ty)?;
        let offset = self.reserve(format.row_bytes(shape.iter().product()))?;
        Some(Operand::contiguous(Storage::Scratch, offset, format, shape))
    }

    fn reserve(&mut self, bytes: usize) -> Option<usize> {
        let start = self.scratch_used;
        self.scratch_used += bytes.next_multiple_of(256);
        self.lowered.scratch_bytes = self.lowered.scratch_bytes.max(self.scratch_used);
        (self.scratch_used <= self.capabilities.buffer_bytes).then_some(start)
    }

    /// Whether the device allows as many bindings as the kernel needs if none is shared.
    pub fn has_bindings_for(&self, kernel: &Kernel) -> bool {
        let bindings: usize = kernel.arguments.iter().map(|argument| argument.pieces(self.capabilities)).sum();
        bindings + usize::from(kernel.checks_indices()) <= self.capabilities.bindings
    }

    /// Appends a kernel. A source that overlaps one of the kernel's results is first copied to scratch memory, unless
    /// it is safe to read in place.
    pub fn run(&mut self, kernel: Kernel) -> Option<()> {
        let mut kernel = kernel.with_codebooks();
        self.has_bindings_for(&kernel).then_some(())?;
        let results: Vec<_> = kernel.results().collect();
        for source in kernel.arguments.iter_mut().filter(|argument| argument.access != Access::Write) {
            let in_place = |result: &Operand| source.access == Access::ReadInPlace && *result == source.operand;
            if results.iter().any(|result| result.overlaps(&source.operand) && !in_place(result)) {
                source.operand = self.copy_to_scratch(source.operand)?;
            }
        }
        for result in &results {
            self.f16_cache.take_if(|operands| operands.iter().any(|operand| result.overlaps(operand)));
        }
        self.lowered.work.push(Work::Run(kernel));
        Some(())
    }

    fn copy_to_scratch(&mut self, source: Operand) -> Option<Operand> {
        let span = source.span();
        let bytes = span.start / 16 * 16..span.end.next_multiple_of(16);
        let to = self.reserve(bytes.len())?;
        self.f16_cache = None;
        self.lowered.work.push(Work::CopyToScratch { from: source.storage, bytes, to });
        Some(Operand { storage: Storage::Scratch, offset: to + span.start % 16, ..source })
    }
}
