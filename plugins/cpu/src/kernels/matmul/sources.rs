//! Loads the same field of a block from every row of a row group, in either ggml's layout or the interleaved one.

use crate::isa::Isa;
use crate::kernels::CACHE_LINE;

/// The location of one block in each row of a row group. Offsets are in bytes from the start of the block.
pub trait Source: Copy {
    /// Whether a group is stored contiguously. If not, any equally spaced rows can form a group.
    const IS_INTERLEAVED: bool;

    /// The blocks at `offset` bytes into each row of the group that starts at `group`.
    fn new<S: Isa>(group: *const u8, row_stride: usize, offset: usize) -> Self;

    /// Loads the F16 at `offset` from every row.
    ///
    /// # Safety
    /// The block must be readable in every row, and at least 4 bytes long. `offset` must be that of one of its F16
    /// scales.
    unsafe fn f16<S: Isa>(self, isa: S, offset: usize) -> S::Floats;

    /// Loads 16 bytes from every row: vector `w` holds word `w` of each.
    ///
    /// # Safety
    /// The block must be readable in every row, and contain the bytes `offset..offset + 16`.
    unsafe fn words<S: Isa>(self, isa: S, offset: usize) -> [S::Ints; 4];

    /// Prefetches `bytes` bytes of each row into L2.
    fn prefetch<S: Isa>(self, isa: S, bytes: usize);

    /// Like [`words`](Self::words), for 32 bytes.
    ///
    /// # Safety
    /// The block must be readable in every row, and contain the bytes `offset..offset + 32`.
    #[inline(always)]
    unsafe fn eight_words<S: Isa>(self, isa: S, offset: usize) -> [S::Ints; 8] {
        // SAFETY: the two loads are the halves of the 32 bytes that the caller guarantees.
        let ([a, b, c, d], [e, f, g, h]) = unsafe { (self.words(isa, offset), self.words(isa, offset + 16)) };
        [a, b, c, d, e, f, g, h]
    }
}

/// Rows in ggml's layout, which are transposed in registers as they are loaded.
#[derive(Clone, Copy)]
pub struct Plain {
    first: *const u8,
    stride: usize,
}

impl Source for Plain {
    const IS_INTERLEAVED: bool = false;

    #[inline(always)]
    fn new<S: Isa>(group: *const u8, row_stride: usize, offset: usize) -> Self {
        Self { first: group.wrapping_add(offset), stride: row_stride }
    }

    #[inline(always)]
    unsafe fn f16<S: Isa>(self, isa: S, offset: usize) -> S::Floats {
        let half = usize::from(offset > 0);
        // SAFETY: the caller guarantees the block in every row. The word loaded is the block's first, or ends with the
        // F16, so it lies within the block even if the F16 is the last field.
        unsafe { isa.gather_f16(self.first.add(offset - 2 * half), self.stride, half) }
    }

    #[inline(always)]
    unsafe fn words<S: Isa>(self, isa: S, offset: usize) -> [S::Ints; 4] {
        // SAFETY: the caller guarantees 16 readable bytes at `offset` in every row, and the rows are `stride` apart.
        unsafe { isa.gather_words(self.first.add(offset), self.stride) }
    }

    #[inline(always)]
    fn prefetch<S: Isa>(self, isa: S, bytes: usize) {
        for row in 0..S::LANES {
            for line in 0..bytes.div_ceil(CACHE_LINE) {
                isa.prefetch_far(self.first.wrapping_add(row * self.stride + line * CACHE_LINE));
            }
        }
    }
}

/// Rows in the interleaved layout, which were transposed when they were repacked.
#[derive(Clone, Copy)]
pub struct Interleaved(*const u8);

impl Source for Interleaved {
    const IS_INTERLEAVED: bool = true;

    #[inline(always)]
    fn new<S: Isa>(group: *const u8, _: usize, offset: usize) -> Self {
        Self(group.wrapping_add(offset * S::LANES))
    }

    #[inline(always)]
    unsafe fn f16<S: Isa>(self, isa: S, offset: usize) -> S::Floats {
        // SAFETY: the caller guarantees the block in every row. Interleaving stores the F16 at `offset` for all rows
        // contiguously, at `offset * S::LANES`.
        unsafe { isa.load_f16(self.0.add(offset * S::LANES).cast()) }
    }

    #[inline(always)]
    unsafe fn words<S: Isa>(self, isa: S, offset: usize) -> [S::Ints; 4] {
        let mut words = [isa.splat_word(0); 4];
        for word in 0..4 {
            // SAFETY: the caller guarantees 16 bytes at `offset` in every row. Interleaving stores each word for all
            // rows contiguously, at `S::LANES` times its offset.
            words[word] = unsafe { isa.load_words(self.0.add((offset + 4 * word) * S::LANES)) };
        }
        words
    }

    #[inline(always)]
    fn prefetch<S: Isa>(self, isa: S, bytes: usize) {
        for line in 0..(S::LANES * bytes).div_ceil(CACHE_LINE) {
            isa.prefetch_far(self.0.wrapping_add(line * CACHE_LINE));
        }
    }
}
