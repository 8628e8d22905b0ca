//! Reads one block of every row of a row group, from either ggml's layout or the interleaved one.

use super::formats::{Format, Layout, LooseScale};
use crate::isa::{Floats, Ints, Isa};
use crate::kernels::CACHE_LINE;
use std::mem::MaybeUninit;

/// Room for the words of the largest block, Q6_K's.
pub type Transposed<S> = MaybeUninit<[<S as Isa>::Ints; 52]>;

/// One block of each row of a row group, with a lane for each row.
#[derive(Clone, Copy)]
pub struct Blocks<'a, S: Isa> {
    pub isa: S,
    /// One vector for each word of the block.
    words: &'a [u8],
    /// The block's [`LooseScale`], or zero if it has none.
    pub scale: S::Floats,
}

impl<S: Isa> Blocks<'_, S> {
    /// Word number `index` of each row's block. A loose scale does not count.
    #[inline(always)]
    pub fn word(self, index: usize) -> S::Ints {
        let vector = &self.words[index * size_of::<S::Ints>()..][..size_of::<S::Ints>()];
        // SAFETY: the slice has the size of a vector.
        unsafe { self.isa.load_words(vector.as_ptr()) }
    }
}

/// The location of one block in each row of a row group.
pub trait Source: Copy {
    /// Whether a group is stored contiguously. If not, any equally spaced rows can form a group.
    const IS_INTERLEAVED: bool;

    /// The blocks at `offset` bytes into each row of the group that starts at `group`.
    fn new<S: Isa>(group: *const u8, row_stride: usize, offset: usize) -> Self;

    /// # Safety
    /// A block of format `F` must be readable in every row, and stay unchanged while the result is in use.
    unsafe fn read<S: Isa, F: Format>(self, isa: S, room: &mut Transposed<S>) -> Blocks<'_, S>;

    /// Prefetches `bytes` bytes of each row into L2.
    fn prefetch<S: Isa>(self, isa: S, bytes: usize);
}

/// MXFP4's scale, `2^(exponent - 128)`. The two smallest, which F32 can only hold as subnormal numbers, become zero.
#[inline(always)]
fn power_of_two<S: Isa>(isa: S, exponent: S::Ints) -> S::Floats {
    exponent.add_words(isa.splat_word(u32::MAX)).shift_left(23).as_floats().max(isa.splat(0.0))
}

/// Rows in ggml's layout, which are transposed as they are read.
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
    unsafe fn read<S: Isa, F: Format>(self, isa: S, room: &mut Transposed<S>) -> Blocks<'_, S> {
        const { assert!(4 <= F::LAYOUT.words && F::LAYOUT.words * size_of::<S::Ints>() <= size_of::<Transposed<S>>()) };
        let (Self { first, stride }, Layout { words, loose_scale, .. }) = (self, F::LAYOUT);
        let room = room.as_mut_ptr().cast::<S::Ints>();
        // SAFETY: the caller guarantees the block in every row. Each load takes 16 bytes within it, since it has at
        // least four words. The assertion shows that they fit in `room`, and the loop writes all of them.
        unsafe {
            for quad in 0..words.div_ceil(4) {
                // If the words are not a multiple of four, the last load overlaps the previous one.
                let word = (4 * quad).min(words - 4);
                let vectors = isa.gather_words(first.add(F::LAYOUT.words_at() + 4 * word), stride);
                room.add(word).cast::<[S::Ints; 4]>().write(vectors);
            }
            let scale = match loose_scale {
                LooseScale::None => isa.splat(0.0),
                LooseScale::F16First => isa.gather_words(first, stride)[0].f16_to_floats(),
                LooseScale::F16Last => {
                    isa.gather_words(first.add(F::LAYOUT.bytes() - 16), stride)[3].shift_right(16).f16_to_floats()
                }
                LooseScale::ExponentFirst => {
                    power_of_two(isa, isa.gather_words(first, stride)[0] & isa.splat_word(255))
                }
            };
            Blocks { isa, words: std::slice::from_raw_parts(room.cast(), words * size_of::<S::Ints>()), scale }
        }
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
    unsafe fn read<S: Isa, F: Format>(self, isa: S, _: &mut Transposed<S>) -> Blocks<'_, S> {
        // SAFETY: the caller guarantees the block in every row. Interleaving stores each field for all rows
        // contiguously, at `S::LANES` times its offset.
        unsafe {
            let words = self.0.add(F::LAYOUT.words_at() * S::LANES);
            let scale = match F::LAYOUT.loose_scale {
                LooseScale::None => isa.splat(0.0),
                LooseScale::F16First => isa.load_f16(self.0.cast()),
                LooseScale::F16Last => unreachable!("no such type is repacked"),
                LooseScale::ExponentFirst => power_of_two(isa, isa.load_u8(self.0)),
            };
            Blocks { isa, words: std::slice::from_raw_parts(words, F::LAYOUT.words * size_of::<S::Ints>()), scale }
        }
    }

    #[inline(always)]
    fn prefetch<S: Isa>(self, isa: S, bytes: usize) {
        for line in 0..(S::LANES * bytes).div_ceil(CACHE_LINE) {
            isa.prefetch_far(self.0.wrapping_add(line * CACHE_LINE));
        }
    }
}
