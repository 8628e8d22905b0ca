//! AVX2 with FMA and F16C: Haswell, Zen and later.

use crate::isa::dot::Halves;
use crate::isa::{Floats, Ints, Isa};
use std::arch::x86_64::*;

/// A token that proves the CPU supports AVX2, FMA and F16C: only `detect` creates one. The vector types prove the same,
/// since every vector originates from a token.
#[derive(Clone, Copy)]
pub struct Avx2(());

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct F32x8(pub(super) __m256);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct I32x8(pub(super) __m256i);

impl Avx2 {
    /// Returns a token if the instructions are usable. The standard library's check includes whether the OS saves the
    /// YMM registers.
    pub fn detect() -> Option<Self> {
        let usable =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        usable.then_some(Self(()))
    }
}

operators! {
    F32x8: Add, add, _mm256_add_ps;
    F32x8: Sub, sub, _mm256_sub_ps;
    F32x8: Mul, mul, _mm256_mul_ps;
    F32x8: Div, div, _mm256_div_ps;
    I32x8: BitAnd, bitand, _mm256_and_si256;
    I32x8: BitOr, bitor, _mm256_or_si256;
    I32x8: BitXor, bitxor, _mm256_xor_si256;
}

/// A mask that selects the first `count` lanes.
#[inline]
#[target_feature(enable = "avx2")]
fn first_lanes(count: usize) -> __m256i {
    _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
}

/// Returns `vector` unchanged, through an optimization barrier that forces it into a register.
#[inline]
#[target_feature(enable = "avx2")]
fn opaque(mut vector: __m256i) -> __m256i {
    // SAFETY: the assembly is only a comment, so it executes nothing.
    unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) vector, options(nomem, nostack, preserves_flags)) };
    vector
}

/// Looks up two 32-bit indices, and returns the first entry in the even lanes and the second in the odd ones.
///
/// The volatile read and the opaque broadcasts are plain loads. Otherwise the compiler extracts and inserts lanes, which
/// takes two shuffles for each.
///
/// # Safety
/// The CPU must support AVX2. `indices` must be aligned and readable, and `table` at both indices.
#[inline(always)]
unsafe fn two_entries(table: *const u32, indices: *const u64) -> __m256i {
    // SAFETY: the caller guarantees AVX2, the indices and their entries.
    unsafe {
        let two = indices.read_volatile();
        let even = opaque(_mm256_set1_epi32(*table.add(two as u32 as usize) as i32));
        let odd = opaque(_mm256_set1_epi32(*table.add((two >> 32) as usize) as i32));
        opaque(_mm256_blend_epi32::<0xAA>(even, odd))
    }
}

impl Isa for Avx2 {
    type Floats = F32x8;
    type Ints = I32x8;

    const LANES: usize = 8;
    const REGISTERS: usize = 16;

    run_with!("avx2,fma,f16c", __m256);

    intrinsics! {
        fn splat(self, value: f32) -> F32x8 { F32x8(_mm256_set1_ps(value)) }
        fn splat_word(self, value: u32) -> I32x8 { I32x8(_mm256_set1_epi32(value as i32)) }
        fn repeat(self, bytes: &[u8; 16]) -> I32x8 {
            I32x8(_mm256_broadcastsi128_si256(_mm_loadu_si128(bytes.as_ptr().cast())))
        }
        fn prefetch(self, address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        fn prefetch_far(self, address: *const u8) { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }

        fn round_block(self, values: &[f32; 32], factor: f32) -> ([i8; 32], [i16; 16]) {
            let ([a, b, c, d], factor) = (std::mem::transmute::<[f32; 32], [__m256; 4]>(*values), self.splat(factor));
            let first = _mm256_packs_epi32((F32x8(a) * factor).round().0, (F32x8(b) * factor).round().0);
            let second = _mm256_packs_epi32((F32x8(c) * factor).round().0, (F32x8(d) * factor).round().0);
            let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
            let bytes = _mm256_permutevar8x32_epi32(_mm256_packs_epi16(first, second), order);
            let pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
            (std::mem::transmute::<__m256i, [i8; 32]>(bytes), std::mem::transmute::<__m256i, [i16; 16]>(pairs))
        }
    }

    intrinsics! {
        unsafe fn load(self, from: *const f32) -> F32x8 { F32x8(_mm256_loadu_ps(from)) }
        unsafe fn load_first(self, from: *const f32, count: usize) -> F32x8 {
            F32x8(_mm256_maskload_ps(from, first_lanes(count)))
        }
        unsafe fn load_f16(self, from: *const u16) -> F32x8 { F32x8(_mm256_cvtph_ps(_mm_loadu_si128(from.cast()))) }
        unsafe fn load_bf16(self, from: *const u16) -> F32x8 {
            I32x8(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))).shift_left(16).as_floats()
        }
        unsafe fn load_i8(self, from: *const i8) -> F32x8 {
            I32x8(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()))).to_floats()
        }
        unsafe fn load_u8(self, from: *const u8) -> I32x8 { I32x8(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast()))) }
        unsafe fn load_words(self, from: *const u8) -> I32x8 { I32x8(_mm256_loadu_si256(from.cast())) }

        // The gather instruction is slower than this on AMD CPUs, and on Intel's with the Downfall mitigation.
        unsafe fn look_up_words(self, table: *const u32, indices: &I32x8) -> I32x8 {
            let indices = std::ptr::from_ref(indices).cast::<u64>();
            let low = opaque(_mm256_blend_epi32::<0x0C>(two_entries(table, indices), two_entries(table, indices.add(1))));
            let high = _mm256_blend_epi32::<0xC0>(two_entries(table, indices.add(2)), two_entries(table, indices.add(3)));
            I32x8(opaque(_mm256_blend_epi32::<0xF0>(low, high)))
        }

        unsafe fn gather_words(self, first: *const u8, stride: usize) -> [I32x8; 4] {
            // Rows `r` and `r + 4` share a vector, so that no shuffle has to cross the 128-bit halves.
            let mut rows = [_mm256_setzero_si256(); 4];
            for (row, pair) in rows.iter_mut().enumerate() {
                *pair = _mm256_loadu2_m128i(first.add((row + 4) * stride).cast(), first.add(row * stride).cast());
            }
            let [a, b, c, d] = rows;
            let (low_ab, low_cd) = (_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d));
            let (high_ab, high_cd) = (_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d));
            [
                I32x8(_mm256_unpacklo_epi64(low_ab, low_cd)),
                I32x8(_mm256_unpackhi_epi64(low_ab, low_cd)),
                I32x8(_mm256_unpacklo_epi64(high_ab, high_cd)),
                I32x8(_mm256_unpackhi_epi64(high_ab, high_cd)),
            ]
        }
    }
}

