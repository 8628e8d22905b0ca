//! Where a tensor's bytes lie, to tell whether writing one tensor can change another.

use super::Tensor;

#[derive(Clone, Copy)]
pub(super) struct Span {
    /// The address of its buffer, or until it has memory that of the tensor which it is a view of.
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
