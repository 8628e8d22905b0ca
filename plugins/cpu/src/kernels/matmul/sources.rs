//! Reading the same bytes of one block from each row of a group.

use crate::isa::Isa;
use crate::kernels::LINE;

/// One block of each row of a group. Offsets count bytes within a block.
///
/// The unsafe methods need all the group's blocks to be readable.
pub trait Source: Copy {
    /// Whether a group is one stretch of memory. Otherwise any rows at equal distances make a group.
    const IS_INTERLEAVED: bool;

    /// The blocks at `offset` bytes into each row of the group that starts at `group`.
    fn new<S: Isa>(group: *const u8, row_stride: usize, offset: usize) -> Self;

    unsafe fn f16<S: Isa>(self, isa: S, offset: usize) -> S::Floats;

    /// Sixteen bytes: vector `w` holds word `w` of every row.
    unsafe fn words<S: Isa>(self, isa: S, offset: usize) -> [S::Ints; 4];

    /// Asks for this many bytes of each row.
    fn prefetch<S: Isa>(self, isa: S, bytes: usize);

    /// Thirty-two bytes.
    #[inline(always)]
    unsafe fn eight_words<S: Isa>(self, isa: S, offset: usize) -> [S::Ints; 8] {
        // SAFETY: the caller's contract.
        let ([a, b, c, d], [e, f, g, h]) = unsafe { (self.words(isa, offset), self.words(isa, offset + 16)) };
        [a, b, c, d, e, f, g, h]
    }
}

/// Rows as ggml stores them, transposed in registers.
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
        // SAFETY: the caller's contract. The word lies in the block, even if the F16 ends it.
        unsafe { isa.gather_f16(self.first.add(offset - 2 * half), self.stride, half) }
    }

    #[inline(always)]
    unsafe fn words<S: Isa>(self, isa: S, offset: usize) -> [S::Ints; 4] {
        // SAFETY: the caller's contract.
        unsafe { isa.gather_words(self.first.add(offset), self.stride) }
    }

    #[inline(always)]
    fn prefetch<S: Isa>(self, isa: S, bytes: usize) {
        for row in 0..S::LANES {
            for line in 0..bytes.div_ceil(LINE) {
                isa.prefetch_far(self.first.wrapping_add(row * self.stride + line * LINE));
            }
        }
    }
}

/// Rows that were transposed when they were stored.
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
        // SAFETY: the caller's contract.
        unsafe { isa.load_f16(self.0.add(offset * S::LANES).cast()) }
    }

    #[inline(always)]
    unsafe fn words<S: Isa>(self, isa: S, offset: usize) -> [S::Ints; 4] {
        let mut words = [isa.splat_word(0); 4];
        for word in 0..4 {
            // SAFETY: the caller's contract.
            words[word] = unsafe { isa.load_words(self.0.add((offset + 4 * word) * S::LANES)) };
        }
        words
    }

    #[inline(always)]
    fn prefetch<S: Isa>(self, isa: S, bytes: usize) {
        for line in 0..(S::LANES * bytes).div_ceil(LINE) {
            isa.prefetch_far(self.0.wrapping_add(line * LINE));
        }
    }
}
