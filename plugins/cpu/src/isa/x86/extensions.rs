//! The dot-product extensions of x86-64.

use super::avx2::I32x8;
use super::avx512::{F32x16, I32x16};
use super::{Avx2, Avx512};
use crate::isa::dot::{DotBf16, DotBytes, Extension};
use std::arch::x86_64::*;

/// Defines the token of an extension, which `detect` creates if the CPU has `$feature`.
macro_rules! extension {
    ($(#[$doc:meta])* $name:ident($isa:ident) needs $feature:tt, $features:literal, $vector:ty) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name($isa);

        impl $name {
            pub fn detect() -> Option<Self> {
                $isa::detect().filter(|_| is_x86_feature_detected!($feature)).map(Self)
            }
        }

        impl Extension for $name {
            type Isa = $isa;

            #[inline(always)]
            unsafe fn assume(isa: $isa) -> Self {
                Self(isa)
            }

            #[inline(always)]
            fn isa(self) -> $isa {
                self.0
            }

            run_with!($features, $vector);
        }
    };
}

extension! {
    /// VNNI on 256-bit vectors: Alder Lake and later Intel desktop CPUs.
    AvxVnni(Avx2) needs "avxvnni", "avx2,fma,f16c,avxvnni", __m256
}

extension! {
    /// VNNI on 512-bit vectors: Cascade Lake, Ice Lake, Zen 4 and later.
    Avx512Vnni(Avx512) needs "avx512vnni", "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni", __m512
}

extension! {
    /// BF16 dot products: Cooper Lake, Sapphire Rapids, Zen 4 and later.
    Avx512Bf16(Avx512) needs "avx512bf16", "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16", __m512
}

/// `vpdpbusd` takes up to five cycles and two start in each, so a tile needs at least ten accumulators.
const VNNI_TILE_TOKENS: usize = 6;

impl DotBytes for AvxVnni {
    const SIGNED_WEIGHTS: bool = false;
    const TILE_TOKENS: usize = VNNI_TILE_TOKENS;

    intrinsics! {
        fn dot(self, sums: I32x8, weights: I32x8, activations: I32x8) -> I32x8 {
            I32x8(_mm256_dpbusd_avx_epi32(sums.0, weights.0, activations.0))
        }
    }
}

impl DotBytes for Avx512Vnni {
    const SIGNED_WEIGHTS: bool = false;
    const TILE_TOKENS: usize = VNNI_TILE_TOKENS;

    intrinsics! {
        fn dot(self, sums: I32x16, weights: I32x16, activations: I32x16) -> I32x16 {
            I32x16(_mm512_dpbusd_epi32(sums.0, weights.0, activations.0))
        }
    }
}

impl DotBf16 for Avx512Bf16 {
    intrinsics! {
        fn dot_bf16(self, sums: F32x16, left: I32x16, right: I32x16) -> F32x16 {
            let [left, right] = std::mem::transmute::<[I32x16; 2], [__m512bh; 2]>([left, right]);
            F32x16(_mm512_dpbf16_ps(sums.0, left, right))
        }
    }
}

#[cfg(feature = "stand-ins")]
pub use stand_in::StandIn;

#[cfg(feature = "stand-ins")]
mod stand_in {
    use super::*;
    use crate::isa::dot::Halves;
    use crate::isa::x86::avx2::F32x8;
    use crate::isa::{Floats, Ints, Isa};

    extension! {
        /// Computes `vpdpbusd` and `vdpbf16ps` with AVX2, so that tests can run their kernels on any x86 CPU. No
        /// packaged emulator has AVX-VNNI or BF16.
        StandIn(Avx2) needs "avx2", "avx2,fma,f16c", __m256
    }

    impl DotBytes for StandIn {
        const SIGNED_WEIGHTS: bool = AvxVnni::SIGNED_WEIGHTS;
        const TILE_TOKENS: usize = AvxVnni::TILE_TOKENS;

        /// Exact: with the odd or the even bytes zeroed, each `i16` holds one product and cannot saturate.
        #[inline(always)]
        fn dot(self, sums: I32x8, weights: I32x8, activations: I32x8) -> I32x8 {
            let ones = self.0.splat_word(0x0001_0001);
            let even = (weights & self.0.splat_word(0x00FF_00FF)).dot_bytes(activations).dot_halves(ones);
            let odd = (weights & self.0.splat_word(0xFF00_FF00)).dot_bytes(activations).dot_halves(ones);
            sums.add_words(even).add_words(odd)
        }
    }

    impl DotBf16 for StandIn {
        /// Adds the high product first, as the instruction does. It does not flush subnormal numbers to zero.
        #[inline(always)]
        fn dot_bf16(self, sums: F32x8, left: I32x8, right: I32x8) -> F32x8 {
            let high = self.0.splat_word(0xFFFF_0000);
            let sums = (left & high).as_floats().mul_add((right & high).as_floats(), sums);
            left.shift_left(16).as_floats().mul_add(right.shift_left(16).as_floats(), sums)
        }
    }
}
