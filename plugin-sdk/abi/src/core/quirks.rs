//! Differences between releases that are found by building a tiny graph and looking at it.

use super::Api;
use crate::sys::{GGML_TENSOR_FLAG_COMPUTE, ggml_cgraph, ggml_cgraph_a, ggml_init_params, ggml_tensor};
use crate::{Layout, Module, Type};
use std::ops::Range;

/// What a core does that neither its layout nor its version string tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quirks {
    /// Nodes to compute carry the COMPUTE flag, and the others must be skipped. Without it, no node has the flag.
    pub compute_flag: bool,
    /// Graphs start as [`ggml_cgraph_a`] does, so the number of a tensor's readers can be looked up.
    pub use_counts: bool,
    /// Graphs have the `uid` of [`ggml_cgraph_b`](crate::sys::ggml_cgraph_b).
    pub graph_uid: bool,
}

const GRAPH_SIZE: usize = 8;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "only the core reads it")] [u8; 64]);

impl Quirks {
    /// `None` when the core's tensors do not look like ours.
    pub(super) fn of(module: &Module, api: &Api, layout: Layout) -> Option<Self> {
        // SAFETY: the context has room for five tensors and the graph, and one tensor's worth to spare, so reading
        // `ggml_tensor`'s fields stays inside it even where the core's struct is smaller.
        unsafe {
            let bytes = 6 * (api.ggml_tensor_overhead)() + (api.ggml_graph_overhead_custom)(GRAPH_SIZE, false);
            let mut arena = vec![Line([0; 64]); bytes.div_ceil(64) + 8];
            let memory = arena.as_mut_ptr_range();
            let memory = memory.start.addr()..memory.end.addr();
            let params = ggml_init_params { mem_size: bytes, mem_buffer: arena.as_mut_ptr().cast(), no_alloc: true };
            let context = (api.ggml_init)(params);

            let leaf = (api.ggml_new_tensor)(context, Type::F16.0, 2, [5, 3].as_ptr());
            let view = (api.ggml_view_1d)(context, leaf, 5, 10);
            let sum = (api.ggml_add)(context, leaf, view);
            let twice = (api.ggml_add)(context, sum, sum);
            let graph = (api.ggml_new_graph_custom)(context, GRAPH_SIZE, false);
            (api.ggml_build_forward_expand)(graph, twice);

            let tensors_match = (*leaf).r#type == Type::F16.0
                && ((*leaf).ne, (*leaf).nb) == ([5, 3, 1, 1], [2, 10, 30, 30])
                && (*sum).src.starts_with(&[leaf, view, std::ptr::null_mut()])
                && ((*view).view_src, (*view).view_offs) == (leaf, 10)
                && (api.ggml_get_name)(leaf).addr() == leaf.addr() + size_of::<ggml_tensor>();
            let use_counts = graph_fields_match(api, graph, &memory) && use_count(graph, sum) == Some(2);
            let quirks = Self {
                compute_flag: (*twice).flags & GGML_TENSOR_FLAG_COMPUTE != 0,
                use_counts,
                graph_uid: use_counts && (layout >= Layout::C || module.address(c"ggml_graph_next_uid").is_some()),
            };
            (api.ggml_free)(context);
            tensors_match.then_some(quirks)
        }
    }

    /// How many nodes of the whole graph read `tensor`, also when `graph` is one split of it.
    ///
    /// # Safety
    /// `graph` is a live graph of the core that these quirks describe.
    pub unsafe fn use_count(&self, graph: *const ggml_cgraph, tensor: *const ggml_tensor) -> Option<u32> {
        // SAFETY: the caller's contract, and the fields were checked.
        self.use_counts.then(|| unsafe { use_count(graph, tensor) })?
    }
}

/// Whether a graph's private fields are where we expect, with its tables inside `memory`.
unsafe fn graph_fields_match(api: &Api, graph: *mut ggml_cgraph, memory: &Range<usize>) -> bool {
    // SAFETY: the graph is followed by its tables, so it is at least this large.
    let (fields, nodes) = unsafe { (&*graph.cast::<ggml_cgraph_a>(), (api.ggml_graph_nodes)(graph)) };
    let set = &fields.visited_hash_set;
    let holds = |start: usize, bytes: usize| memory.contains(&start) && bytes <= memory.end - start;
    fields.nodes == nodes
        && set.size <= 8 * GRAPH_SIZE
        && holds(set.keys.addr(), set.size * size_of::<usize>())
        && holds(set.used.addr(), set.size.div_ceil(32) * 4)
        && holds(fields.use_counts.addr(), set.size * 4)
}

/// Looks the tensor up in the graph's open-addressed table. A changed hash function can only make this miss.
unsafe fn use_count(graph: *const ggml_cgraph, tensor: *const ggml_tensor) -> Option<u32> {
    // SAFETY: the caller checked the fields, and each slot is below the table's size.
    unsafe {
        let fields = &*graph.cast::<ggml_cgraph_a>();
        let set = &fields.visited_hash_set;
        if fields.use_counts.is_null() {
            return None;
        }
        let home = (tensor.addr() >> 4).checked_rem(set.size)?;
        let slot = (home..set.size)
            .chain(0..home)
            .take_while(|slot| *set.used.add(slot / 32) >> (slot % 32) & 1 != 0)
            .find(|&slot| std::ptr::eq(*set.keys.add(slot), tensor))?;
        u32::try_from(*fields.use_counts.add(slot)).ok()
    }
}
