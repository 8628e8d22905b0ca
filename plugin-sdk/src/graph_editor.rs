//! Edits a graph during `graph_optimize`.

use crate::{Error, Graph, Result, Tensor};
use ggml_plugin_abi::sys::ggml_backend_graph_optimize_params;
use std::collections::HashMap;

/// One of the scheduler's splits of a graph, before its tensors are allocated.
pub struct GraphEditor<'g> {
    pub(crate) graph: Graph<'g>,
    pub(crate) params: Option<&'g ggml_backend_graph_optimize_params>,
}

impl<'g> GraphEditor<'g> {
    /// The graph, with any reordering so far.
    pub fn graph(&self) -> &Graph<'g> {
        &self.graph
    }

    /// Reorders the graph's nodes. `order` must hold each of [`Graph::tensors`] once, and each node after its sources.
    ///
    /// A node that writes through a view, as to the KV cache, is not a source of the nodes that read that memory later.
    /// The SDK cannot check such an order, so you must preserve it yourself.
    pub fn reorder(&mut self, order: &[Tensor<'g>]) -> Result<()> {
        let position: HashMap<_, _> = order.iter().enumerate().map(|(index, node)| (node.as_raw(), index)).collect();
        let same_nodes = self.graph.tensors().all(|node| position.contains_key(&node.as_raw()));
        if !same_nodes || position.len() != order.len() || order.len() != self.graph.tensors().count() {
            return Err(Error::failed("the new order does not hold each of the graph's nodes once"));
        }
        for (index, node) in order.iter().enumerate() {
            if let Some(source) = node.sources().find(|source| position.get(&source.as_raw()) > Some(&index)) {
                return Err(Error::Failed(format!("the new order puts {node:?} before its source {source:?}")));
            }
        }
        self.graph.accesses.take();
        for (index, node) in order.iter().enumerate() {
            // SAFETY: `order` was checked to be as long as the graph's node array, and `graph_optimize` is allowed to
            // reorder that array.
            unsafe { *(node.core().api().ggml_graph_nodes)(self.graph.as_raw()).add(index) = node.as_raw() };
        }
        Ok(())
    }

    /// Stops the allocator from reusing `tensor`'s memory until the node `until` has been computed. Returns `false` if
    /// the core lacks this feature, or `until` is not in the graph.
    pub fn keep_alive(&mut self, tensor: Tensor<'g>, until: Tensor<'g>) -> bool {
        let Some((add, user_data)) = self.params.and_then(|params| Some((params.add_alloc_dep?, params.user_data)))
        else {
            return false;
        };
        let in_graph = self.graph.tensors().any(|node| node == until);
        if in_graph {
            // SAFETY: this is the core's own callback with its own user data, and `until` was checked to be a node of
            // this graph.
            unsafe { add(user_data, tensor.as_raw(), until.as_raw()) };
        }
        in_graph
    }
}
