//! AVX-512 with the F, BW, DQ and VL parts: Skylake servers, Zen 4 and later.

use super::Avx2;
use super::avx2::{F32x8, I32x8};
use crate::isa::dot::Halves;
use crate::isa::{Floats, Ints, Isa, transpose};
use crate::kernels::unrolled;
use std::arch::x86_64::*;
use std::ops::Range;

/// A token that proves the CPU supports these parts of AVX-512, and AVX2. The vector types prove the same.
#[derive(Clone, Copy)]
pub struct Avx512(Avx2);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct F32x16(pub(super) __m512);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct I32x16(pub(super) __m512i);

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let usable = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        Avx2::detect().filter(|_| usable).map(Self)
    }
}

operators! {
    F32x16: Add, add, _mm512_add_ps;
    F32x16: Sub, sub, _mm512_sub_ps;
    F32x16: Mul, mul, _mm512_mul_ps;
    F32x16: Div, div, _mm512_div_ps;
    I32x16: BitAnd, bitand, _mm512_and_si512;
    I32x16: BitOr, bitor, _mm512_or_si512;
    I32x16: BitXor, bitxor, _mm512_xor_si512;
}

/// A mask that selects the first `count` lanes, fewer than 16.
#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    (1 << count) - 1
}

/// Returns `vector` unchanged, through an optimization barrier that forces it into a register.
#[inline]
#[target_feature(enable = "avx512f")]
fn opaque(mut vector: __m512i) -> __m512i {
    // SAFETY: the assembly is only a comment, so it executes nothing.
    unsafe { std::arch::asm!("/* {0} */", inout(zmm_reg) vector, options(nomem, nostack, preserves_flags)) };
    vector
}

impl Isa for Avx512 {
    type Floats = F32x16;
    type Ints = I32x16;

    const LANES: usize = 16;
    const REGISTERS: usize = 32;

    run_with!("avx512f,avx512bw,avx512dq,avx512vl", __m512);

    intrinsics! {
        fn splat(self, value: f32) -> F32x16 { F32x16(_mm512_set1_ps(value)) }
        fn splat_word(self, value: u32) -> I32x16 { I32x16(_mm512_set1_epi32(value as i32)) }
        fn repeat(self, bytes: &[u8; 16]) -> I32x16 {
            I32x16(_mm512_broadcast_i32x4(_mm_loadu_si128(bytes.as_ptr().cast())))
        }
        fn prefetch(self, address: *const u8) { self.0.prefetch(address) }
        fn prefetch_far(self, address: *const u8) { self.0.prefetch_far(address) }
        fn round_block(self, values: &[f32; 32], factor: f32) -> ([i8; 32], [i16; 16]) {
            self.0.round_block(values, factor)
        }
    }

