//! NEON's 128-bit vectors, which every 64-bit Arm CPU has.

use crate::isa::{Floats, Ints, Isa};
use std::arch::aarch64::*;
use std::arch::asm;
use std::mem::transmute;

#[derive(Clone, Copy)]
pub struct Neon128;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct F32x4(float32x4_t);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct I32x4(pub(super) uint32x4_t);

operators! {
    F32x4: Add, add, vaddq_f32;
    F32x4: Sub, sub, vsubq_f32;
    F32x4: Mul, mul, vmulq_f32;
    F32x4: Div, div, vdivq_f32;
    I32x4: BitAnd, bitand, vandq_u32;
    I32x4: BitOr, bitor, vorrq_u32;
    I32x4: BitXor, bitxor, veorq_u32;
}

impl Isa for Neon128 {
    type Floats = F32x4;
    type Ints = I32x4;

    const LANES: usize = 4;
    const REGISTERS: usize = 32;

    run_with!("neon");

    intrinsics! {
        fn splat(self, value: f32) -> F32x4 { F32x4(vdupq_n_f32(value)) }
        fn splat_word(self, value: u32) -> I32x4 { I32x4(vdupq_n_u32(value)) }
        fn repeat(self, bytes: &[u8; 16]) -> I32x4 { self.load_words(bytes.as_ptr()) }
        fn prefetch(self, address: *const u8) {
            asm!("prfm pldl1keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags))
        }
        fn prefetch_far(self, address: *const u8) {
            asm!("prfm pldl2keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags))
        }

        fn round_block(self, values: &[f32; 32], factor: f32) -> ([i8; 32], [i16; 16]) {
            let mut halves = [vdupq_n_s16(0); 4];
            for (half, [low, high]) in halves.iter_mut().zip(transmute::<[f32; 32], [[float32x4_t; 2]; 4]>(*values)) {
                let (low, high) = (vcvtnq_s32_f32(vmulq_n_f32(low, factor)), vcvtnq_s32_f32(vmulq_n_f32(high, factor)));
                *half = vqmovn_high_s32(vqmovn_s32(low), high);
            }
            let [a, b, c, d] = halves;
            let bytes = [vqmovn_high_s16(vqmovn_s16(a), b), vqmovn_high_s16(vqmovn_s16(c), d)];
            let pairs = [vpaddlq_s8(bytes[0]), vpaddlq_s8(bytes[1])];
            (transmute::<[int8x16_t; 2], [i8; 32]>(bytes), transmute::<[int16x8_t; 2], [i16; 16]>(pairs))
        }
    }

    intrinsics! {
        unsafe fn load(self, from: *const f32) -> F32x4 { from.cast::<F32x4>().read_unaligned() }
        unsafe fn load_first(self, from: *const f32, count: usize) -> F32x4 {
            let mut padded = [0.0; 4];
            from.copy_to_nonoverlapping(padded.as_mut_ptr(), count);
            self.load(padded.as_ptr())
        }
        unsafe fn load_f16(self, from: *const u16) -> F32x4 {
            F32x4(vcvt_f32_f16(from.cast::<float16x4_t>().read_unaligned()))
        }
        unsafe fn load_bf16(self, from: *const u16) -> F32x4 {
            I32x4(vshll_n_u16::<16>(from.cast::<uint16x4_t>().read_unaligned())).as_floats()
        }
        unsafe fn load_i8(self, from: *const i8) -> F32x4 {
            let bytes = vcreate_s8(from.cast::<u32>().read_unaligned().into());
            F32x4(vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes)))))
        }
        unsafe fn load_u8(self, from: *const u8) -> I32x4 {
            I32x4(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(from.cast::<u32>().read_unaligned().into())))))
        }
        unsafe fn load_words(self, from: *const u8) -> I32x4 { from.cast::<I32x4>().read_unaligned() }

        unsafe fn look_up_words(self, table: *const u32, indices: &I32x4) -> I32x4 {
            transmute::<[u32; 4], I32x4>(transmute::<I32x4, [u32; 4]>(*indices).map(|index| *table.add(index as usize)))
        }

        unsafe fn gather_words(self, first: *const u8, stride: usize) -> [I32x4; 4] {
            let (a, b) = (self.load_words(first).0, self.load_words(first.add(stride)).0);
            let (c, d) = (self.load_words(first.add(2 * stride)).0, self.load_words(first.add(3 * stride)).0);
            let (low_ac, low_bd) = (vzip1q_u32(a, c), vzip1q_u32(b, d));
            let (high_ac, high_bd) = (vzip2q_u32(a, c), vzip2q_u32(b, d));
            [
                I32x4(vzip1q_u32(low_ac, low_bd)),
                I32x4(vzip2q_u32(low_ac, low_bd)),
                I32x4(vzip1q_u32(high_ac, high_bd)),
                I32x4(vzip2q_u32(high_ac, high_bd)),
            ]
        }
    }
}

