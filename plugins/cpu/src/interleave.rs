//! The layout of repacked weights.
//!
//! Rows go in groups of as many as a vector has lanes. A group keeps its place and its size, and is stored block by
//! block. Within a block, each F16 scale and then each word is stored for all the group's rows together.

use crate::isa::{Floats, Ints, Isa};
use crate::kernels::{LINE, vectorized};
use ggml_plugin_sdk::{Geometry, Type};

/// The types that the stock AVX2 plugin copies too. Any other would double the memory that a mapped model takes,
/// since llama.cpp keeps the file's pages, and it would take far longer to load than to map.
pub const TYPES: &[Type] = &[Type::Q4_0, Type::Q4_K, Type::IQ4_NL];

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
            Type::Q4_0 | Type::IQ4_NL => 2,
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

    /// Stores one group. This is most of the time that loading a model takes.
    pub fn pack<S: Isa>(self, isa: S, plain: &[u8], packed: &mut [u8]) {
        assert!(self.lanes == S::LANES && plain.len() == self.group_bytes() && packed.len() == plain.len());
        let Self { row_bytes, block_bytes, scale_bytes, .. } = self;
        let (plain, packed) = (plain.as_ptr(), packed.as_mut_ptr());
        // SAFETY: every offset stays within a block, and both slices hold the group.
        unsafe {
            vectorized!(isa, {
                for block in (0..row_bytes).step_by(block_bytes) {
                    // The next group, which the hardware would not foresee.
                    for line in (0..S::LANES * block_bytes).step_by(LINE) {
                        isa.prefetch(plain.wrapping_add(S::LANES * (row_bytes + block) + line));
                    }
                    for offset in (block..block + scale_bytes).step_by(2) {
                        for row in 0..S::LANES {
                            let scale = plain.add(row * row_bytes + offset);
                            packed.add(offset * S::LANES + 2 * row).copy_from_nonoverlapping(scale, 2);
                        }
                    }
                    for offset in (scale_bytes..block_bytes).step_by(16) {
                        // The last four words may overlap those before them.
                        let offset = block + offset.min(block_bytes - 16);
                        for (word, rows) in isa.gather_words(plain.add(offset), row_bytes).into_iter().enumerate() {
                            rows.as_floats().store(packed.add((offset + 4 * word) * S::LANES).cast());
                        }
                    }
                }
            });
        }
    }

    /// Gives one group's original bytes back.
    pub fn unpack(&self, packed: &[u8], plain: &mut [u8]) {
        let mut field = |offset: usize, len: usize| {
            for row in 0..self.lanes {
                let stored = &packed[offset * self.lanes + row * len..][..len];
                plain[row * self.row_bytes + offset..][..len].copy_from_slice(stored);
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
