//! The layout of repacked weights.
//!
//! Rows go in groups of as many as a vector has lanes. A group keeps its place and its size, and is stored block by
//! block. Within a block, each F16 scale and then each word is stored for all the group's rows together.

use ggml_plugin_sdk::{Geometry, Type};

/// The types that the stock AVX2 plugin copies too. Any other would double the memory that a mapped model takes,
/// since llama.cpp keeps the file's pages, and it would take far longer to load than to map.
pub const TYPES: &[Type] = &[Type::Q4_0, Type::Q4_K];

#[derive(Clone, Copy)]
pub struct Interleaving {
    lanes: usize,
    row_bytes: usize,
    block_bytes: usize,
    /// Bytes of F16 scales at the start of a block.
    scale_bytes: usize,
}

impl Interleaving {
    /// `None` for a tensor that is stored as it is.
    pub fn of(tensor: &Geometry, lanes: usize) -> Option<Self> {
        let scale_bytes = match tensor.ty() {
            Type::Q4_0 => 2,
            Type::Q4_K => 4,
            _ => return None,
        };
        let (row_bytes, block_bytes) = (tensor.row_bytes(), tensor.type_info().block_bytes());
        let fits = !tensor.is_empty() && tensor.is_contiguous() && tensor.shape()[1].is_multiple_of(lanes);
        fits.then_some(Self { lanes, row_bytes, block_bytes, scale_bytes })
    }

    pub fn group_bytes(&self) -> usize {
        self.lanes * self.row_bytes
    }

    /// Whether a view at `offset` consists of whole groups.
    pub fn contains(&self, view: &Geometry, offset: usize) -> bool {
        let ([_, rows, ..], [_, row_stride, plane_stride, volume_stride]) = (view.shape(), view.strides());
        view.has_contiguous_rows()
            && (view.row_bytes(), row_stride) == (self.row_bytes, self.row_bytes)
            && rows.is_multiple_of(self.lanes)
            && [offset, plane_stride, volume_stride].iter().all(|bytes| bytes.is_multiple_of(self.group_bytes()))
    }

    /// Stores one group.
    pub fn pack(&self, plain: &[u8], packed: &mut [u8]) {
        self.for_each_field(|from, to, len| packed[to..to + len].copy_from_slice(&plain[from..from + len]));
    }

    /// Gives one group's original bytes back.
    pub fn unpack(&self, packed: &[u8], plain: &mut [u8]) {
        self.for_each_field(|to, from, len| plain[to..to + len].copy_from_slice(&packed[from..from + len]));
    }

    /// Gives each field's place in a plain group, its place in a packed one, and its length.
    #[inline(always)]
    fn for_each_field(&self, mut visit: impl FnMut(usize, usize, usize)) {
        let mut field = |offset: usize, len: usize| {
            for row in 0..self.lanes {
                visit(row * self.row_bytes + offset, offset * self.lanes + row * len, len);
            }
        };
        for block in (0..self.row_bytes).step_by(self.block_bytes) {
            for offset in (0..self.scale_bytes).step_by(2) {
                field(block + offset, 2);
            }
            for offset in (self.scale_bytes..self.block_bytes).step_by(4) {
                field(block + offset, 4);
            }
        }
    }
}
