//! The instruction sets of 64-bit Arm.

mod extensions;
mod neon;
mod pair;

pub use extensions::{DotProd, I8mm};

/// NEON with two registers for each vector. Its 32 registers then hold 16 vectors of 8 lanes, as AVX2's do.
pub type Neon = pair::Pair<neon::Neon128>;
