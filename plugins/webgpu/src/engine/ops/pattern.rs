//! Operations whose result depends on each element's position: ranges, diagonal matrices and triangular masks.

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

pub fn diagonal<'g>(lowering: &mut Lowering<'_, 'g>, x: Tensor<'g>, out: Operand) -> Option<()> {
    let x = lowering.operand(x)?.floats()?;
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
    let x = lowering.operand(x)?.floats()?;
    lowering.run(kernel.read_in_place("a", x))
}
