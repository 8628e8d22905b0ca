//! Lowers a graph's nodes to kernels, and manages their scratch memory.

use super::kernel::{Access, Kernel};
use super::operand::{Operand, PerScratch, Scratch, Storage};
use super::{Capabilities, Format, ops};
use ggml_plugin_sdk::{Error, Graph, Node, Result, Tensor, Type};
use std::ops::Range;

const SCRATCH_ALIGNMENT: usize = 256;
/// The number of kernels in a graph's first segment. That is about a layer, so most of a model's shaders are compiled
/// together, and later segments need no more scratch memory.
const FIRST_SEGMENT: usize = 20;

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

/// The result of lowering a segment of a graph: its kernels and copies in order, and the memory that they use.
#[derive(Default)]
pub struct Lowered {
    pub work: Vec<Work>,
    pub buffers: Vec<wgpu::Buffer>,
    pub scratch_bytes: PerScratch<usize>,
    /// How many nodes were fused into another node's kernel.
    pub fused_nodes: usize,
}

impl Lowered {
    /// Whether the segment has `wanted` steps, and the last leaves nothing in scratch memory for the next node.
    fn may_end(&self, wanted: usize) -> bool {
        let is_scratch = |result: Operand| matches!(result.storage, Storage::Scratch(_));
        self.work.len() >= wanted
            && !matches!(self.work.last(), Some(Work::Run(last)) if last.results().any(is_scratch))
    }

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
    scratch_used: PerScratch<usize>,
    /// What earlier nodes have left in scratch memory. An entry is dropped when an operand of it is overwritten.
    derived: Vec<Derived>,
}

/// Something that several nodes compute from one of their sources, and can share.
#[derive(Clone, Copy, PartialEq)]
pub enum Derivation {
    /// The activations in another type, as a tiled matmul reads them. In int8, 32 values share a scale.
    Copy(Type),
    /// The activations in int8, as a matvec reads them: with a scale for each run of 16.
    Runs,
    ExpertLists {
        experts: usize,
        tile_columns: usize,
    },
    /// Which tiles of an attention mask are masked out, and which are zeros.
    MaskTiles {
        queries: usize,
        keys: usize,
        tile_rows: usize,
        gqa_group: usize,
    },
}

#[derive(Clone)]
struct Derived {
    source: Operand,
    derivation: Derivation,
    results: [Operand; 2],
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

/// Lowers a graph in segments, so that the GPU can start on one while the next is lowered. No segment uses what another
/// left in scratch memory.
pub fn lower<'l, 'g>(
    capabilities: &'l Capabilities,
    graph: &'l Graph<'g>,
    nodes: &'l [Node<'g>],
    locate: Locate<'l, 'g>,
) -> impl Iterator<Item = Result<Lowered>> {
    let (mut rest, mut wanted) = (nodes, FIRST_SEGMENT);
    let mut segment = move |rest: &mut &[Node<'g>]| {
        let mut lowering = Lowering::new(capabilities, Some(locate));
        while let Some(node) = rest.first().filter(|_| !lowering.lowered.may_end(wanted)) {
            lowering.scratch_used = PerScratch::default();
            let taken = ops::lower_fused(&mut lowering, graph, rest)
                .or_else(|| ops::lower(&mut lowering, node).map(|()| 1))
                .ok_or_else(|| Error::unsupported(node))?;
            lowering.lowered.fused_nodes += taken - 1;
            *rest = &rest[taken..];
        }
        wanted += wanted / 2;
        Ok(lowering.lowered)
    };
    std::iter::from_fn(move || (!rest.is_empty()).then(|| segment(&mut rest)))
}

impl<'l, 'g> Lowering<'l, 'g> {
    fn new(capabilities: &'l Capabilities, locate: Option<Locate<'l, 'g>>) -> Self {
        Self {
            capabilities,
            locate,
            lowered: Lowered::default(),
            scratch_used: PerScratch::default(),
            derived: Vec::new(),
        }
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
        self.scratch_in(Scratch::General, ty, shape)
    }

