//! DeepSeek V4's hyper-connections.

use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::op::{HyperMerge, HyperMix, HyperSpread};

/// One thread keeps a token's whole mixing matrix in private memory.
const MOST_STREAMS: usize = 16;

pub fn mix<'g>(lowering: &mut Lowering<'_, 'g>, mix: HyperMix<'g>, out: Operand) -> Option<()> {
    let [streams, _, tokens, _] = out.shape;
    let kernel = Kernel::for_each("hyper_mix", tokens)
        .set("streams", Some(streams).filter(|&streams| streams <= MOST_STREAMS)?)
        .float("eps", mix.eps)
        .word("iterations", mix.iterations)
        .read("mixes", lowering.floats(mix.mixes)?)
        .read("scales", lowering.floats(mix.scales)?)
        .read("bias", lowering.floats(mix.bias)?);
    lowering.run(kernel.write("out", out.floats()?))
}

pub fn merge<'g>(lowering: &mut Lowering<'_, 'g>, merge: HyperMerge<'g>, out: Operand) -> Option<()> {
    let kernel = Kernel::for_each("hyper_streams", out.len())
        .set("gated", merge.gated)
        .float("scale", merge.scale)
        .read("x", lowering.floats(merge.x)?)
        .read("weights", lowering.floats(merge.weights)?);
    lowering.run(kernel.write("out", out.floats()?))
}

pub fn spread<'g>(lowering: &mut Lowering<'_, 'g>, spread: HyperSpread<'g>, out: Operand) -> Option<()> {
    let kernel = Kernel::for_each("hyper_streams", out.len())
        .read("x", lowering.floats(spread.x)?)
        .read("residual", lowering.floats(spread.residual)?)
        .read("weights", lowering.floats(spread.weights)?)
        .read("mixing", lowering.optional(spread.mix)?);
    lowering.run(kernel.write("out", out.floats()?))
}
