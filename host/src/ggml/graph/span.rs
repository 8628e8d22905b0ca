//! The byte range that a tensor occupies, for detecting whether writing one tensor can change another.

use super::Tensor;

#[derive(Clone, Copy)]
pub(super) struct Span {
    /// Identifies the memory: the address of the buffer or, before allocation, of the tensor that will own the data.
    owner: usize,
    start: usize,
    end: usize,
}

impl Span {
    pub fn overlaps(self, other: Self) -> bool {
        self.owner == other.owner && self.start.max(other.start) < self.end.min(other.end)
    }
}

impl Tensor {
    pub(super) fn span(&self) -> Span {
        let root = self.root();
        let (owner, base) = match root.is_allocated() {
            true => root.field(|raw| (raw.buffer.addr(), raw.data.addr())),
            false => (root.as_raw().addr(), 0),
        };
        let start = base + self.field(|raw| raw.view_offs);
        Span { owner, start, end: start + self.bytes() }
    }
}
