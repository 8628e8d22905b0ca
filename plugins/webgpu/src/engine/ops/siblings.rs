//! Reorders a graph so that matmuls of the same activations, such as a layer's Q, K and V projections, are adjacent and
//! can be fused.

use ggml_plugin_sdk::op::MulMat;
use ggml_plugin_sdk::{Graph, Op, Tensor};
use rustc_hash::{FxHashMap, FxHashSet};

/// The limit on how many nodes earlier a matmul may move. Moving it lengthens the lifetime of its result's memory.
const REACH: usize = 16;

/// The graph's tensors in the new order, or `None` if no matmul moves.
pub fn gather_siblings<'g>(graph: &Graph<'g>) -> Option<Vec<Tensor<'g>>> {
    let owner = |tensor: Tensor<'g>| tensor.view_of().map_or(tensor, |(owner, _)| owner);
    let nodes: Vec<_> = graph.nodes().collect();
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
    let order = staying
        .flat_map(|tensor| std::iter::once(tensor).chain(followers.remove(&tensor.as_raw()).unwrap_or_default()));
    (!moved.is_empty()).then(|| order.collect())
}
