//! Operations for recurrent layers: Mamba, RWKV, linear attention, the gated delta rule and the triangular solve.

use super::{layout, window};
use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::op::{GatedDeltaNet, LinearAttention, LinearRule, SsmScan, Window};
use ggml_plugin_sdk::{Tensor, Type};

/// The limit on the floats that one thread keeps in private memory.
pub const MOST_PRIVATE: usize = 256;

pub fn ssm_conv<'g>(lowering: &mut Lowering<'_, 'g>, x: Tensor<'g>, taps: Tensor<'g>, out: Operand) -> Option<()> {
    // Run it as a depthwise convolution: each channel is an image of one row, whose columns are the tokens.
    let (x, taps) = (lowering.operand(x)?.permuted([0, 3, 1, 2]), lowering.operand(taps)?.permuted([0, 2, 3, 1]));
    let windows = [Window { size: taps.shape[0], ..Window::POINT }, Window::POINT];
    window::depthwise(lowering, x, taps, windows, out.permuted([1, 3, 0, 2]))
}

pub fn ssm_scan<'g>(lowering: &mut Lowering<'_, 'g>, scan: SsmScan<'g>, out: Operand) -> Option<()> {
    const THREADS: usize = 128;
    /// Seven sources, two results and the bad-index record. That is two more than WebGPU guarantees.
    const BINDINGS_WITH_IDS: usize = 10;
    let (x, mut start) = (lowering.floats(scan.x)?, lowering.floats(scan.states)?);
    let ([width, heads, _, sequences], [size, .., stored]) = (x.shape, start.shape);
    let mut ids = Some(lowering.operand(scan.ids)?);
    if lowering.capabilities.bindings < BINDINGS_WITH_IDS {
        let table = scan.states.is_contiguous().then(|| start.reshaped([size * width * heads, stored, 1, 1]))?;
        start = layout::rows_to_scratch(lowering, table, ids.take()?)?.reshaped([size, width, heads, sequences]);
    }
    let (rows, team) = (width * heads * sequences, Some(size.div_ceil(8)).filter(|&team| team <= THREADS)?);
    let out = out.f32_rows()?.reshaped([out.len(), 1, 1, 1]);
    let kernel = Kernel::new("ssm_scan", THREADS, rows.div_ceil(THREADS / team))
        .multiply_adds([8, size, x.len()])
        .words(["team", "snapshots"], [team, scan.snapshots])
        .read("x", x)
        .read("start", start)
        .read("dt", lowering.floats(scan.dt)?)
        .read("a", lowering.floats(scan.a)?)
        .read("b", lowering.floats(scan.b)?)
        .read("c", lowering.floats(scan.c)?)
        .read_indices("ids", ids)
        .write("out", out.reshaped(x.shape))
        .write("states", out.columns(x.len(), 0).reshaped([size, rows * scan.snapshots, 1, 1]));
    lowering.run(kernel)
}

pub fn linear_attention<'g>(
    lowering: &mut Lowering<'_, 'g>,
    attention: LinearAttention<'g>,
    out: Operand,
) -> Option<()> {
    let ([width, heads, ..], sequences) = (attention.v.shape(), attention.state.shape()[1]);
    let contiguous = |lowering: &mut Lowering<'_, 'g>, tensor: Tensor<'g>, shape| {
        Some(lowering.operand(tensor).filter(|_| tensor.is_contiguous() && tensor.ty() == Type::F32)?.reshaped(shape))
    };
    let start =
        contiguous(lowering, attention.state, [width, width, heads, sequences]).filter(|_| width <= MOST_PRIVATE)?;
    // The shader wants a state's rows to run along the key.
    let transposed = start.permuted([1, 0, 2, 3]);
    let kernel = Kernel::new("linear_attention", 32, start.row_count().div_ceil(32));
    let (kernel, start, scale) = match attention.rule {
        LinearRule::Rwkv6 { bonus } => (
            kernel.set("rule", "rwkv6").read("bonus", contiguous(lowering, bonus, [width, heads, 1, 1])?),
            transposed,
            1.0,
        ),
        LinearRule::Gated { scale } => (kernel.set("rule", "gated"), transposed, scale),
        LinearRule::Rwkv7 { a, b } => {
            (kernel.set("rule", "rwkv7").read("a", lowering.floats(a)?).read("b", lowering.floats(b)?), start, 1.0)
        }
        _ => return None,
    };
    let kernel = kernel
        .multiply_adds([5, width, attention.v.len()])
        .set("width", width)
        .float("scale", scale)
        .read("q", lowering.floats(attention.q)?)
        .read("k", lowering.floats(attention.k)?)
        .read("v", lowering.floats(attention.v)?)
        .read("decay", lowering.floats(attention.decay)?)
        .read("start", start);
    lowering.run(kernel.write("out", out.f32_rows()?))
}

pub fn gated_delta_net<'g>(lowering: &mut Lowering<'_, 'g>, net: GatedDeltaNet<'g>, out: Operand) -> Option<()> {
    let mut floats = |tensor| lowering.floats(tensor);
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
    let (a, b) = (lowering.floats(a)?, lowering.floats(b)?);
    let most_rows = Some(b.shape[1].next_multiple_of(64)).filter(|&rows| rows <= MOST_PRIVATE)?;
    let kernel = Kernel::for_each("solve", b.len() / b.shape[1]).set("most_rows", most_rows);
    lowering.run(kernel.read("a", a).read_in_place("b", b).write("out", out.floats()?))
}