    intrinsics! {
        unsafe fn load(self, from: *const f32) -> F32x16 { F32x16(_mm512_loadu_ps(from)) }
        unsafe fn load_first(self, from: *const f32, count: usize) -> F32x16 {
            F32x16(_mm512_maskz_loadu_ps(first_lanes(count), from))
        }
        unsafe fn load_f16(self, from: *const u16) -> F32x16 {
            F32x16(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast())))
        }
        unsafe fn load_bf16(self, from: *const u16) -> F32x16 {
            I32x16(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))).shift_left(16).as_floats()
        }
        unsafe fn load_i8(self, from: *const i8) -> F32x16 {
            I32x16(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()))).to_floats()
        }
        unsafe fn load_u8(self, from: *const u8) -> I32x16 { I32x16(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()))) }
        unsafe fn load_words(self, from: *const u8) -> I32x16 { I32x16(_mm512_loadu_si512(from.cast())) }

        unsafe fn look_up_words(self, table: *const u32, indices: &I32x16) -> I32x16 {
            let [low, high] = &*std::ptr::from_ref(indices).cast::<[I32x8; 2]>();
            let (low, high) = (self.0.look_up_words(table, low), self.0.look_up_words(table, high));
            I32x16(_mm512_inserti64x4::<1>(_mm512_castsi256_si512(low.0), high.0))
        }

        unsafe fn gather_words(self, first: *const u8, stride: usize) -> [I32x16; 4] {
            // Rows `r`, `r + 4`, `r + 8` and `r + 12` share a vector, so that no shuffle has to cross 128 bits.
            let mut rows = [_mm512_setzero_si512(); 4];
            for (row, four) in rows.iter_mut().enumerate() {
                let at = first.add(row * stride);
                *four = _mm512_castsi128_si512(_mm_loadu_si128(at.cast()));
                *four = _mm512_inserti32x4::<1>(*four, _mm_loadu_si128(at.add(4 * stride).cast()));
                *four = _mm512_inserti32x4::<2>(*four, _mm_loadu_si128(at.add(8 * stride).cast()));
                *four = _mm512_inserti32x4::<3>(*four, _mm_loadu_si128(at.add(12 * stride).cast()));
            }
            self.interleave(rows)
        }

        unsafe fn transpose(self, first: *const u8, stride: usize, bytes: Range<usize>, to: *mut I32x16) {
            // Wide loads halve the number of loads, which limit a streaming kernel. They do not pay for a short rest.
            let (eights, words) = ((bytes.end + 15) / 32, bytes.end.div_ceil(4));
            unrolled!(eight in [0, 1, 2, 3, 4, 5, 6] {
                if eight < eights {
                    let (start, end) = (bytes.start.saturating_sub(32 * eight), (bytes.end - 32 * eight).min(32));
                    let mask = u32::MAX << start & u32::MAX >> (32 - end);
                    let vectors = self.gather_eight_words(first.wrapping_add(32 * eight), stride, mask);
                    to.add(8 * eight).copy_from_nonoverlapping(vectors.as_ptr(), (words - 8 * eight).min(8));
                }
            });
            transpose::in_fours(self, (first, stride), bytes, 8 * eights.min(7), to);
        }
    }
}

impl Avx512 {
    intrinsics! {
        fn interleave(self, rows: [__m512i; 4]) -> [I32x16; 4] {
            let [a, b, c, d] = rows;
            let (low_ab, low_cd) = (_mm512_unpacklo_epi32(a, b), _mm512_unpacklo_epi32(c, d));
            let (high_ab, high_cd) = (_mm512_unpackhi_epi32(a, b), _mm512_unpackhi_epi32(c, d));
            [
                I32x16(_mm512_unpacklo_epi64(low_ab, low_cd)),
                I32x16(_mm512_unpackhi_epi64(low_ab, low_cd)),
                I32x16(_mm512_unpacklo_epi64(high_ab, high_cd)),
                I32x16(_mm512_unpackhi_epi64(high_ab, high_cd)),
            ]
        }
    }

    /// Like [`Isa::gather_words`] for 32 bytes, of which it reads only those with a bit in `mask`.
    ///
    /// # Safety
    /// Those bytes must be readable in each row.
    #[inline(always)]
    unsafe fn gather_eight_words(self, first: *const u8, stride: usize, mask: u32) -> [I32x16; 8] {
        // SAFETY: `self` proves the instructions, and a masked load does not touch the bytes that it leaves out.
        unsafe {
            let (mut low, mut high) = ([_mm512_setzero_si512(); 4], [_mm512_setzero_si512(); 4]);
            for row in 0..4 {
                let mut pairs = [_mm512_setzero_si512(); 2];
                for (half, pair) in pairs.iter_mut().enumerate() {
                    let at = first.wrapping_add((8 * half + row) * stride);
                    *pair = _mm512_castsi256_si512(_mm256_maskz_loadu_epi8(mask, at.cast()));
                    let other = _mm256_maskz_loadu_epi8(mask, at.wrapping_add(4 * stride).cast());
                    *pair = _mm512_inserti64x4::<1>(*pair, other);
                }
                low[row] = _mm512_shuffle_i32x4::<0b10_00_10_00>(pairs[0], pairs[1]);
                high[row] = _mm512_shuffle_i32x4::<0b11_01_11_01>(pairs[0], pairs[1]);
            }
            std::mem::transmute([self.interleave(low), self.interleave(high)])
        }
    }
}