impl Floats for F32x8 {
    type Ints = I32x8;

    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm256_fmadd_ps(self.0, factor.0, addend.0)) }
        fn max(self, other: Self) -> Self { Self(_mm256_max_ps(self.0, other.0)) }
        fn min(self, other: Self) -> Self { Self(_mm256_min_ps(self.0, other.0)) }
        fn abs(self) -> Self { Self(_mm256_andnot_ps(_mm256_set1_ps(-0.0), self.0)) }
        fn larger_magnitude(self, other: Self) -> Self {
            I32x8(_mm256_max_epi32(_mm256_castps_si256(self.0), _mm256_castps_si256(other.0))).as_floats()
        }
        fn unless_equal(self, probe: Self, value: Self) -> Self {
            Self(_mm256_blendv_ps(self.0, value.0, _mm256_cmp_ps::<_CMP_EQ_OQ>(probe.0, value.0)))
        }
        fn swap_pairs(self) -> Self { Self(_mm256_permute_ps::<0b10_11_00_01>(self.0)) }
        fn round(self) -> I32x8 { I32x8(_mm256_cvtps_epi32(self.0)) }
        fn to_bits(self) -> I32x8 { I32x8(_mm256_castps_si256(self.0)) }
        fn pin(self) -> Self { Self(_mm256_castsi256_ps(opaque(_mm256_castps_si256(self.0)))) }

        fn sum(self) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }

        fn largest_magnitude(self) -> f32 {
            let four = self.larger_magnitude(Self(_mm256_permute2f128_ps::<1>(self.0, self.0)));
            let two = four.larger_magnitude(Self(_mm256_permute_ps::<0b01_00_11_10>(four.0)));
            _mm256_cvtss_f32(two.larger_magnitude(two.swap_pairs()).0)
        }

        fn largest(self) -> f32 {
            let four = _mm_max_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }
    }

    intrinsics! {
        unsafe fn store(self, to: *mut f32) { _mm256_storeu_ps(to, self.0) }
        unsafe fn store_first(self, to: *mut f32, count: usize) { _mm256_maskstore_ps(to, first_lanes(count), self.0) }
        unsafe fn store_f16(self, to: *mut u16) {
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0))
        }
    }
}

impl Ints for I32x8 {
    type Floats = F32x8;

    intrinsics! {
        fn shift_left(self, bits: u32) -> Self { Self(_mm256_sllv_epi32(self.0, _mm256_set1_epi32(bits as i32))) }
        fn shift_right(self, bits: u32) -> Self { Self(_mm256_srlv_epi32(self.0, _mm256_set1_epi32(bits as i32))) }
        fn shift_right_signed(self, bits: u32) -> Self {
            Self(_mm256_srav_epi32(self.0, _mm256_set1_epi32(bits as i32)))
        }
        fn add_words(self, other: Self) -> Self { Self(_mm256_add_epi32(self.0, other.0)) }
        fn to_floats(self) -> F32x8 { F32x8(_mm256_cvtepi32_ps(self.0)) }
        fn as_floats(self) -> F32x8 { F32x8(_mm256_castsi256_ps(self.0)) }
        fn f16_to_floats(self) -> F32x8 {
            let halves = _mm256_shuffle_epi8(self.0, _mm256_set1_epi64x(0x0D0C_0908_0504_0100));
            F32x8(_mm256_cvtph_ps(_mm256_castsi256_si128(_mm256_permute4x64_epi64::<0b1000>(halves))))
        }
        fn shuffle(self, indices: Self) -> Self { Self(_mm256_shuffle_epi8(self.0, indices.0)) }
        fn min_bytes(self, other: Self) -> Self { Self(_mm256_min_epu8(self.0, other.0)) }
        fn pin(self) -> Self { Self(opaque(self.0)) }
    }
}

impl Halves for I32x8 {
    intrinsics! {
        fn add_halves(self, other: Self) -> Self { Self(_mm256_add_epi16(self.0, other.0)) }
        fn dot_bytes(self, signed: Self) -> Self { Self(_mm256_maddubs_epi16(self.0, signed.0)) }
        fn dot_halves(self, other: Self) -> Self { Self(_mm256_madd_epi16(self.0, other.0)) }
        fn high_bytes(self) -> Self { Self(_mm256_srai_epi16::<8>(self.0)) }
    }
}
