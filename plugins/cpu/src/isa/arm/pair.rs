//! An instruction set with twice the lanes of another: each vector is two of the other's.

use crate::isa::{Floats, Ints, Isa};
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

#[derive(Clone, Copy)]
pub struct Pair<S>(pub S);

/// The low lanes and the high lanes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Two<V>(pub V, pub V);

/// Defines methods that apply the method of the same name to both halves. Arguments are split in the same way, apart
/// from a number of `bits`.
macro_rules! on_both {
    ($(fn $name:ident($($argument:ident),* $(; $bits:ident)?) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $name(self $(, $argument: Self)* $(, $bits: u32)?) -> $result {
            Two(self.0.$name($($argument.0),* $($bits)?), self.1.$name($($argument.1),* $($bits)?))
        }
    )*};
}

macro_rules! operators_on_both {
    ($($operator:ident $name:ident),*) => {$(
        impl<V: $operator<Output = V>> $operator for Two<V> {
            type Output = Self;
            on_both! { fn $name(other) -> Self; }
        }
    )*};
}

operators_on_both!(Add add, Sub sub, Mul mul, Div div, BitAnd bitand, BitOr bitor, BitXor bitxor);

impl<S: Isa> Isa for Pair<S> {
    type Floats = Two<S::Floats>;
    type Ints = Two<S::Ints>;

    const LANES: usize = 2 * S::LANES;
    const REGISTERS: usize = S::REGISTERS / 2;

    #[inline(always)]
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.0.run(kernel)
    }

    intrinsics! {
        fn splat(self, value: f32) -> Self::Floats { Two(self.0.splat(value), self.0.splat(value)) }
        fn splat_word(self, value: u32) -> Self::Ints { Two(self.0.splat_word(value), self.0.splat_word(value)) }
        fn repeat(self, bytes: &[u8; 16]) -> Self::Ints { Two(self.0.repeat(bytes), self.0.repeat(bytes)) }
        fn prefetch(self, address: *const u8) { self.0.prefetch(address) }
        fn prefetch_far(self, address: *const u8) { self.0.prefetch_far(address) }
        fn round_block(self, values: &[f32; 32], factor: f32) -> ([i8; 32], [i16; 16]) {
            self.0.round_block(values, factor)
        }
    }

    intrinsics! {
        unsafe fn load(self, from: *const f32) -> Self::Floats { Two(self.0.load(from), self.0.load(from.add(S::LANES))) }
        unsafe fn load_first(self, from: *const f32, count: usize) -> Self::Floats {
            match count.checked_sub(S::LANES) {
                Some(rest) => Two(self.0.load(from), self.0.load_first(from.add(S::LANES), rest)),
                None => Two(self.0.load_first(from, count), self.0.splat(0.0)),
            }
        }
        unsafe fn load_f16(self, from: *const u16) -> Self::Floats {
            Two(self.0.load_f16(from), self.0.load_f16(from.add(S::LANES)))
        }
        unsafe fn load_bf16(self, from: *const u16) -> Self::Floats {
            Two(self.0.load_bf16(from), self.0.load_bf16(from.add(S::LANES)))
        }
        unsafe fn load_i8(self, from: *const i8) -> Self::Floats {
            Two(self.0.load_i8(from), self.0.load_i8(from.add(S::LANES)))
        }
        unsafe fn load_u8(self, from: *const u8) -> Self::Ints {
            Two(self.0.load_u8(from), self.0.load_u8(from.add(S::LANES)))
        }
        unsafe fn load_words(self, from: *const u8) -> Self::Ints {
            Two(self.0.load_words(from), self.0.load_words(from.add(4 * S::LANES)))
        }
        unsafe fn look_up_words(self, table: *const u32, indices: &Self::Ints) -> Self::Ints {
            Two(self.0.look_up_words(table, &indices.0), self.0.look_up_words(table, &indices.1))
        }
        unsafe fn gather_words(self, first: *const u8, stride: usize) -> [Self::Ints; 4] {
            let (low, high) = (self.0.gather_words(first, stride), self.0.gather_words(first.add(S::LANES * stride), stride));
            [Two(low[0], high[0]), Two(low[1], high[1]), Two(low[2], high[2]), Two(low[3], high[3])]
        }
    }
}

impl<V: Floats> Two<V> {
    /// The lanes in each half.
    const HALF: usize = size_of::<V>() / size_of::<f32>();
}

impl<V: Floats> Floats for Two<V> {
    type Ints = Two<V::Ints>;

    on_both! {
        fn mul_add(factor, addend) -> Self;
        fn max(other) -> Self;
        fn min(other) -> Self;
        fn abs() -> Self;
        fn larger_magnitude(other) -> Self;
        fn unless_equal(probe, value) -> Self;
        fn swap_pairs() -> Self;
        fn round() -> Self::Ints;
        fn to_bits() -> Self::Ints;
        fn pin() -> Self;
    }

    intrinsics! {
        fn largest_magnitude(self) -> f32 { self.0.larger_magnitude(self.1).largest_magnitude() }
        fn sum(self) -> f32 { (self.0 + self.1).sum() }
        fn largest(self) -> f32 { self.0.max(self.1).largest() }
    }

    intrinsics! {
        unsafe fn store(self, to: *mut f32) {
            self.0.store(to);
            self.1.store(to.add(Self::HALF));
        }
        unsafe fn store_first(self, to: *mut f32, count: usize) {
            let Some(rest) = count.checked_sub(Self::HALF) else { return self.0.store_first(to, count) };
            self.0.store(to);
            self.1.store_first(to.add(Self::HALF), rest);
        }
        unsafe fn store_f16(self, to: *mut u16) {
            self.0.store_f16(to);
            self.1.store_f16(to.add(Self::HALF));
        }
    }
}

impl<V: Ints> Ints for Two<V> {
    type Floats = Two<V::Floats>;

    on_both! {
        fn shift_left(; bits) -> Self;
        fn shift_right(; bits) -> Self;
        fn shift_right_signed(; bits) -> Self;
        fn add_words(other) -> Self;
        fn to_floats() -> Self::Floats;
        fn as_floats() -> Self::Floats;
        fn f16_to_floats() -> Self::Floats;
        fn shuffle(indices) -> Self;
        fn min_bytes(other) -> Self;
        fn pin() -> Self;
    }
}
