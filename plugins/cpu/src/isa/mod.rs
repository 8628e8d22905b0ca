//! The SIMD abstraction. Every kernel is generic over an [`Isa`] token: a zero-sized value that exists only if the CPU
//! supports that instruction set. A "word" is 32 bits, the size of one lane.
//!
//! An [`Isa`] has the vectors and their ordinary arithmetic. The dot-product instructions, which only matmuls use and
//! which differ between CPUs with the same vectors, have traits and tokens of their own in [`dot`].

/// Defines always-inlined methods whose bodies call intrinsics. The `unsafe fn` form is for loads and stores, whose
/// preconditions are stated on the traits.
macro_rules! intrinsics {
    ($(fn $name:ident($self:ident $(, $argument:ident: $type:ty)*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        fn $name($self $(, $argument: $type)*) $(-> $result)? {
            // SAFETY: `self` is a token or a vector, which exists only if the CPU supports the instructions. These
            // bodies access no memory but their own arguments.
            #[allow(unused_unsafe)]
            unsafe { $body }
        }
    )*};
    ($(unsafe fn $name:ident($self:ident $(, $argument:ident: $type:ty)*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        unsafe fn $name($self $(, $argument: $type)*) $(-> $result)? {
            // SAFETY: `self` is a token or a vector, which exists only if the CPU supports the instructions. The caller
            // guarantees that the memory named in the trait method's documentation is valid.
            unsafe { $body }
        }
    )*};
}

macro_rules! operators {
    ($($vector:ident: $operator:ident, $name:ident, $intrinsic:ident;)*) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;
            intrinsics! { fn $name(self, other: Self) -> Self { Self($intrinsic(self.0, other.0)) } }
        }
    )*};
}

/// Defines a token's `run` method, which calls a kernel in a function compiled with `$features`. The token must prove
/// them all. On x86, `$vector` is the widest vector type.
macro_rules! run_with {
    ($features:literal $(, $vector:ty)?) => {
        #[inline(always)]
        fn run<R>(self, kernel: impl FnOnce() -> R) -> R {
            #[target_feature(enable = $features)]
            fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
                $(crate::isa::x86::align_stack::<$vector>();)?
                kernel()
            }
            // SAFETY: this token exists only if the CPU has the features that `enabled` is compiled for.
            unsafe { enabled(kernel) }
        }
    };
}

pub mod dot;
mod transpose;

#[cfg(target_arch = "aarch64")]
pub mod arm;
#[cfg(target_arch = "x86_64")]
pub mod x86;

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Range, Sub};

/// The most lanes that any instruction set has, for sizing arrays on the stack.
pub const MAX_LANES: usize = 16;

/// The token of an instruction set, with the methods that create vectors. No load or store needs alignment.
pub trait Isa: Copy + Send + Sync + 'static {
    type Floats: Floats<Ints = Self::Ints>;
    type Ints: Ints<Floats = Self::Floats>;

    /// 32-bit lanes in a vector. Kernels need 8 or 16.
    const LANES: usize;
    /// How many vectors fit in registers, which decides the size of register tiles.
    const REGISTERS: usize;

    /// Calls `kernel` in a function compiled with this instruction set enabled. `kernel` and the vector code that it
    /// calls must be `#[inline(always)]`, or they are compiled without the instructions.
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Floats;
    fn splat_word(self, value: u32) -> Self::Ints;
    /// A vector with a copy of `bytes` in every four lanes.
    fn repeat(self, bytes: &[u8; 16]) -> Self::Ints;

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
    /// Loads one unsigned byte into each lane.
    ///
    /// # Safety
    /// `from` must be readable for `LANES` bytes.
    unsafe fn load_u8(self, from: *const u8) -> Self::Ints;
    /// # Safety
    /// `from` must be readable for `4 * LANES` bytes.
    unsafe fn load_words(self, from: *const u8) -> Self::Ints;

    /// Replaces each lane with its entry in `table`. The indices are read from memory, one by one.
    ///
    /// # Safety
    /// `table` must be aligned, and readable at each lane's index.
    unsafe fn look_up_words(self, table: *const u32, indices: &Self::Ints) -> Self::Ints;
    /// Loads four words from each of `LANES` rows and transposes them: vector `w` holds word `w` of every row.
    ///
    /// # Safety
    /// 16 bytes must be readable at `first + row * stride` for each `row` in `0..LANES`.
    unsafe fn gather_words(self, first: *const u8, stride: usize) -> [Self::Ints; 4];
    /// Transposes the `bytes` of `LANES` rows, which start in word 0 and span four whole words or more. `to[w]` gets word
    /// `w` of every row, with any value in the bytes outside that range.
    ///
    /// # Safety
    /// Those bytes must be readable in each row, which starts at `first + row * stride`. `to` must be writable for one
    /// vector for each word that they touch.
    #[inline(always)]
    unsafe fn transpose(self, first: *const u8, stride: usize, bytes: Range<usize>, to: *mut Self::Ints) {
        // SAFETY: the caller guarantees the same.
        unsafe { transpose::in_fours(self, (first, stride), bytes, 0, to) }
    }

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
    /// Reinterprets the bits as words.
    fn to_bits(self) -> Self::Ints;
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

/// A vector of 32-bit words. Some methods treat each word as four bytes.
pub trait Ints: Copy + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self> {
    type Floats;

    fn shift_left(self, bits: u32) -> Self;
    /// A logical shift, which fills with zeros.
    fn shift_right(self, bits: u32) -> Self;
    /// An arithmetic shift, which fills with the sign bit.
    fn shift_right_signed(self, bits: u32) -> Self;
    fn add_words(self, other: Self) -> Self;
    /// Converts each `i32` to the nearest `f32`.
    fn to_floats(self) -> Self::Floats;
    /// Reinterprets the bits as `f32`.
    fn as_floats(self) -> Self::Floats;
    /// Converts the F16 in the low half of each word.
    fn f16_to_floats(self) -> Self::Floats;

    /// Replaces each byte of `indices` with that byte of the same four lanes of `self`. An index must be below 16, or
    /// at least 128, which gives zero.
    fn shuffle(self, indices: Self) -> Self;
    /// The minimum of each pair of unsigned bytes.
    fn min_bytes(self, other: Self) -> Self;

    /// An optimization barrier: returns `self`, and forces the compiler to compute it at this point. Without it the
    /// compiler reorders long chains of integer additions, and spills the pending terms to the stack.
    fn pin(self) -> Self;
}
