//! The interleaved layout of repacked weights, in which one vector load reads the same 32-bit word of several rows.
//!
//! Rows are grouped, one row for each SIMD lane. A row group has the same offset and size as in ggml's layout, and is
//! stored block by block. Within a block, a leading scale that is shorter than a word, and then each word, is stored
//! for all rows of the group in turn.

use crate::isa::{Floats, Ints, Isa};
use crate::kernels::{CACHE_LINE, vectorized};
use ggml_plugin_sdk::{Geometry, Type};

/// The types that are repacked, all of which the stock AVX2 plugin repacks too. Repacking any other type would double
/// the memory use of a memory-mapped model, since llama.cpp keeps the file's pages, and would slow loading.
pub const TYPES: &[Type] = &[Type::Q4_0, Type::Q4_K, Type::IQ4_NL, Type::MXFP4];

/// The sizes that define the interleaved layout of one tensor.
#[derive(Clone, Copy)]
pub struct Interleaving {
    lanes: usize,
    row_bytes: usize,
    block_bytes: usize,
    /// The bytes before the first word of a block: 0, 1 or 2.
    scale_bytes: usize,
}

impl Interleaving {
    /// The layout for a tensor, or `None` if its type or shape means that it stays in ggml's layout.
    pub fn of(tensor: &Geometry, lanes: usize) -> Option<Self> {
        let (row_bytes, block_bytes) = (tensor.row_bytes(), tensor.type_info().block_bytes());
        let fits = TYPES.contains(&tensor.ty())
            && !tensor.is_empty()
            && tensor.is_contiguous()
            && tensor.shape()[1].is_multiple_of(lanes);
        fits.then_some(Self { lanes, row_bytes, block_bytes, scale_bytes: block_bytes % 4 })
    }

    pub fn group_bytes(&self) -> usize {
        self.lanes * self.row_bytes
    }

    /// Whether a view that starts `offset` bytes into the tensor consists of whole row groups.
    pub fn contains(&self, view: &Geometry, offset: usize) -> bool {
        let ([_, rows, ..], [_, row_stride, plane_stride, volume_stride]) = (view.shape(), view.strides());
        view.has_contiguous_rows()
            && (view.row_bytes(), row_stride) == (self.row_bytes, self.row_bytes)
            && rows.is_multiple_of(self.lanes)
            && [offset, plane_stride, volume_stride].iter().all(|bytes| bytes.is_multiple_of(self.group_bytes()))
    }

    /// Interleaves one row group from `plain` into `packed`. Model loading spends most of its time here.
    pub fn pack<S: Isa>(self, isa: S, plain: &[u8], packed: &mut [u8]) {
        assert!(self.lanes == S::LANES && plain.len() == self.group_bytes() && packed.len() == plain.len());
        let Self { row_bytes, block_bytes, scale_bytes, .. } = self;
        let (plain, packed) = (plain.as_ptr(), packed.as_mut_ptr());
        // SAFETY: the assertion shows that each slice holds exactly one row group. Every access stays within a block of
        // one of its rows, apart from the prefetches, which cannot fault.
        unsafe {
            vectorized!(isa, {
                for block in (0..row_bytes).step_by(block_bytes) {
                    // Prefetch the next group, since the hardware prefetcher does not predict this access pattern.
                    for line in (0..S::LANES * block_bytes).step_by(CACHE_LINE) {
                        isa.prefetch(plain.wrapping_add(S::LANES * (row_bytes + block) + line));
                    }
                    let (scales, packed_scales) = (plain.add(block), packed.add(block * S::LANES));
                    match scale_bytes {
                        1 => gather::<u8>(scales, row_bytes, S::LANES, packed_scales),
                        2 => gather::<u16>(scales, row_bytes, S::LANES, packed_scales),
                        _ => {}
                    }
                    for offset in (scale_bytes..block_bytes).step_by(16) {
                        // If the quants are not a multiple of 16 bytes, the last load overlaps the previous one.
                        let offset = block + offset.min(block_bytes - 16);
                        for (word, rows) in isa.gather_words(plain.add(offset), row_bytes).into_iter().enumerate() {
                            rows.as_floats().store(packed.add((offset + 4 * word) * S::LANES).cast());
                        }
                    }
                }
            });
        }
    }

    /// Restores one row group to ggml's layout: the inverse of `pack`.
    pub fn unpack(&self, packed: &[u8], plain: &mut [u8]) {
        let mut field = |offset: usize, len: usize| {
            for row in 0..self.lanes {
                let stored = &packed[offset * self.lanes + row * len..][..len];
                plain[row * self.row_bytes + offset..][..len].copy_from_slice(stored);
            }
        };
        for block in (0..self.row_bytes).step_by(self.block_bytes) {
            field(block, self.scale_bytes);
            for offset in (self.scale_bytes..self.block_bytes).step_by(4) {
                field(block + offset, 4);
            }
        }
    }
}

/// Copies `count` values that lie `stride` bytes apart, and stores them next to each other.
///
/// # Safety
/// The values must be readable, and `to` must be writable for all of them. Neither needs alignment.
#[inline(always)]
unsafe fn gather<T>(first: *const u8, stride: usize, count: usize, to: *mut u8) {
    for index in 0..count {
        // SAFETY: the caller guarantees value number `index` at both places.
        unsafe { to.cast::<T>().add(index).write_unaligned(first.add(index * stride).cast::<T>().read_unaligned()) };
    }
}
