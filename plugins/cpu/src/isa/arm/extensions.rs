//! The dot-product extensions of 64-bit Arm. Stable Rust has no intrinsics for them, so they are inline assembly.

use super::Neon;
use super::neon::{I32x4, Neon128};
use super::pair::{Pair, Two};
use crate::isa::dot::{DotBytes, DotMatrices, Extension};
use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

type I32x8 = Two<I32x4>;

/// Defines the token of an extension, which `detect` creates if the CPU has each `$feature`. Each includes `sdot`.
macro_rules! extension {
    ($(#[$doc:meta])* $name:ident needs [$($feature:tt),+], $features:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name(());

        impl $name {
            pub fn detect() -> Option<Self> {
                ($(is_aarch64_feature_detected!($feature))&&+).then_some(Self(()))
            }
        }

        impl Extension for $name {
            type Isa = Neon;

            #[inline(always)]
            unsafe fn assume(_: Neon) -> Self {
                Self(())
            }

            #[inline(always)]
            fn isa(self) -> Neon {
                Pair(Neon128)
            }

            run_with!($features);
        }

        impl DotBytes for $name {
            const SIGNED_WEIGHTS: bool = true;
            const TILE_TOKENS: usize = 4;

            intrinsics! {
                fn dot(self, sums: I32x8, weights: I32x8, activations: I32x8) -> I32x8 {
                    Two(sdot(sums.0, weights.0, activations.0), sdot(sums.1, weights.1, activations.1))
                }
            }
        }
    };
}

extension! {
    /// `sdot`: Cortex-A55 and A75, Neoverse N1, Apple M1 and later.
    DotProd needs ["dotprod"], "dotprod"
}

extension! {
    /// `smmla`: Cortex-A510 and A710, Neoverse V1 and N2, Apple M2 and later.
    I8mm needs ["dotprod", "i8mm"], "dotprod,i8mm"
}

#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: I32x4, left: I32x4, right: I32x4) -> I32x4 {
    // SAFETY: the function's feature has the instruction, which touches only its registers.
    unsafe {
        asm!("sdot {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sums.0, in(vreg) left.0, in(vreg) right.0,
            options(pure, nomem, nostack, preserves_flags));
    }
    sums
}

/// Each operand is two rows of eight bytes. Lane `2 * i + j` of `sums` gets row `i` of `left` times row `j` of `right`.
#[inline]
#[target_feature(enable = "i8mm")]
fn smmla(mut sums: I32x4, left: I32x4, right: I32x4) -> I32x4 {
    // SAFETY: the function's feature has the instruction, which touches only its registers.
    unsafe {
        asm!("smmla {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sums.0, in(vreg) left.0, in(vreg) right.0,
            options(pure, nomem, nostack, preserves_flags));
    }
    sums
}

/// In each register of four rows, the first of a pair of vectors covers rows 0 and 1, and the second rows 2 and 3.
impl DotMatrices for I8mm {
    intrinsics! {
        fn arrange(self, weights: [I32x8; 2]) -> [I32x8; 2] {
            let [Two(I32x4(a), I32x4(b)), Two(I32x4(c), I32x4(d))] = weights;
            [Two(I32x4(vzip1q_u32(a, c)), I32x4(vzip1q_u32(b, d))), Two(I32x4(vzip2q_u32(a, c)), I32x4(vzip2q_u32(b, d)))]
        }

        fn swap_sums(self, sums: [I32x8; 2]) -> [I32x8; 2] {
            let [a, b, c, d] = std::mem::transmute::<[I32x8; 2], [uint64x2_t; 4]>(sums);
            let swapped = [vzip1q_u64(a, c), vzip1q_u64(b, d), vzip2q_u64(a, c), vzip2q_u64(b, d)];
            std::mem::transmute::<[uint64x2_t; 4], [I32x8; 2]>(swapped)
        }

        fn dot_matrices(self, sums: [I32x8; 2], weights: [I32x8; 2], tokens: [u64; 2]) -> [I32x8; 2] {
            let tokens = std::mem::transmute::<[u64; 2], I32x4>(tokens);
            [
                Two(smmla(sums[0].0, tokens, weights[0].0), smmla(sums[0].1, tokens, weights[0].1)),
                Two(smmla(sums[1].0, tokens, weights[1].0), smmla(sums[1].1, tokens, weights[1].1)),
            ]
        }
    }
}
