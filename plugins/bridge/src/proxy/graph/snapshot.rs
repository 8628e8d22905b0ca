//! Recognizing a graph that has not changed. Only newer cores give a graph an id, so the tensors are compared.

use crate::translate::fields;
use ggml_plugin_sdk::abi::sys::ggml_tensor;
use ggml_plugin_sdk::{Core, Graph, Tensor};
use rustc_hash::FxHashSet;
use std::marker::PhantomData;
use std::num::NonZeroU64;

pub struct Snapshot {
    uid: Option<NonZeroU64>,
    node_count: usize,
    /// The graph's nodes in order, and then the other tensors, each after one that links to it.
    tensors: Vec<Seen>,
}

struct Seen {
    address: usize,
    use_count: Option<u32>,
    fields: ggml_tensor,
}

// SAFETY: the pointers in a snapshot are only compared.
unsafe impl Send for Snapshot {}

/// Proof that every tensor of a snapshot is still part of the graph.
pub struct Unchanged<'g> {
    core: &'static Core,
    graph: PhantomData<Tensor<'g>>,
}

impl Snapshot {
    /// Each of `linked` is a node, or is linked from a node or from an earlier one.
    pub fn of<'g>(graph: &Graph<'g>, linked: &[Tensor<'g>]) -> Self {
        let nodes = FxHashSet::from_iter(graph.tensors().map(|node| node.as_raw()));
        let others = linked.iter().copied().filter(|tensor| !nodes.contains(&tensor.as_raw()));
        let see = |tensor: Tensor<'g>| Seen {
            address: tensor.as_raw().expose_provenance(),
            use_count: graph.use_count(tensor),
            fields: ggml_tensor { ..*fields(tensor) },
        };
        Self {
            uid: graph.uid(),
            node_count: graph.tensors().count(),
            tensors: graph.tensors().chain(others).map(see).collect(),
        }
    }

    pub fn compare<'g>(&self, core: &'static Core, graph: &Graph<'g>) -> Option<Unchanged<'g>> {
        let nodes = self.tensors[..self.node_count].iter().map(|seen| seen.address);
        if !graph.tensors().map(|node| node.as_raw().addr()).eq(nodes) {
            return None;
        }
        let unchanged = Unchanged { core, graph: PhantomData };
        // Use counts are set as a graph is built, which gives it a new id.
        let has_same_counts = self.uid.is_some() && self.uid == graph.uid();
        let is_as_seen = |seen: &Seen| {
            // SAFETY: the tensor is one of the graph's nodes, or an earlier tensor was just found to still link to it.
            let tensor = unsafe { unchanged.tensor(seen.address) };
            are_equal(fields(tensor), &seen.fields) && (has_same_counts || graph.use_count(tensor) == seen.use_count)
        };
        self.tensors.iter().all(is_as_seen).then_some(unchanged)
    }
}

impl<'g> Unchanged<'g> {
    /// # Safety
    /// `address` is that of one of the snapshot's tensors.
    pub unsafe fn tensor(&self, address: usize) -> Tensor<'g> {
        // SAFETY: the tensor is part of a graph that is live for `'g`.
        unsafe { Tensor::from_raw(self.core, std::ptr::with_exposed_provenance(address)) }
            .expect("a tensor is not NULL")
    }
}

fn are_equal(a: &ggml_tensor, b: &ggml_tensor) -> bool {
    (a.r#type, a.op, a.flags, a.buffer, a.data) == (b.r#type, b.op, b.flags, b.buffer, b.data)
        && (a.view_src, a.view_offs) == (b.view_src, b.view_offs)
        && (&a.ne, &a.nb, &a.op_params, &a.src) == (&b.ne, &b.nb, &b.op_params, &b.src)
}
