//! Fuses consecutive nodes into one dispatch. The speed of token generation is limited by the number of dispatches.

use super::matvec_fusion::fuse_matvecs;
use super::routing::fuse_routing;
use super::{reduce, rope};
use crate::engine::lowering::Lowering;
use ggml_plugin_sdk::op::{BinaryOp, NormOp};
use ggml_plugin_sdk::{Graph, Node, Op, Tensor, Type};

/// Tries to fuse two or more nodes at the start of `nodes`, and returns how many were fused.
pub fn lower_fused<'g>(lowering: &mut Lowering<'_, 'g>, graph: &Graph<'g>, nodes: &[Node<'g>]) -> Option<usize> {
    fuse_matvecs(lowering, graph, nodes)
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

/// Fuses the end of an MoE layer: the MUL of the experts' outputs by the routing weights, the chain of ADDs over one
/// view for each expert, and the ADD of a residual if one follows.
fn fuse_moe_sum<'g>(lowering: &mut Lowering<'_, 'g>, graph: &Graph<'g>, nodes: &[Node<'g>]) -> Option<usize> {
    let Op::Binary { op: BinaryOp::Mul, a: results, b: factors } = *nodes[0].op() else { return None };
    let weighted = *nodes[0].output();
    let ([width, experts, tokens, volumes], [element, expert, token, _]) = (weighted.shape(), weighted.strides());
    let fits = experts > 1 && volumes == 1 && factors.shape() == [1, experts, tokens, 1] && weighted.ty() == Type::F32;
    (fits && graph.reads_before_overwrite(weighted) == Some(experts)).then_some(())?;
    let is_expert_view = |view: Tensor<'g>, index: usize| {
        view.view_of() == Some((weighted, index * expert))
            && (view.shape(), &view.strides()[..2]) == ([width, tokens, 1, 1], &[element, token])
    };
    for (index, node) in nodes.get(..experts)?.iter().enumerate().skip(1) {
        let Op::Binary { op: BinaryOp::Add, a, b } = *node.op() else { return None };
        let continues =
            if index == 1 { is_expert_view(a, 0) } else { a == *nodes[index - 1].output() && graph.is_intermediate(a) };
        (continues && is_expert_view(b, index)).then_some(())?;
    }
    let residual =
        nodes.get(experts).and_then(|node| other_operand(graph, node, BinaryOp::Add, *nodes[experts - 1].output()));
    let residual = residual.filter(|residual| residual.shape() == [width, tokens, 1, 1]);
    let taken = experts + usize::from(residual.is_some());
    let mut by_expert = |tensor| Some(lowering.floats(tensor)?.permuted([0, 2, 1, 3]));
    let (results, factors) = (by_expert(results)?, by_expert(factors)?);
    let kernel = reduce::sum_planes(results, lowering.operand(*nodes[taken - 1].output())?.floats()?)
        .read("factors", factors)
        .read_in_place("residual", lowering.optional(residual)?);
    lowering.run(kernel).map(|()| taken)
}
