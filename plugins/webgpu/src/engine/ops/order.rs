//! Reorders a graph so that nodes that can share a dispatch are adjacent.

use ggml_plugin_sdk::op::MulMat;
use ggml_plugin_sdk::{Graph, Node, Op, Tensor};
use rustc_hash::{FxHashMap, FxHashSet};

/// The limit on how many nodes earlier a matmul may move. Moving it lengthens the lifetime of its result's memory.
const REACH: usize = 16;

/// The graph's tensors in the new order, or `None` if none moves.
pub fn order_for_fusion<'g>(graph: &Graph<'g>) -> Option<Vec<Tensor<'g>>> {
    let nodes: Vec<_> = graph.nodes().collect();
    let order = gather_transforms(gather_siblings(graph, &nodes), &nodes);
    (!graph.tensors().eq(order.iter().copied())).then_some(order)
}

/// Moves matmuls of the same activations, such as a layer's Q, K and V projections, up to the first of them.
fn gather_siblings<'g>(graph: &Graph<'g>, nodes: &[Node<'g>]) -> Vec<Tensor<'g>> {
    let owner = |tensor: Tensor<'g>| tensor.view_of().map_or(tensor, |(owner, _)| owner);
    let mut followers: FxHashMap<_, Vec<_>> = FxHashMap::default();
    let mut moved = FxHashSet::default();
    for (index, first) in nodes.iter().enumerate() {
        let Op::MulMat(MulMat { input, .. }) = *first.op() else { continue };
        let passed = &nodes[index + 1..nodes.len().min(index + REACH)];
        for (distance, node) in passed.iter().enumerate() {
            let Op::MulMat(MulMat { weights, input: own_input, .. }) = *node.op() else { continue };
            let is_leaf = weights.sources().next().is_none() && weights.view_of().is_none();
            let untouched =
                || passed[..distance].iter().all(|node| ![owner(input), weights].contains(&owner(*node.output())));
            if own_input == input && is_leaf && untouched() && !moved.contains(&first.output().as_raw()) {
                moved.insert(node.output().as_raw());
                followers.entry(first.output().as_raw()).or_default().push(*node.output());
            }
        }
    }
    let staying = graph.tensors().filter(|tensor| !moved.contains(&tensor.as_raw()));
    staying
        .flat_map(|tensor| std::iter::once(tensor).chain(followers.remove(&tensor.as_raw()).unwrap_or_default()))
        .collect()
}

/// Delays Hadamard transforms, and the views of their results, until a node reads one or writes in place. That brings
/// together those of a layer's Q, K and V.
fn gather_transforms<'g>(order: Vec<Tensor<'g>>, nodes: &[Node<'g>]) -> Vec<Tensor<'g>> {
    let is_transform = |node: &Node<'g>| matches!(node.op(), Op::MulMat(MulMat { hadamard: true, .. }));
    if !nodes.iter().any(is_transform) {
        return order;
    }
    let node_of: FxHashMap<_, _> = nodes.iter().map(|node| (node.output().as_raw(), node)).collect();
    let (mut gathered, mut delayed) = (Vec::with_capacity(order.len()), Vec::new());
    for tensor in order {
        let node = node_of.get(&tensor.as_raw()).copied();
        let reads_delayed = tensor.sources().any(|source| delayed.contains(&source));
        if node.map_or(reads_delayed, is_transform) {
            delayed.push(tensor);
            continue;
        }
        if reads_delayed || node.is_some() && tensor.view_of().is_some() {
            gathered.append(&mut delayed);
        }
        gathered.push(tensor);
    }
    gathered.append(&mut delayed);
    gathered
}