impl F32x16 {
    intrinsics! {
        fn halves(self) -> (F32x8, F32x8) {
            (F32x8(_mm512_castps512_ps256(self.0)), F32x8(_mm512_extractf32x8_ps::<1>(self.0)))
        }
    }
}

impl Floats for F32x16 {
    type Ints = I32x16;

    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }
        fn max(self, other: Self) -> Self { Self(_mm512_max_ps(self.0, other.0)) }
        fn min(self, other: Self) -> Self { Self(_mm512_min_ps(self.0, other.0)) }
        fn abs(self) -> Self { Self(_mm512_abs_ps(self.0)) }
        fn larger_magnitude(self, other: Self) -> Self {
            I32x16(_mm512_max_epi32(self.to_bits().0, other.to_bits().0)).as_floats()
        }
        fn unless_equal(self, probe: Self, value: Self) -> Self {
            Self(_mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(probe.0, value.0), self.0, value.0))
        }
        fn swap_pairs(self) -> Self { Self(_mm512_permute_ps::<0b10_11_00_01>(self.0)) }
        fn round(self) -> I32x16 { I32x16(_mm512_cvtps_epi32(self.0)) }
        fn to_bits(self) -> I32x16 { I32x16(_mm512_castps_si512(self.0)) }
        fn pin(self) -> Self { self.to_bits().pin().as_floats() }

        fn sum(self) -> f32 {
            let (low, high) = self.halves();
            (low + high).sum()
        }

        fn largest_magnitude(self) -> f32 {
            let (low, high) = self.halves();
            low.larger_magnitude(high).largest_magnitude()
        }

        fn largest(self) -> f32 {
            let (low, high) = self.halves();
            low.max(high).largest()
        }
    }

    intrinsics! {
        unsafe fn store(self, to: *mut f32) { _mm512_storeu_ps(to, self.0) }
        unsafe fn store_first(self, to: *mut f32, count: usize) { _mm512_mask_storeu_ps(to, first_lanes(count), self.0) }
        unsafe fn store_f16(self, to: *mut u16) {
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0))
        }
    }
}

impl Ints for I32x16 {
    type Floats = F32x16;

    intrinsics! {
        fn shift_left(self, bits: u32) -> Self { Self(_mm512_sllv_epi32(self.0, _mm512_set1_epi32(bits as i32))) }
        fn shift_right(self, bits: u32) -> Self { Self(_mm512_srlv_epi32(self.0, _mm512_set1_epi32(bits as i32))) }
        fn shift_right_signed(self, bits: u32) -> Self {
            Self(_mm512_srav_epi32(self.0, _mm512_set1_epi32(bits as i32)))
        }
        fn add_words(self, other: Self) -> Self { Self(_mm512_add_epi32(self.0, other.0)) }
        fn to_floats(self) -> F32x16 { F32x16(_mm512_cvtepi32_ps(self.0)) }
        fn as_floats(self) -> F32x16 { F32x16(_mm512_castsi512_ps(self.0)) }
        fn f16_to_floats(self) -> F32x16 { F32x16(_mm512_cvtph_ps(_mm512_cvtepi32_epi16(self.0))) }
        fn shuffle(self, indices: Self) -> Self { Self(_mm512_shuffle_epi8(self.0, indices.0)) }
        fn min_bytes(self, other: Self) -> Self { Self(_mm512_min_epu8(self.0, other.0)) }
        fn pin(self) -> Self { Self(opaque(self.0)) }
    }
}

impl Halves for I32x16 {
    intrinsics! {
        fn add_halves(self, other: Self) -> Self { Self(_mm512_add_epi16(self.0, other.0)) }
        fn dot_bytes(self, signed: Self) -> Self { Self(_mm512_maddubs_epi16(self.0, signed.0)) }
        fn dot_halves(self, other: Self) -> Self { Self(_mm512_madd_epi16(self.0, other.0)) }
        fn high_bytes(self) -> Self { Self(_mm512_srai_epi16::<8>(self.0)) }
    }
}