impl Floats for F32x4 {
    type Ints = I32x4;

    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(vfmaq_f32(addend.0, self.0, factor.0)) }
        fn max(self, other: Self) -> Self { Self(vmaxq_f32(self.0, other.0)) }
        fn min(self, other: Self) -> Self { Self(vminq_f32(self.0, other.0)) }
        fn abs(self) -> Self { Self(vabsq_f32(self.0)) }
        fn larger_magnitude(self, other: Self) -> Self { self.max(other) }
        fn largest_magnitude(self) -> f32 { self.largest() }
        fn unless_equal(self, probe: Self, value: Self) -> Self {
            Self(vbslq_f32(vceqq_f32(probe.0, value.0), value.0, self.0))
        }
        fn swap_pairs(self) -> Self { Self(vrev64q_f32(self.0)) }
        fn sum(self) -> f32 { vaddvq_f32(self.0) }
        fn largest(self) -> f32 { vmaxvq_f32(self.0) }
        fn round(self) -> I32x4 { I32x4(vreinterpretq_u32_s32(vcvtnq_s32_f32(self.0))) }
        fn to_bits(self) -> I32x4 { I32x4(vreinterpretq_u32_f32(self.0)) }
        // A barrier would keep the compiler from multiplying by one lane of a register, which saves the broadcast.
        fn pin(self) -> Self { self }
    }

    intrinsics! {
        unsafe fn store(self, to: *mut f32) { to.cast::<Self>().write_unaligned(self) }
        unsafe fn store_first(self, to: *mut f32, count: usize) {
            to.copy_from_nonoverlapping((&raw const self).cast(), count)
        }
        unsafe fn store_f16(self, to: *mut u16) { to.cast::<float16x4_t>().write_unaligned(vcvt_f16_f32(self.0)) }
    }
}

impl I32x4 {
    intrinsics! {
        fn bytes(self) -> uint8x16_t { vreinterpretq_u8_u32(self.0) }
        fn signed(self) -> int32x4_t { vreinterpretq_s32_u32(self.0) }
    }
}

impl Ints for I32x4 {
    type Floats = F32x4;

    intrinsics! {
        fn shift_left(self, bits: u32) -> Self { Self(vshlq_u32(self.0, vdupq_n_s32(bits as i32))) }
        fn shift_right(self, bits: u32) -> Self { Self(vshlq_u32(self.0, vdupq_n_s32(-(bits as i32)))) }
        fn shift_right_signed(self, bits: u32) -> Self {
            Self(vreinterpretq_u32_s32(vshlq_s32(self.signed(), vdupq_n_s32(-(bits as i32)))))
        }
        fn add_words(self, other: Self) -> Self { Self(vaddq_u32(self.0, other.0)) }
        fn to_floats(self) -> F32x4 { F32x4(vcvtq_f32_s32(self.signed())) }
        fn as_floats(self) -> F32x4 { F32x4(vreinterpretq_f32_u32(self.0)) }
        fn f16_to_floats(self) -> F32x4 { F32x4(vcvt_f32_f16(transmute::<uint16x4_t, float16x4_t>(vmovn_u32(self.0)))) }
        fn shuffle(self, indices: Self) -> Self { Self(vreinterpretq_u32_u8(vqtbl1q_u8(self.bytes(), indices.bytes()))) }
        fn min_bytes(self, other: Self) -> Self { Self(vreinterpretq_u32_u8(vminq_u8(self.bytes(), other.bytes()))) }
        // The dot products are inline assembly, which the compiler cannot reorder anyway.
        fn pin(self) -> Self { self }
    }
}
