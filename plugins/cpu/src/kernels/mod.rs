//! Arithmetic on raw memory, generic over the instruction set. Nothing here knows of graphs or threads.
//!
//! Kernels take pointers, since ggml computes in place. Loops over arrays of vectors use plain indices: a closure or an
//! iterator adapter that is not inlined would be compiled without the token's instructions.
#![allow(clippy::needless_range_loop)]

pub mod attention;
pub mod convert;
pub mod elementwise;
pub mod math;
pub mod matmul;
pub mod reduce;

/// Bytes in a cache line.
pub const LINE: usize = 64;

/// The same number, of which the compiler then knows nothing. `black_box` would pass it through memory.
#[inline(always)]
fn opaque(mut number: usize) -> usize {
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {0} */", inout(reg) number, options(pure, nomem, nostack, preserves_flags)) };
    number
}

/// Runs a block with the token's instructions enabled. It takes copies, which stay in registers across its stores.
macro_rules! vectorized {
    ($isa:expr, $body:expr) => {
        $isa.run(
            #[inline(always)]
            move || $body,
        )
    };
}
pub(crate) use vectorized;

/// Repeats a block with a constant for each value, where the compiler would keep a loop.
macro_rules! unrolled {
    ($name:ident in [$($value:literal),*] $body:block) => {$({
        let $name: usize = $value;
        $body
    })*};
}
use unrolled;
