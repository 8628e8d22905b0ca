//! Fuses the routing of an MoE layer, which is up to six nodes on a few dozen numbers for each token.

use super::fusion::feeds;
use super::reduce::threads_for;
use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::op::{BinaryOp, ReduceOp, SoftMax, SortOrder, UnaryOp};
use ggml_plugin_sdk::{Graph, Node, Op, Tensor, Type};

/// A workgroup keeps a token's scores in its memory, and compares each with all others.
const MOST_EXPERTS: usize = 512;

/// Fuses an optional SOFT_MAX, the ARGSORT of the experts' scores, the GET_ROWS of the best scores, and their division
/// by their clamped sum if that follows. Returns how many nodes were fused.
pub fn fuse_routing<'g>(lowering: &mut Lowering<'_, 'g>, graph: &Graph<'g>, nodes: &[Node<'g>]) -> Option<usize> {
    let soft_max = match *nodes[0].op() {
        Op::SoftMax(SoftMax { x, mask: None, sinks: None, scale, .. }) => Some((x, scale)),
        _ => None,
    };
    let first = usize::from(soft_max.is_some());
    let (scores, order, chosen) = as_choice(&nodes[first..])?;
    if soft_max.is_some() && scores != *nodes[0].output() {
        return None;
    }
    let bounds = as_normalization(graph, chosen, &nodes[first + 2..]);
    let taken = first + if bounds.is_some() { 5 } else { 2 };
    let (weights, [_, used, tokens, _]) = (*nodes[taken - 1].output(), chosen.shape());
    weights.is_contiguous().then_some(())?;

    let mut kernel = Kernel::new("routing", threads_for(scores.shape()[0]), tokens)
        .set("most_experts", MOST_EXPERTS)
        .read_first("a", lowering.floats(soft_max.map_or(scores, |(logits, _)| logits))?)
        .write("order", lowering.operand(order)?)
        .write("out", lowering.floats(weights)?.reshaped([used, tokens, 1, 1]));
    if let Some((_, scale)) = soft_max {
        kernel = kernel.set("soft_max", true).float("scale", scale);
        if graph.reads_before_overwrite(scores) != Some(2) {
            kernel = kernel.write("all_scores", lowering.floats(scores)?);
        }
    }
    if let Some([least, most]) = bounds {
        kernel = kernel.set("normalizes", true).float("least", least.max(f32::MIN)).float("most", most.min(f32::MAX));
        if graph.reads_before_overwrite(chosen) != Some(2) {
            kernel = kernel.write("best_scores", lowering.floats(chosen)?.reshaped([used, tokens, 1, 1]));
        }
        let clamped = *nodes[taken - 2].output();
        if !graph.is_intermediate(clamped) {
            kernel = kernel.write("sums", lowering.floats(clamped)?);
        }
    }
    Operand::are_apart(&Vec::from_iter(kernel.results())).then_some(())?;
    lowering.run(kernel).map(|()| taken)
}

/// Whether `view` is `tensor`'s memory from its start.
fn starts_at<'g>(view: Tensor<'g>, tensor: Tensor<'g>) -> bool {
    view.view_of().unwrap_or((view, 0)) == tensor.view_of().unwrap_or((tensor, 0))
}

/// Matches a descending ARGSORT of each token's scores, and a GET_ROWS of the first few scores in that order. Returns the
/// scores and the two results.
fn as_choice<'g>(nodes: &[Node<'g>]) -> Option<(Tensor<'g>, Tensor<'g>, Tensor<'g>)> {
    let [sort, get, ..] = nodes else { return None };
    let Op::Argsort { x: scores, order: SortOrder::Descending } = *sort.op() else { return None };
    let Op::GetRows { table, indices } = *get.op() else { return None };
    let (order, [experts, tokens, ..]) = (*sort.output(), scores.shape());
    let is_plain = |tensor: Tensor<'g>| tensor.is_contiguous() && tensor.ty() == Type::F32;
    let takes_scores = starts_at(table, scores) && table.shape() == [1, experts, tokens, 1] && is_plain(table);
    let takes_first =
        starts_at(indices, order) && indices.shape()[0] <= experts && indices.strides()[..2] == order.strides()[..2];
    let fits = scores.shape() == [experts, tokens, 1, 1]
        && experts <= MOST_EXPERTS
        && is_plain(scores)
        && !order.overlaps(&scores);
    (takes_scores && takes_first && fits).then_some((scores, order, *get.output()))
}

/// Matches SUM_ROWS, CLAMP and DIV that normalize each token's `chosen` scores, and returns the clamp's bounds.
fn as_normalization<'g>(graph: &Graph<'g>, chosen: Tensor<'g>, nodes: &[Node<'g>]) -> Option<[f32; 2]> {
    let [sum, clamp, divide, ..] = nodes else { return None };
    let Op::ReduceRows { op: ReduceOp::Sum, x: summed } = *sum.op() else { return None };
    let Op::Unary { op: UnaryOp::Clamp { min, max }, x: clamped } = *clamp.op() else { return None };
    let Op::Binary { op: BinaryOp::Div, a, b } = *divide.op() else { return None };
    let [_, used, tokens, _] = chosen.shape();
    let is_chosen =
        |view: Tensor<'g>| starts_at(view, chosen) && view.shape() == [used, tokens, 1, 1] && view.is_contiguous();
    let chained = feeds(graph, *sum.output(), clamped) && b == *clamp.output() && b.shape() == [1, tokens, 1, 1];
    (is_chosen(summed) && is_chosen(a) && chained).then_some([min, max])
}
