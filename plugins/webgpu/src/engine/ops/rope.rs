//! Rotary position embedding.

use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::op::{Rope, RopeMode};

pub fn rope<'g>(lowering: &mut Lowering<'_, 'g>, rope: Rope<'g>, out: Operand) -> Option<()> {
    let x = lowering.operand(rope.x)?;
    fused(lowering, rope, x, None, None, out)
}

/// Applies RoPE to `x`. `norm` holds the weights and epsilon of an RMS norm to apply first, and `indices` selects the
/// rows of `out` to store to, as SET_ROWS does.
pub fn fused<'g>(
    lowering: &mut Lowering<'_, 'g>,
    rope: Rope<'g>,
    x: Operand,
    norm: Option<(Operand, f32)>,
    indices: Option<Operand>,
    out: Operand,
) -> Option<()> {
    let (mode, sections) = match rope.mode {
        RopeMode::Normal => ("normal", [0; 4]),
        RopeMode::Neox => ("neox", [0; 4]),
        RopeMode::Multi(sections) => ("multi", sections),
        RopeMode::Interleaved(sections) => ("interleaved", sections),
        RopeMode::Vision(sections) => ("vision", sections),
        _ => return None,
    };
    let x = x.floats().filter(|x| x.shape[0].is_multiple_of(2) && rope.offset.is_multiple_of(2))?;
    let kernel = match norm {
        Some((norm_weights, eps)) => {
            Kernel::new("rope", 64, x.row_count()).read("gain", norm_weights).float("eps", eps)
        }
        None => Kernel::for_each("rope", x.len() / 2),
    };
    let kernel = with_rotation(lowering, kernel, &rope)?
        .set("mode", mode)
        .word("offset", rope.offset)
        .words(["section0", "section1", "section2", "section3"], sections);
    lowering.run(kernel.read_in_place("a", x).read_indices("indices", indices).write("out", out.floats()?))
}

/// Adds the operands and parameters that `lib/rotation.wgsl` reads.
pub fn with_rotation<'g>(lowering: &mut Lowering<'_, 'g>, kernel: Kernel, rope: &Rope<'g>) -> Option<Kernel> {
    let yarn = rope.yarn;
    let kernel = kernel
        .read("positions", lowering.operand(rope.positions).filter(Operand::has_contiguous_rows)?)
        .read("factors", lowering.optional(rope.freq_factors)?)
        .word("pairs", if matches!(rope.mode, RopeMode::Vision(_)) { rope.dims } else { rope.dims / 2 })
        .float("log_step", (-2.0 * f64::from(rope.freq_base).log2() / rope.dims as f64) as f32)
        .float("freq_scale", yarn.freq_scale)
        .float("ext_factor", yarn.ext_factor)
        .float("ramp_start", yarn.ramp_start)
        .float("ramp_slope", (yarn.ramp_end - yarn.ramp_start).max(0.001).recip())
        .float("magnitude", yarn.magnitude);
    Some(kernel)
}
