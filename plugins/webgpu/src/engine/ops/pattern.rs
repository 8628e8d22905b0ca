//! Operations whose result depends on each element's position: ranges, timestep embeddings, diagonal matrices and
//! triangular masks.

use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::Tensor;
use ggml_plugin_sdk::op::Triangle;

fn pattern(mode: &'static str, out: Operand) -> Option<Kernel> {
    Some(Kernel::for_each("pattern", out.len()).set("mode", mode).write("out", out.floats()?))
}

pub fn range(lowering: &mut Lowering<'_, '_>, start: f32, step: f32, out: Operand) -> Option<()> {
    lowering.run(pattern("range", out)?.float("start", start).float("step", step))
}

pub fn timestep_embedding<'g>(
    lowering: &mut Lowering<'_, 'g>,
    timesteps: Tensor<'g>,
    max_period: usize,
    out: Operand,
) -> Option<()> {
    let (timesteps, half) = (lowering.floats(timesteps)?, (out.shape[0] / 2).max(1));
    let log_step = -(max_period as f64).log2() / half as f64;
    lowering.run(pattern("timesteps", out)?.float("log_step", log_step as f32).read("a", timesteps))
}

pub fn diagonal<'g>(lowering: &mut Lowering<'_, 'g>, x: Tensor<'g>, out: Operand) -> Option<()> {
    let x = lowering.floats(x)?;
    lowering.run(pattern("diagonal", out)?.read("a", x))
}

pub fn triangle<'g>(
    lowering: &mut Lowering<'_, 'g>,
    x: Tensor<'g>,
    kept: Triangle,
    otherwise: f32,
    out: Operand,
) -> Option<()> {
    let (mode, edge) = match kept {
        Triangle::Lower(edge) => ("lower", edge),
        Triangle::Upper(edge) => ("upper", edge),
    };
    let kernel = pattern(mode, out)?.word("edge", edge.cast_unsigned()).float("otherwise", otherwise);
    let x = lowering.floats(x)?;
    lowering.run(kernel.read_in_place("a", x))
}
