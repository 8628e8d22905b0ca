//! A reusable graph that holds a run of another graph's nodes. It replaces `ggml_graph_view`, which newer cores do not
//! export.

use crate::{Core, Error, Node, Result};
use ggml_plugin_abi::sys;

pub struct ScratchGraph {
    core: &'static Core,
    pub context: *mut sys::ggml_context,
    pub graph: *mut sys::ggml_cgraph,
    capacity: usize,
}

impl ScratchGraph {
    pub fn new(core: &'static Core, capacity: usize) -> Result<Self> {
        Self::with_tensors(core, capacity, 0)
    }

    /// Creates a graph for `capacity` nodes, in a context that also has room for `tensors` tensors without data.
    pub fn with_tensors(core: &'static Core, capacity: usize, tensors: usize) -> Result<Self> {
        let api = core.api();
        // SAFETY: the core itself computes the size of the context for this graph and these tensors, and the context is
        // checked for NULL before use.
        unsafe {
            let mem_size = (api.ggml_graph_overhead_custom)(capacity, false) + tensors * (api.ggml_tensor_overhead)();
            let context =
                (api.ggml_init)(sys::ggml_init_params { mem_size, mem_buffer: std::ptr::null_mut(), no_alloc: true });
            if context.is_null() {
                return Err(Error::OutOfMemory(format!("for a graph of {capacity} nodes")));
            }
            Ok(Self { core, context, graph: (api.ggml_new_graph_custom)(context, capacity, false), capacity })
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Replaces the graph's nodes. The graph gets no use counts, so the backend that computes it fuses nothing and
    /// writes every result.
    pub fn fill(&mut self, nodes: &[Node<'_>]) -> *mut sys::ggml_cgraph {
        assert!(nodes.len() <= self.capacity);
        let api = self.core.api();
        // SAFETY: this value owns the graph, and the assertion above ensures room for all the nodes.
        unsafe {
            (api.ggml_graph_clear)(self.graph);
            for node in nodes {
                (api.ggml_graph_add_node)(self.graph, node.output().as_raw());
            }
        }
        self.graph
    }
}

impl Drop for ScratchGraph {
    fn drop(&mut self) {
        // SAFETY: this value owns the context, and never uses it again.
        unsafe { (self.core.api().ggml_free)(self.context) };
    }
}
