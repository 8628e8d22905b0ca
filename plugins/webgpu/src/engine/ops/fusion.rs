//! Fuses consecutive nodes into one dispatch. The speed of token generation is limited by the number of dispatches.

use super::hadamard::fuse_transforms;
use super::matmul_fusion::fuse_tiled_matmuls;
use super::matvec_fusion::fuse_matvecs;
use super::moe_sum::{fuse_expert_matvec, fuse_moe_sum};
use super::routing::fuse_routing;
use super::{reduce, rope};
use crate::engine::lowering::Lowering;
use ggml_plugin_sdk::op::{BinaryOp, NormOp};
use ggml_plugin_sdk::{Graph, Node, Op, Tensor, Type};

/// Tries to fuse two or more nodes at the start of `nodes`, and returns how many were fused.
pub fn lower_fused<'g>(lowering: &mut Lowering<'_, 'g>, graph: &Graph<'g>, nodes: &[Node<'g>]) -> Option<usize> {
    fuse_transforms(lowering, graph, nodes)
        .or_else(|| fuse_matvecs(lowering, graph, nodes))
        .or_else(|| fuse_expert_matvec(lowering, graph, nodes))
        .or_else(|| lowering.attempt(|lowering| fuse_tiled_matmuls(lowering, graph, nodes)))
        .or_else(|| fuse_rope(lowering, graph, nodes))
        .or_else(|| fuse_norm(lowering, graph, nodes))
        .or_else(|| fuse_routing(lowering, graph, nodes))
        .or_else(|| fuse_moe_sum(lowering, graph, nodes))
}

/// Whether `source` is all of `result` (possibly reshaped) and is the only read of it before it is overwritten. A
/// kernel that fuses this read may then skip writing `result`.
pub fn feeds<'g>(graph: &Graph<'g>, result: Tensor<'g>, source: Tensor<'g>) -> bool {
    let extent = |tensor: Tensor<'g>| (tensor.view_of().unwrap_or((tensor, 0)), tensor.len());
    extent(source) == extent(result) && source.is_contiguous() && graph.is_intermediate(result)
}

/// If `node` is the commutative F32 operation `wanted`, and `result` [`feeds`] it without broadcasting, returns the
/// node's other operand.
pub fn other_operand<'g>(
    graph: &Graph<'g>,
    node: &Node<'g>,
    wanted: BinaryOp,
    result: Tensor<'g>,
) -> Option<Tensor<'g>> {
    let Op::Binary { op, a, b } = *node.op() else { return None };
    let fits = op == wanted && a.shape() == result.shape() && node.tensors().all(|tensor| tensor.ty() == Type::F32);
    [(a, b), (b, a)]
        .into_iter()
        .find(|&(own, _)| fits && own.shape() == a.shape() && feeds(graph, result, own))
        .map(|(_, other)| other)
}

/// Fuses a norm + MUL by its weights, and an ADD of a bias if one follows.
fn fuse_norm<'g>(lowering: &mut Lowering<'_, 'g>, graph: &Graph<'g>, nodes: &[Node<'g>]) -> Option<usize> {
    let Op::Norm { op, x, eps } = *nodes[0].op() else { return None };
    let norm_weights = other_operand(graph, nodes.get(1)?, BinaryOp::Mul, *nodes[0].output())?;
    let shift = nodes.get(2).and_then(|node| other_operand(graph, node, BinaryOp::Add, *nodes[1].output()));
    let taken = if shift.is_some() { 3 } else { 2 };
    let (norm_weights, shift, out) =
        (lowering.operand(norm_weights)?, lowering.optional(shift)?, lowering.operand(*nodes[taken - 1].output())?);
    reduce::norm(lowering, op, x, eps, [Some(norm_weights), shift], out).map(|()| taken)
}

/// Matches RMS_NORM + MUL by one weight per column, and returns the input, the norm weights and epsilon.
pub fn as_rms_norm<'g>(graph: &Graph<'g>, nodes: &[Node<'g>]) -> Option<(Tensor<'g>, Tensor<'g>, f32)> {
    let Op::Norm { op: NormOp::Rms, x, eps } = *nodes[0].op() else { return None };
    let norm_weights = other_operand(graph, nodes.get(1)?, BinaryOp::Mul, *nodes[0].output())?;
    (norm_weights.shape() == [x.shape()[0], 1, 1, 1]).then_some((x, norm_weights, eps))
}

/// Fuses RoPE with a preceding per-head RMS norm, a following SET_ROWS into the KV cache, or both.
fn fuse_rope<'g>(lowering: &mut Lowering<'_, 'g>, graph: &Graph<'g>, nodes: &[Node<'g>]) -> Option<usize> {
    let norm = as_rms_norm(graph, nodes);
    let mut last = if norm.is_some() { 2 } else { 0 };
    let Op::Rope(rope) = *nodes.get(last)?.op() else { return None };
    let (x, norm) = match norm {
        Some((x, norm_weights, eps)) => {
            (rope.x == *nodes[1].output() && graph.is_intermediate(rope.x)).then_some(())?;
            (lowering.operand(x)?, Some((lowering.operand(norm_weights)?, eps)))
        }
        None => (lowering.operand(rope.x)?, None),
    };
    let ([width, heads, tokens, _], mut indices) = (x.shape, None);
    if let Some(next) = nodes.get(last + 1)
        && let Op::SetRows { rows, indices: slots } = *next.op()
        && rows.shape() == [width * heads, tokens, 1, 1]
        && matches!(next.output().ty(), Type::F16 | Type::F32)
        && feeds(graph, *nodes[last].output(), rows)
    {
        (last, indices) = (last + 1, Some(lowering.operand(slots)?));
    }
    let out = lowering.operand(*nodes[last].output()).filter(|_| last > 0)?;
    rope::fused(lowering, rope, x, norm, indices, out).map(|()| last + 1)
}
