//! Converts a matmul's activations to F16 or int8 in scratch memory, together with the operations that produce them.

use super::{elementwise, reduce};
use crate::engine::Format;
use crate::engine::kernel::Kernel;
use crate::engine::lowering::{Derivation, Lowering};
use crate::engine::operand::{Operand, Scratch, Storage};
use ggml_plugin_sdk::Type;
use ggml_plugin_sdk::op::GluOp;

/// A matmul's activations: `x`, optionally combined with a second operand, and then optionally normalized.
pub struct Activations {
    pub x: Operand,
    pub combined: Option<Combined>,
    /// The weights and epsilon of an RMS norm.
    pub norm: Option<(Operand, f32)>,
}

pub enum Combined {
    /// A GLU, with `x` as the gate.
    Glu { op: GluOp, up: Operand },
    /// An ADD before a norm. Its result is also stored to `sum`.
    Add { addend: Operand, sum: Operand },
}

impl Activations {
    pub fn plain(x: Operand) -> Self {
        Self { x, combined: None, norm: None }
    }

    /// Adds the norm's weights, which the shaders call `gain`.
    pub fn with_norm(&self, kernel: Kernel) -> Kernel {
        match self.norm {
            Some((norm_weights, eps)) => kernel.read("gain", norm_weights).float("eps", eps),
            None => kernel,
        }
    }
}

/// Converts the activations to F16. Returns them, and the per-column scales that keep them within F16's range.
pub fn to_f16(lowering: &mut Lowering<'_, '_>, input: &Activations) -> Option<[Operand; 2]> {
    let halves = lowering.scratch_in(Scratch::Activations, Type::F16, input.x.shape)?;
    let [width, columns, planes, volumes] = input.x.shape;
    let scales = lowering.scratch_in(Scratch::Activations, Type::F32, [1, columns, planes, volumes])?;
    let threads = reduce::threads_for(width.div_ceil(8));
    let kernel = Kernel::new("halve", threads, input.x.row_count())
        .set("batch", width.div_ceil(8 * threads).min(8))
        .set("intermediate", true)
        .read_in_place("a", input.x);
    let kernel = match input.combined {
        Some(Combined::Glu { op, up }) => elementwise::with_glu(kernel, op)?.read("b", up),
        Some(Combined::Add { addend, sum }) => kernel.read_in_place("b", addend).write("sum", sum),
        None => kernel,
    };
    lowering.run(input.with_norm(kernel).write("out", halves).write("scales", scales))?;
    Some([halves, scales])
}

/// Quantizes the activations to int8. Returns them, and the scale and the sum of each run of 16. With `whole_blocks`,
/// the two runs of a block of 32 have the same scale.
pub fn to_int8(lowering: &mut Lowering<'_, '_>, input: &Activations, whole_blocks: bool) -> Option<[Operand; 2]> {
    const THREADS: usize = 256;
    let kernel = Kernel::new("quantize_runs", THREADS, input.x.shape[0].div_ceil(16 * THREADS) * input.x.row_count())
        .set("integer_dot", true)
        .set("whole_blocks", whole_blocks)
        .read("x", input.x);
    run_with_int8_result(lowering, input.with_norm(kernel), input.x.shape)
}

/// Runs a kernel that stores int8 activations with `store_run`, and returns them as [`to_int8`] does.
pub fn run_with_int8_result(
    lowering: &mut Lowering<'_, '_>,
    kernel: Kernel,
    shape: [usize; 4],
) -> Option<[Operand; 2]> {
    let [width, columns, planes, volumes] = shape;
    let bytes = lowering.scratch_in(Scratch::Activations, Type::I8, shape)?;
    let factors = lowering.scratch_in(Scratch::Activations, Type::F32, [width / 16 * 2, columns, planes, volumes])?;
    let storage = Storage::Scratch(Scratch::Activations);
    let words =
        Operand::contiguous(storage, bytes.offset, Format::of(Type::I32)?, [width / 4, columns, planes, volumes]);
    lowering.run(kernel.write("runs", words).write("factors", factors))?;
    Some([bytes, factors])
}

/// Converts `x` to `ty`, which is F16 or I8. Consecutive tiled matmuls of the same activations share one copy.
pub fn shared_copy(lowering: &mut Lowering<'_, '_>, x: Operand, ty: Type) -> Option<[Operand; 2]> {
    let input = Activations::plain(x);
    let convert = |lowering: &mut Lowering<'_, '_>| match ty {
        Type::F16 => to_f16(lowering, &input),
        _ => to_int8(lowering, &input, true),
    };
    lowering.derive(x, Derivation::Copy(ty), convert)
}
