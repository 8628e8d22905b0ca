//! Decides which ranges of which buffers a kernel's operands are bound as.
//!
//! WebGPU has two rules for one dispatch. A buffer may not be bound both read-only and writable, so a source in the
//! same buffer as a result is bound as writable too. And writable bindings may not overlap, although ggml computes in
//! place, so operands whose ranges overlap share one binding. Browsers enforce the second rule, and native wgpu does not.

use super::Capabilities;
use super::kernel::Kernel;
use super::operand::Storage;
use std::ops::Range;

#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub storage: Storage,
    pub bytes: Range<usize>,
    pub writable: bool,
    /// A range larger than the maximum binding size is bound in several pieces.
    pub pieces: usize,
}

pub struct Bindings {
    pub all: Vec<Binding>,
    /// For each of the kernel's arguments, the index in `all` of the binding that contains it.
    pub of_argument: Vec<usize>,
}

impl Binding {
    /// Whether WebGPU forbids binding both in one dispatch.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.storage == other.storage
            && self.storage != Storage::Unplaced
            && (self.writable || other.writable)
            && self.bytes.start < other.bytes.end
            && other.bytes.start < self.bytes.end
    }
}

impl Bindings {
    pub fn of(kernel: &Kernel, capabilities: &Capabilities) -> Self {
        let separate = kernel.arguments.iter().map(|argument| Binding {
            storage: argument.operand.storage,
            bytes: argument.window(capabilities),
            writable: kernel.results().any(|result| result.storage == argument.operand.storage),
            pieces: argument.pieces(capabilities),
        });
        Self::merged(&separate.collect::<Vec<_>>(), capabilities.binding_bytes)
    }

    fn merged(separate: &[Binding], piece_bytes: usize) -> Self {
        let mut all: Vec<Binding> = Vec::with_capacity(separate.len());
        let of_argument = separate.iter().map(|own| {
            all.iter().position(|earlier| earlier.conflicts_with(own)).unwrap_or_else(|| {
                all.push(widened(own.clone(), separate, piece_bytes));
                all.len() - 1
            })
        });
        Self { of_argument: of_argument.collect(), all }
    }

    /// Whether some operands share a binding.
    pub fn are_shared(&self) -> bool {
        self.all.len() < self.of_argument.len()
    }
}

/// Widens a binding until it contains all of `others` that it conflicts with, directly or through one another.
fn widened(mut binding: Binding, others: &[Binding], piece_bytes: usize) -> Binding {
    let sticks_out = |own: &Binding, other: &Binding| {
        own.conflicts_with(other) && (other.bytes.start < own.bytes.start || own.bytes.end < other.bytes.end)
    };
    while let Some(other) = others.iter().find(|other| sticks_out(&binding, other)) {
        binding.bytes = binding.bytes.start.min(other.bytes.start)..binding.bytes.end.max(other.bytes.end);
        binding.pieces = binding.bytes.len().div_ceil(piece_bytes);
    }
    binding
}

#[cfg(test)]
mod tests {
    use super::*;

    fn binding(buffer: usize, bytes: Range<usize>) -> Binding {
        Binding { storage: Storage::Buffer(buffer), pieces: bytes.len().div_ceil(512), bytes, writable: buffer == 0 }
    }

    #[test]
    fn writable_ranges_that_overlap_through_a_third_become_one() {
        let separate = [0..256, 512..768, 768..800, 240..528].map(|bytes| binding(0, bytes));
        let Bindings { all, of_argument } = Bindings::merged(&separate, 512);
        assert_eq!((all, of_argument), (vec![binding(0, 0..768), binding(0, 768..800)], vec![0, 0, 1, 0]));
    }

    #[test]
    fn read_only_ranges_and_other_buffers_stay_apart() {
        let separate = [1, 1, 0].map(|buffer| binding(buffer, 0..256));
        assert_eq!(Bindings::merged(&separate, 512).all, separate);
    }
}
