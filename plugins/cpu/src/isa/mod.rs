//! The SIMD abstraction. Every kernel is generic over an [`Isa`] token: a zero-sized value that exists only if the CPU
//! supports that instruction set. A "word" is 32 bits, the size of one lane.
//!
//! To add an instruction set, implement the three traits in a file beside this one and add it to [`detect`].

#[cfg(target_arch = "x86_64")]
mod avx2;

use crate::ops::Engine;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};
use std::sync::Arc;

/// The most lanes that any instruction set has, for sizing arrays on the stack.
pub const MAX_LANES: usize = 16;

/// The kernels for the best instruction set that the CPU supports and the OS has enabled.
pub fn detect() -> Option<Arc<dyn Engine>> {
    #[cfg(target_arch = "x86_64")]
    if let Some(isa) = avx2::Avx2::detect() {
        return Some(Arc::new(isa));
    }
    None
}

/// The token of an instruction set, with the methods that create vectors. No load or store needs alignment.
pub trait Isa: Copy + Send + Sync + 'static {
    type Floats: Floats<Ints = Self::Ints>;
    type Ints: Ints<Floats = Self::Floats>;

    /// The CPU features that it uses, as ggml names them. The first also serves as the instruction set's name.
    const FEATURES: &[&str];
    /// The plugin's `ggml_backend_score`, which ranks it among ggml's CPU variants.
    const SCORE: u32;
    /// 32-bit lanes in a vector: 8 or 16.
    const LANES: usize;

    /// Calls `kernel` in a function compiled with this instruction set enabled. `kernel` and the vector code that it
    /// calls must be `#[inline(always)]`, or they are compiled without the instructions.
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Floats;
    fn splat_word(self, value: u32) -> Self::Ints;

    /// # Safety
    /// `from` must be readable for `LANES` floats.
    unsafe fn load(self, from: *const f32) -> Self::Floats;
    /// Loads `count` floats, fewer than `LANES`, and zeroes the remaining lanes.
    ///
    /// # Safety
    /// `from` must be readable for `count` floats.
    unsafe fn load_first(self, from: *const f32, count: usize) -> Self::Floats;
    /// # Safety
    /// `from` must be readable for `LANES` F16 values.
    unsafe fn load_f16(self, from: *const u16) -> Self::Floats;
    /// # Safety
    /// `from` must be readable for `LANES` BF16 values.
    unsafe fn load_bf16(self, from: *const u16) -> Self::Floats;
    /// # Safety
    /// `from` must be readable for `LANES` bytes.
    unsafe fn load_i8(self, from: *const i8) -> Self::Floats;
    /// # Safety
    /// `from` must be readable for `4 * LANES` bytes.
    unsafe fn load_words(self, from: *const u8) -> Self::Ints;

    /// Loads one word from each of `LANES` rows, and converts its low (`half` = 0) or high (1) F16.
    ///
    /// # Safety
    /// 4 bytes must be readable at `first + row * stride` for each `row` in `0..LANES`.
    unsafe fn gather_f16(self, first: *const u8, stride: usize, half: usize) -> Self::Floats;
    /// Loads four words from each of `LANES` rows and transposes them: vector `w` holds word `w` of every row.
    ///
    /// # Safety
    /// 16 bytes must be readable at `first + row * stride` for each `row` in `0..LANES`.
    unsafe fn gather_words(self, first: *const u8, stride: usize) -> [Self::Ints; 4];

    /// Quantizes a block: multiplies by `factor` and rounds to nearest, ties to even. Also returns the sum of each
    /// adjacent pair of quants.
    fn round_block(self, values: &[f32; 32], factor: f32) -> ([i8; 32], [i16; 16]);

    /// Prefetches a cache line into L1. It never faults, so any address is allowed.
    fn prefetch(self, address: *const u8);
    /// Prefetches a cache line into L2, for data that is needed later. Any address is allowed.
    fn prefetch_far(self, address: *const u8);
}

/// A vector of `f32`.
pub trait Floats: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    type Ints;

    /// `self * factor + addend`
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The lane-wise maximum. A NaN in `other` propagates.
    fn max(self, other: Self) -> Self;
    /// The lane-wise minimum. A NaN in `other` propagates.
    fn min(self, other: Self) -> Self;
    fn abs(self) -> Self;
    /// The lane-wise maximum of two vectors whose sign bits are clear. A NaN in either propagates.
    fn larger_magnitude(self, other: Self) -> Self;
    /// The maximum across the lanes of a vector whose sign bits are clear. A NaN propagates.
    fn largest_magnitude(self) -> f32;
    /// `self`, but `value` in the lanes where `probe` equals `value`.
    fn unless_equal(self, probe: Self, value: Self) -> Self;
    /// Exchanges lanes 0 and 1, 2 and 3, and so on.
    fn swap_pairs(self) -> Self;
    fn sum(self) -> f32;
    fn largest(self) -> f32;
    /// Rounds each lane to the nearest integer.
    fn round(self) -> Self::Ints;
    /// An optimization barrier, like [`Ints::pin`].
    fn pin(self) -> Self;

    /// # Safety
    /// `to` must be writable for `LANES` floats.
    unsafe fn store(self, to: *mut f32);
    /// Stores the first `count` lanes, fewer than `LANES`.
    ///
    /// # Safety
    /// `to` must be writable for `count` floats.
    unsafe fn store_first(self, to: *mut f32, count: usize);
    /// # Safety
    /// `to` must be writable for `LANES` F16 values.
    unsafe fn store_f16(self, to: *mut u16);
}

/// A vector of 32-bit words. Some methods treat each word as two `i16` halves, or as four bytes.
pub trait Ints: Copy + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self> {
    type Floats;

    fn shift_left(self, bits: u32) -> Self;
    /// A logical shift, which fills with zeros.
    fn shift_right(self, bits: u32) -> Self;
    fn add_words(self, other: Self) -> Self;
    /// Converts each `i32` to the nearest `f32`.
    fn to_floats(self) -> Self::Floats;
    /// Reinterprets the bits as `f32`.
    fn as_floats(self) -> Self::Floats;

    /// Adds the `i16` halves, wrapping on overflow.
    fn add_halves(self, other: Self) -> Self;
    /// Sign-extends byte number `byte` of each word into both of the word's `i16` halves.
    fn spread_byte(self, byte: u32) -> Self;
    /// Spreads the four bits of nibble number `nibble` of each word over the word's four bytes, as bit 4 of each.
    fn spread_nibble(self, nibble: u32) -> Self;
    /// Replaces each byte, which must be below 16, with its entry in `table`.
    fn look_up(self, table: [u8; 16]) -> Self;
    /// Multiplies the unsigned bytes of `self` by signed bytes, and adds adjacent products into an `i16`. The sums must
    /// not overflow.
    fn dot_bytes(self, signed: Self) -> Self;
    /// Multiplies the `i16` halves, and adds each word's two products into an `i32`.
    fn dot_halves(self, other: Self) -> Self;

    /// An optimization barrier: returns `self`, and forces the compiler to compute it at this point. Without it the
    /// compiler reorders long chains of integer additions, and spills the pending terms to the stack.
    fn pin(self) -> Self;
}
