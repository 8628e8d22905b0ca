//! The instruction sets that the plugin has kernels for, and the choice among them.

use crate::isa::Isa;
use crate::isa::dot::Extension;
use crate::kernels::matmul::Kernels;
use crate::kernels::matmul::dot::{DotProduct, WordSums};
use crate::ops::{Engine, EngineFor};
use ggml_plugin_sdk::{Error, Result};
use std::sync::Arc;

/// The variable that forces an instruction set.
const SWITCH: &str = "GGML_CPU_RS_ISA";

/// An instruction set that the plugin has kernels for.
pub struct InstructionSet {
    /// Its name, as `GGML_CPU_RS_ISA` takes it.
    pub name: &'static str,
    /// The CPU features that it uses, as ggml names them.
    pub features: &'static [&'static str],
    /// The number of weight rows that a vector covers. Only matrices with a multiple of it are repacked.
    pub lanes: usize,
    /// `None` if the CPU lacks it, or the OS has not enabled it.
    start: fn() -> Option<Arc<dyn Engine>>,
}

fn engine<S: Isa, D: DotProduct<Isa = S>>(token: D::Token) -> EngineFor<S> {
    EngineFor { isa: token.isa(), matmuls: Kernels::new::<D>(token) }
}

#[cfg(target_arch = "x86_64")]
mod architecture {
    use super::*;
    use crate::isa::dot::{Basic, DotBf16};
    use crate::isa::x86::*;
    use crate::kernels::matmul::dot::HalfSums;

    pub const LEAST: &str = "AVX2, FMA and F16C, enabled by the operating system";

    /// The scores of the stock variants that the plugin was measured to beat. Each is the sum of one bit for each of its
    /// extensions, so every variant with a further extension scores higher by 64 or more.
    const HASWELL: u32 = 64;
    const ICELAKE: u32 = 1472;
    const ZEN4: u32 = 1984;

    /// The measurement against `zen4` says nothing about Intel's CPUs with BF16, on which that variant runs too.
    pub fn score() -> u32 {
        let is_amd = raw_cpuid::CpuId::new().get_vendor_info().is_some_and(|vendor| vendor.as_str() == "AuthenticAMD");
        1 + match Avx512Vnni::detect() {
            Some(_) if is_amd && Avx512Bf16::detect().is_some() => ZEN4,
            Some(_) => ICELAKE,
            None => HASWELL,
        }
    }

    fn with_bf16<E: DotBf16>(engine: EngineFor<E::Isa>, extension: E) -> Arc<dyn Engine> {
        Arc::new(EngineFor { matmuls: engine.matmuls.with_bf16(extension), ..engine })
    }

    /// A `const` would make each crate that uses it compile all the kernels again.
    pub static SETS: &[InstructionSet] = &[
        InstructionSet {
            name: "avx512-bf16",
            features: &["AVX2", "FMA", "F16C", "AVX512", "AVX512_VNNI", "AVX512_BF16"],
            lanes: Avx512::LANES,
            start: || Some(with_bf16(engine::<_, WordSums<_>>(Avx512Vnni::detect()?), Avx512Bf16::detect()?)),
        },
        InstructionSet {
            name: "avx512-vnni",
            features: &["AVX2", "FMA", "F16C", "AVX512", "AVX512_VNNI"],
            lanes: Avx512::LANES,
            start: || Some(Arc::new(engine::<_, WordSums<_>>(Avx512Vnni::detect()?))),
        },
        InstructionSet {
            name: "avx512",
            features: &["AVX2", "FMA", "F16C", "AVX512"],
            lanes: Avx512::LANES,
            start: || Some(Arc::new(engine::<_, HalfSums<_>>(Basic(Avx512::detect()?)))),
        },
        InstructionSet {
            name: "avx-vnni",
            features: &["AVX2", "FMA", "F16C", "AVX_VNNI"],
            lanes: Avx2::LANES,
            start: || Some(Arc::new(engine::<_, WordSums<_>>(AvxVnni::detect()?))),
        },
        InstructionSet {
            name: "avx2",
            features: &["AVX2", "FMA", "F16C"],
            lanes: Avx2::LANES,
            start: || Some(Arc::new(engine::<_, HalfSums<_>>(Basic(Avx2::detect()?)))),
        },
        #[cfg(feature = "stand-ins")]
        InstructionSet {
            name: "stand-in",
            features: &["AVX2", "FMA", "F16C"],
            lanes: Avx2::LANES,
            start: || Some(with_bf16(engine::<_, WordSums<_>>(StandIn::detect()?), StandIn::detect()?)),
        },
    ];
}

#[cfg(target_arch = "aarch64")]
mod architecture {
    use super::*;
    use crate::isa::arm::{DotProd, I8mm, Neon};
    use crate::kernels::matmul::dot::MatrixSums;

    pub const LEAST: &str = "the dot-product extension";

    /// Below the 3 of the first stock variant with `sdot`. The plugin has not been timed on Arm.
    pub fn score() -> u32 {
        1
    }

    pub static SETS: &[InstructionSet] = &[
        InstructionSet {
            name: "i8mm",
            features: &["NEON", "DOTPROD", "MATMUL_INT8"],
            lanes: Neon::LANES,
            start: || Some(Arc::new(engine::<_, MatrixSums<_>>(I8mm::detect()?))),
        },
        InstructionSet {
            name: "dotprod",
            features: &["NEON", "DOTPROD"],
            lanes: Neon::LANES,
            start: || Some(Arc::new(engine::<_, WordSums<_>>(DotProd::detect()?))),
        },
    ];
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod architecture {
    pub const LEAST: &str = "an x86-64 or 64-bit Arm CPU";
    pub static SETS: &[super::InstructionSet] = &[];

    pub fn score() -> u32 {
        0
    }
}

/// The plugin's `ggml_backend_score`, which ranks it among ggml's CPU variants.
pub use architecture::score;

/// The instruction sets that this CPU has, the fastest first.
pub fn instruction_sets() -> impl Iterator<Item = &'static InstructionSet> {
    architecture::SETS.iter().filter(|set| (set.start)().is_some())
}

/// Starts the instruction set that the variable names, or else the fastest.
pub fn choose() -> Result<(&'static InstructionSet, Arc<dyn Engine>)> {
    let letters = |name: &str| name.to_ascii_lowercase().replace(|c: char| c.is_whitespace() || "-_".contains(c), "");
    let forced = std::env::var_os(SWITCH).unwrap_or_default().to_string_lossy().into_owned();
    let mut allowed = architecture::SETS.iter().filter(|set| ["", &letters(set.name)].contains(&&*letters(&forced)));
    allowed.find_map(|set| Some((set, (set.start)()?))).ok_or_else(|| {
        let names: Vec<_> = instruction_sets().map(|set| set.name).collect();
        Error::failed(match names.as_slice() {
            [] => format!("it needs {}", architecture::LEAST),
            _ => format!("{SWITCH} is {forced:?}, and this CPU has only: {}", names.join(", ")),
        })
    })
}
