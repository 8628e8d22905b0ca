//! The SIMD kernels, generic over the instruction set. They know nothing of graphs or threads.
//!
//! Kernels take raw pointers, because ggml computes in place and slices may not alias. Pointers must be aligned for
//! their element type. Loops over arrays of vectors use plain indices: a closure or iterator adapter that was not
//! inlined would be compiled without the SIMD instructions.
#![allow(clippy::needless_range_loop)]

pub mod attention;
pub mod convert;
pub mod convolution;
pub mod elementwise;
pub mod math;
pub mod matmul;
pub mod recurrent;
pub mod reduce;

/// Bytes in a cache line.
pub const CACHE_LINE: usize = 64;

/// Returns `number` unchanged, but hides its value from the optimizer. Unlike `black_box`, it stays in a register.
#[inline(always)]
fn opaque(mut number: usize) -> usize {
    // SAFETY: the assembly is only a comment, so it executes nothing.
    unsafe { std::arch::asm!("/* {0} */", inout(reg) number, options(pure, nomem, nostack, preserves_flags)) };
    number
}

/// Runs a block with the instruction set of `$isa` enabled. Variables are captured by value, so that the compiler can
/// keep them in registers across stores through raw pointers.
macro_rules! vectorized {
    ($isa:expr, $body:expr) => {
        $isa.run(
            #[inline(always)]
            move || $body,
        )
    };
}
pub(crate) use vectorized;

/// Unrolls a loop by hand, repeating the block with each value as a constant, where the compiler would not unroll it.
macro_rules! unrolled {
    ($name:ident in [$($value:literal),*] $body:block) => {$({
        let $name: usize = $value;
        $body
    })*};
}
pub(crate) use unrolled;
