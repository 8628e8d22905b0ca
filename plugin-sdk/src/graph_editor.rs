//! Changing a graph in `graph_optimize`.

use crate::{Error, Graph, Result, Tensor};
use ggml_plugin_abi::sys::ggml_backend_graph_optimize_params;
use std::collections::HashMap;

/// A split of a graph whose tensors have no memory yet.
pub struct GraphEditor<'g> {
    pub(crate) graph: Graph<'g>,
    pub(crate) params: Option<&'g ggml_backend_graph_optimize_params>,
}

impl<'g> GraphEditor<'g> {
    /// The graph as it is now.
    pub fn graph(&self) -> &Graph<'g> {
        &self.graph
    }

    /// Puts [`Graph::tensors`] into a new order, in which each still follows its sources.
    ///
    /// Writes through views, as to a cache, are not among a reader's sources: keeping their order is up to you.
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
            // SAFETY: the graph has this many nodes, and `graph_optimize` may rearrange them.
            unsafe { *(node.core().api().ggml_graph_nodes)(self.graph.as_raw()).add(index) = node.as_raw() };
        }
        Ok(())
    }

    /// Keeps `tensor`'s memory from being reused until the node `until` is computed. `false` if the core cannot.
    pub fn keep_alive(&mut self, tensor: Tensor<'g>, until: Tensor<'g>) -> bool {
        let Some((add, user_data)) = self.params.and_then(|params| Some((params.add_alloc_dep?, params.user_data)))
        else {
            return false;
        };
        let in_graph = self.graph.tensors().any(|node| node == until);
        if in_graph {
            // SAFETY: the core's own callback, with a node of this graph.
            unsafe { add(user_data, tensor.as_raw(), until.as_raw()) };
        }
        in_graph
    }
}
