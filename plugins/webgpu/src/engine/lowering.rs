//! From a graph's nodes to kernels.

use super::kernel::{Access, Kernel};
use super::operand::{Operand, Storage};
use super::{Capabilities, Format, ops};
use ggml_plugin_sdk::{Error, Graph, Node, Result, Tensor, Type};
use std::ops::Range;

/// Where a tensor lies on the device.
pub struct Placement<'a> {
    pub buffer: &'a wgpu::Buffer,
    pub offset: usize,
    pub repacked: bool,
}

pub type Locate<'l, 'g> = &'l dyn Fn(Tensor<'g>) -> Result<Placement<'g>>;

pub enum Work {
    Run(Kernel),
    /// Sets aside a source that a result is about to overwrite.
    CopyToScratch {
        from: Storage,
        bytes: Range<usize>,
        to: usize,
    },
}

/// A graph as kernels.
#[derive(Default)]
pub struct Lowered {
    pub work: Vec<Work>,
    pub buffers: Vec<wgpu::Buffer>,
    pub scratch_bytes: usize,
    /// How many nodes needed no kernel of their own.
    pub fused_nodes: usize,
}

/// The state of lowering. Its methods, and the operations built on them, give `None` to decline.
pub struct Lowering<'l, 'g> {
    pub capabilities: &'l Capabilities,
    /// `None` when the tensors may have no memory yet.
    locate: Option<Locate<'l, 'g>>,
    lowered: Lowered,
    scratch_used: usize,
    /// A matmul's activations, and their F16 copy and its scales in the scratch memory, while all are unchanged.
    pub halved_input: Option<[Operand; 3]>,
}

/// Asks the code that would compute the node, so the two cannot disagree.
pub fn supports(capabilities: &Capabilities, node: &Node<'_>) -> bool {
    node.output().is_empty() || lower_unplaced(capabilities, node).is_some()
}

/// One node, whose tensors need no memory yet.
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
        Self { capabilities, locate, lowered: Lowered::default(), scratch_used: 0, halved_input: None }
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
        // No field of an element straddles two words, and shaders count elements and bytes with 32 bits.
        let alignment = 1 << format.block_bytes.trailing_zeros().min(2);
        let natural = operand.strides.iter().chain([&offset]).all(|bytes| bytes.is_multiple_of(alignment));
        let countable = format.is_quantized() || operand.len() < 1 << 31;
        (natural && countable && operand.span().len() <= self.capabilities.buffer_bytes).then_some(operand)
    }

    /// An operand that may be absent. The outer `None` declines.
    pub fn optional(&mut self, tensor: Option<Tensor<'g>>) -> Option<Option<Operand>> {
        tensor.map_or(Some(None), |tensor| self.operand(tensor).map(Some))
    }

    /// Memory that lasts until the next node.
    pub fn scratch(&mut self, ty: Type, shape: [usize; 4]) -> Option<Operand> {
        let format = Format::of(ty)?;
        let offset = self.reserve(format.row_bytes(shape.iter().product()))?;
        Some(
            Operand { storage: Storage::Scratch, offset, format, shape, strides: [0; 4], repacked: false }
                .reshaped(shape),
        )
    }

    fn reserve(&mut self, bytes: usize) -> Option<usize> {
        let start = self.scratch_used;
        self.scratch_used += bytes.next_multiple_of(256);
        self.lowered.scratch_bytes = self.lowered.scratch_bytes.max(self.scratch_used);
        (self.scratch_used <= self.capabilities.buffer_bytes).then_some(start)
    }

    /// Adds a kernel. A source that one of its results would spoil is copied aside first.
    pub fn run(&mut self, mut kernel: Kernel) -> Option<()> {
        let bindings: usize = kernel.arguments.iter().map(|argument| argument.pieces(self.capabilities)).sum();
        if bindings + usize::from(kernel.checks_indices()) > self.capabilities.bindings {
            return None;
        }
        let results: Vec<_> = kernel.results().collect();
        for source in kernel.arguments.iter_mut().filter(|argument| argument.access != Access::Write) {
            let in_place = |result: &Operand| source.access == Access::ReadInPlace && *result == source.operand;
            if results.iter().any(|result| result.overlaps(&source.operand) && !in_place(result)) {
                source.operand = self.set_aside(source.operand)?;
            }
        }
        for result in &results {
            self.halved_input.take_if(|operands| operands.iter().any(|operand| result.overlaps(operand)));
        }
        self.lowered.work.push(Work::Run(kernel));
        Some(())
    }

    fn set_aside(&mut self, source: Operand) -> Option<Operand> {
        let span = source.span();
        let bytes = span.start / 16 * 16..span.end.next_multiple_of(16);
        let to = self.reserve(bytes.len())?;
        self.halved_input = None;
        self.lowered.work.push(Work::CopyToScratch { from: source.storage, bytes, to });
        Some(Operand { storage: Storage::Scratch, offset: to + span.start % 16, ..source })
    }
}
