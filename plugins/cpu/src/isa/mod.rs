//! Instruction sets. A token exists only once its instructions were detected, and every kernel is generic over one.
//!
//! To add an instruction set, implement the three traits in a file beside this one and name it in [`detect`].

#[cfg(target_arch = "x86_64")]
mod avx2;

use crate::ops::Engine;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};
use std::sync::Arc;

/// No instruction set has more lanes.
pub const MAX_LANES: usize = 16;

/// The kernels for the best instruction set that the processor has and the system has enabled.
pub fn detect() -> Option<Arc<dyn Engine>> {
    #[cfg(target_arch = "x86_64")]
    if let Some(isa) = avx2::Avx2::detect() {
        return Some(Arc::new(isa));
    }
    None
}

/// A token, and the ways to make a vector. No load or store needs alignment.
///
/// The unsafe methods need the memory that they name to be valid.
pub trait Isa: Copy + Send + Sync + 'static {
    type Floats: Floats<Ints = Self::Ints>;
    type Ints: Ints<Floats = Self::Floats>;

    /// The extensions that it uses, by ggml's names. The first names the set.
    const FEATURES: &[&str];
    /// Its rank among ggml's CPU variants.
    const SCORE: u32;
    /// 32-bit lanes in a vector: 8 or 16.
    const LANES: usize;

    /// Calls `kernel` with the instructions enabled. All that it calls has to be `#[inline(always)]`.
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Floats;
    fn splat_word(self, value: u32) -> Self::Ints;

    unsafe fn load(self, from: *const f32) -> Self::Floats;
    /// Fewer than `LANES` values, and zeros.
    unsafe fn load_first(self, from: *const f32, count: usize) -> Self::Floats;
    unsafe fn load_f16(self, from: *const u16) -> Self::Floats;
    unsafe fn load_bf16(self, from: *const u16) -> Self::Floats;
    unsafe fn load_i8(self, from: *const i8) -> Self::Floats;
    unsafe fn load_words(self, from: *const u8) -> Self::Ints;

    /// The F16 in half 0 or 1 of a word, from each of `LANES` rows.
    unsafe fn gather_f16(self, first: *const u8, stride: usize, half: usize) -> Self::Floats;
    /// Four words from each of `LANES` rows: vector `w` holds word `w` of every row.
    unsafe fn gather_words(self, first: *const u8, stride: usize) -> [Self::Ints; 4];

    /// Multiplies a block and rounds it to even. Also gives the sum of each two neighbours.
    fn round_block(self, values: &[f32; 32], factor: f32) -> ([i8; 32], [i16; 16]);

    /// Starts to bring a line into the nearest cache. Any address will do.
    fn prefetch(self, address: *const u8);
    /// The same for the second level, where the line waits longer.
    fn prefetch_far(self, address: *const u8);
}

/// A vector of `f32`.
pub trait Floats: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    type Ints;

    /// `self * factor + addend`
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// A NaN in `other` stays.
    fn max(self, other: Self) -> Self;
    /// A NaN in `other` stays.
    fn min(self, other: Self) -> Self;
    fn abs(self) -> Self;
    /// Of two that have no sign. A NaN counts as the largest.
    fn larger_magnitude(self, other: Self) -> Self;
    /// The same, of all lanes.
    fn largest_magnitude(self) -> f32;
    /// `self`, but `value` in the lanes where `probe` equals `value`.
    fn unless_equal(self, probe: Self, value: Self) -> Self;
    /// Exchanges lanes 0 and 1, 2 and 3, and so on.
    fn swap_pairs(self) -> Self;
    fn sum(self) -> f32;
    fn largest(self) -> f32;
    /// To the nearest integer.
    fn round(self) -> Self::Ints;
    /// See [`Ints::pin`].
    fn pin(self) -> Self;

    unsafe fn store(self, to: *mut f32);
    unsafe fn store_first(self, to: *mut f32, count: usize);
    unsafe fn store_f16(self, to: *mut u16);
}

/// A vector of words. Each word is also two `i16`, or four bytes.
pub trait Ints: Copy + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self> {
    type Floats;

    fn shift_left(self, bits: u32) -> Self;
    /// Brings in zeros.
    fn shift_right(self, bits: u32) -> Self;
    fn add_words(self, other: Self) -> Self;
    fn to_floats(self) -> Self::Floats;
    fn as_floats(self) -> Self::Floats;

    /// Wraps around.
    fn add_halves(self, other: Self) -> Self;
    /// One signed byte of each word, as both of its `i16`.
    fn spread_byte(self, byte: u32) -> Self;
    /// The bits of one of a word's eight nibbles, each as bit 4 of a byte.
    fn spread_nibble(self, nibble: u32) -> Self;
    /// The table's entry for each byte, which is below 16.
    fn look_up(self, table: [u8; 16]) -> Self;
    /// Unsigned bytes times signed ones, with neighbours added into an `i16`. The sums have to fit.
    fn dot_bytes(self, signed: Self) -> Self;
    /// `i16` times `i16`, with neighbours added into a word.
    fn dot_halves(self, other: Self) -> Self;

    /// The same value, which the compiler has to compute here. It would otherwise reorder a long run of integer
    /// sums, and spill the products that are waiting.
    fn pin(self) -> Self;
}
