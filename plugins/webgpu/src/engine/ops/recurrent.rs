//! Operations for the recurrent layers of hybrid models such as Qwen 3.5: SSM_CONV, GATED_DELTA_NET and the triangular
//! solve.

use super::window;
use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::Tensor;
use ggml_plugin_sdk::op::{GatedDeltaNet, Window};

/// The limit on the floats that one thread keeps in private memory.
const MOST_PRIVATE: usize = 256;

pub fn ssm_conv<'g>(lowering: &mut Lowering<'_, 'g>, x: Tensor<'g>, taps: Tensor<'g>, out: Operand) -> Option<()> {
    // Run it as a depthwise convolution: each channel is an image of one row, whose columns are the tokens.
    let (x, taps) = (lowering.operand(x)?.permuted([0, 3, 1, 2]), lowering.operand(taps)?.permuted([0, 2, 3, 1]));
    let windows = [Window { size: taps.shape[0], ..Window::POINT }, Window::POINT];
    window::depthwise(lowering, x, taps, windows, out.permuted([1, 3, 0, 2]))
}

pub fn gated_delta_net<'g>(lowering: &mut Lowering<'_, 'g>, net: GatedDeltaNet<'g>, out: Operand) -> Option<()> {
    let mut floats = |tensor| lowering.operand(tensor)?.floats();
    let (q, k, v, gate, beta) = (floats(net.q)?, floats(net.k)?, floats(net.v)?, floats(net.gate)?, floats(net.beta)?);
    let [width, heads, _, sequences] = v.shape;
    let rows = width * heads * sequences;
    let start = floats(net.state).filter(|_| net.state.is_contiguous() && width <= MOST_PRIVATE)?;
    let out = out.f32_rows()?.reshaped([out.len(), 1, 1, 1]);
    let kernel = Kernel::new("delta_net", 32, rows.div_ceil(32))
        .multiply_adds([4, width, v.len()])
        .set("width", width)
        .set("wide_gate", gate.shape[0] > 1)
        .word("snapshots", net.snapshots)
        .read("q", q)
        .read("k", k)
        .read("v", v)
        .read("gate", gate)
        .read("beta", beta)
        .read("start", start.reshaped([width, rows, 1, 1]))
        .write("out", out.reshaped(v.shape))
        .write("states", out.columns(v.len(), 0).reshaped([width, rows * net.snapshots, 1, 1]));
    lowering.run(kernel)
}

pub fn solve<'g>(lowering: &mut Lowering<'_, 'g>, a: Tensor<'g>, b: Tensor<'g>, out: Operand) -> Option<()> {
    let (a, b) = (lowering.operand(a)?.floats()?, lowering.operand(b)?.floats()?);
    let most_rows = Some(b.shape[1].next_multiple_of(64)).filter(|&rows| rows <= MOST_PRIVATE)?;
    let kernel = Kernel::for_each("solve", b.len() / b.shape[1]).set("most_rows", most_rows);
    lowering.run(kernel.read("a", a).read_in_place("b", b).write("out", out.floats()?))
}
