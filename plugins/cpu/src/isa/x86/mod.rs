//! The instruction sets of x86-64.

mod avx2;
mod avx512;
mod extensions;

pub use avx2::Avx2;
pub use avx512::Avx512;
#[cfg(feature = "stand-ins")]
pub use extensions::StandIn;
pub use extensions::{Avx512Bf16, Avx512Vnni, AvxVnni};

/// Makes the compiler align the enclosing function's stack frame for a `Vector`. Otherwise register spills go to a
/// stack with 16-byte alignment and may straddle cache lines, which slows a kernel by a third on AMD CPUs.
#[inline(always)]
pub fn align_stack<Vector>() {
    let vector = std::mem::MaybeUninit::<Vector>::uninit();
    // SAFETY: the assembly is only a comment, so it never reads the uninitialized vector.
    unsafe { std::arch::asm!("/* {0} */", in(reg) &vector, options(readonly, nostack, preserves_flags)) };
}