    pub fn scratch_in(&mut self, scratch: Scratch, ty: Type, shape: [usize; 4]) -> Option<Operand> {
        let format = Format::of(ty)?;
        let offset = self.reserve(scratch, format.row_bytes(shape.iter().product()))?;
        Some(Operand::contiguous(Storage::Scratch(scratch), offset, format, shape))
    }

    fn reserve(&mut self, scratch: Scratch, bytes: usize) -> Option<usize> {
        let (used, most) =
            (&mut self.scratch_used[scratch as usize], &mut self.lowered.scratch_bytes[scratch as usize]);
        let start = *used;
        *used += bytes.next_multiple_of(SCRATCH_ALIGNMENT);
        *most = (*most).max(*used);
        (*used <= self.capabilities.buffer_bytes).then_some(start)
    }

    /// Lowers `steps`, which compute two scratch operands from `source`, unless an earlier node's are still valid.
    pub fn derive(
        &mut self,
        source: Operand,
        derivation: Derivation,
        steps: impl FnOnce(&mut Self) -> Option<[Operand; 2]>,
    ) -> Option<[Operand; 2]> {
        self.recall(source, derivation).or_else(|| {
            let results = steps(self)?;
            self.remember(source, derivation, results);
            Some(results)
        })
    }

    /// Notes that `results` hold a derivation of what is now in `source`.
    pub fn remember(&mut self, source: Operand, derivation: Derivation, results: [Operand; 2]) {
        self.derived.push(Derived { source, derivation, results });
    }

    /// What an earlier node has derived from `source`, if it is still valid.
    pub fn recall(&mut self, source: Operand, derivation: Derivation) -> Option<[Operand; 2]> {
        let known = self.derived.iter().find(|known| (known.source, known.derivation) == (source, derivation))?;
        // Keep this node's other scratch operands clear of them.
        for result in known.results {
            let Storage::Scratch(scratch) = result.storage else { continue };
            let used = &mut self.scratch_used[scratch as usize];
            *used = result.span().end.next_multiple_of(SCRATCH_ALIGNMENT).max(*used);
        }
        Some(known.results)
    }

    /// Keeps what `steps` lowers only if it succeeds, so that the caller may then try something else.
    pub fn attempt<T>(&mut self, steps: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let before = (self.lowered.work.len(), self.lowered.scratch_bytes, self.scratch_used);
        let outcome = steps(self);
        if outcome.is_none() {
            if self.lowered.work.len() > before.0 {
                self.derived.clear();
            }
            self.lowered.work.truncate(before.0);
            (_, self.lowered.scratch_bytes, self.scratch_used) = before;
        }
        outcome
    }

    /// Whether the device allows as many bindings as the kernel needs if none is shared.
    fn has_bindings_for(&self, kernel: &Kernel) -> bool {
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
            let in_place = |result: &Operand| match source.access {
                Access::ReadInPlace => *result == source.operand,
                access => access == Access::ReadFirst && kernel.groups == 1,
            };
            if results.iter().any(|result| result.overlaps(&source.operand) && !in_place(result)) {
                source.operand = self.copy_to_scratch(source.operand)?;
            }
        }
        for result in &results {
            self.forget_derived(result);
        }
        self.lowered.work.push(Work::Run(kernel));
        Some(())
    }

    fn copy_to_scratch(&mut self, source: Operand) -> Option<Operand> {
        let span = source.span();
        let bytes = span.start / 16 * 16..span.end.next_multiple_of(16);
        let to = self.reserve(Scratch::General, bytes.len())?;
        self.lowered.work.push(Work::CopyToScratch { from: source.storage, bytes, to });
        let copy = Operand { storage: Storage::Scratch(Scratch::General), offset: to + span.start % 16, ..source };
        self.forget_derived(&copy);
        Some(copy)
    }

    fn forget_derived(&mut self, overwritten: &Operand) {
        let is_stale =
            |known: &Derived| known.results.iter().chain([&known.source]).any(|own| own.overlaps(overwritten));
        self.derived.retain(|known| !is_stale(known));
    }
}
