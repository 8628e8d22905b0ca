//! Reads one block of every row of a row group, from either ggml's layout or the interleaved one.

use super::formats::{Format, Layout, LooseScale};
use crate::isa::{Floats, Ints, Isa};
use crate::kernels::{CACHE_LINE, opaque};
use std::mem::MaybeUninit;

/// Room for the words of the largest block, Q6_K's, and for its scale.
pub type Transposed<S> = MaybeUninit<[<S as Isa>::Ints; 53]>;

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
        const { assert!(4 <= F::LAYOUT.words && (F::LAYOUT.words + 1) * size_of::<S::Ints>() <= size_of::<Transposed<S>>()) };
        let (Layout { words, loose_scale, .. }, room) = (F::LAYOUT, room.as_mut_ptr().cast::<S::Ints>());
        // A scale in front becomes the end of a word of its own, so that the block's words stay whole.
        let (first_word, lead) = (F::LAYOUT.words_at().div_ceil(4), F::LAYOUT.words_at().wrapping_neg() % 4);
        // Otherwise the compiler keeps a pointer for each row, and spills them.
        let (first, stride) = (self.first.map_addr(opaque), opaque(self.stride));
        // SAFETY: the caller guarantees the block in every row. The assertion shows that it has four words, and that
        // they and the scale's fit in `room`. `transpose` writes all of them.
        unsafe {
            isa.transpose(first.wrapping_sub(lead), stride, lead..lead + F::LAYOUT.bytes(), room);
            let scale = match loose_scale {
                LooseScale::None => isa.splat(0.0),
                LooseScale::F16First => room.read().shift_right(16).f16_to_floats(),
                LooseScale::F16Last => room.add(words).read().f16_to_floats(),
                LooseScale::ExponentFirst => power_of_two(isa, room.read().shift_right(24)),
            };
            let words = std::slice::from_raw_parts(room.add(first_word).cast(), words * size_of::<S::Ints>());
            Blocks { isa, words, scale }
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
