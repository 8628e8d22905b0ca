//! Differences between releases that are detected by building a tiny graph and inspecting it.

use super::{Api, c_text};
use crate::sys::{GGML_TENSOR_FLAG_COMPUTE, GGML_TENSOR_FLAG_INPUT};
use crate::sys::{ggml_cgraph, ggml_cgraph_a, ggml_context, ggml_init_params, ggml_tensor};
use crate::{Layout, Module, Type};
use std::mem::offset_of;
use std::ops::Range;

/// Behaviours of a core that neither its layout nor its version string reveals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quirks {
    /// The core marks the nodes to compute with `GGML_TENSOR_FLAG_COMPUTE`, and a backend must skip the other nodes. If
    /// false, the core never sets the flag.
    pub compute_flag: bool,
    /// The core's graphs begin with the fields of [`ggml_cgraph_a`], so a tensor's use count can be looked up.
    pub use_counts: bool,
    /// Graphs have the `uid` of [`ggml_cgraph_b`](crate::sys::ggml_cgraph_b).
    pub graph_uid: bool,
}

/// The capacity of the test graph, in nodes.
const GRAPH_SIZE: usize = 8;
/// A lower bound on every release's operation count, which guards the call of `ggml_op_name`: it has no bounds check.
const MIN_OPERATION_COUNT: i32 = 64;

/// One cache line of the arena, which gives the test context the alignment that ggml requires.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "only the core reads it")] [u8; 64]);

impl Quirks {
    /// Detects the quirks. Returns `None` if the core's `ggml_tensor` does not match [`ggml_tensor`].
    pub(super) fn of(module: &Module, api: &Api, layout: Layout) -> Option<Self> {
        if !tensor_tail_matches(module, api) {
            return None;
        }
        // SAFETY: the arena has room for twice what is built in it, and the context is freed before the arena.
        unsafe {
            let bytes = 10 * (api.ggml_tensor_overhead)() + 2 * (api.ggml_graph_overhead_custom)(GRAPH_SIZE, false);
            let mut arena = vec![CacheLine([0; 64]); bytes.div_ceil(64) + 8];
            let memory = arena.as_mut_ptr_range();
            let memory = memory.start.addr()..memory.end.addr();
            let params = ggml_init_params { mem_size: bytes, mem_buffer: arena.as_mut_ptr().cast(), no_alloc: true };
            let context = non_null((api.ggml_init)(params))?;
            let quirks = Self::of_tiny_graph(module, api, layout, context, &memory);
            (api.ggml_free)(context);
            quirks
        }
    }

    /// Builds `(leaf + view) + (leaf + view)` and checks where the core has stored the fields of the tensors and the
    /// graph.
    ///
    /// # Safety
    /// `context` is empty, lies in `memory`, and has room for five tensors and a graph of [`GRAPH_SIZE`] nodes.
    /// [`tensor_tail_matches`] has accepted the core.
    unsafe fn of_tiny_graph(
        module: &Module,
        api: &Api,
        layout: Layout,
        context: *mut ggml_context,
        memory: &Range<usize>,
    ) -> Option<Self> {
        // SAFETY: the caller guarantees that the context has room and that the core's tensors are at least as large as
        // ours. Each pointer is checked for NULL before use. `ggml_set_input` has this signature in every release.
        unsafe {
            let leaf = non_null((api.ggml_new_tensor)(context, Type::F16.0, 2, [5, 3].as_ptr()))?;
            module.function::<unsafe extern "C" fn(*mut ggml_tensor)>(c"ggml_set_input")?(leaf);
            let view = non_null((api.ggml_view_1d)(context, leaf, 5, 10))?;
            let sum = non_null((api.ggml_add)(context, leaf, view))?;
            // This checks the offset of every field but `buffer` and `data`. `data` was checked earlier, which leaves
            // only one place for `buffer`.
            let fields_match = (*leaf).r#type == Type::F16.0
                && ((*leaf).ne, (*leaf).nb) == ([5, 3, 1, 1], [2, 10, 30, 30])
                && ((*leaf).op, (*leaf).flags) == (0, GGML_TENSOR_FLAG_INPUT)
                && (1..MIN_OPERATION_COUNT).contains(&(*sum).op)
                && c_text((api.ggml_op_name)((*sum).op)) == c"ADD"
                && (*sum).src.starts_with(&[leaf, view, std::ptr::null_mut()])
                && ((*view).view_src, (*view).view_offs) == (leaf, 10)
                && (&raw const (*view).op_params).cast::<usize>().read_unaligned() == 10;
            if !fields_match {
                return None;
            }
            let twice = non_null((api.ggml_add)(context, sum, sum))?;
            let graph = non_null((api.ggml_new_graph_custom)(context, GRAPH_SIZE, false))?;
            (api.ggml_build_forward_expand)(graph, twice);
            let use_counts = graph_fields_match(api, graph, memory) && use_count(graph, sum) == Some(2);
            Some(Self {
                compute_flag: (*twice).flags & GGML_TENSOR_FLAG_COMPUTE != 0,
                use_counts,
                graph_uid: use_counts && (layout >= Layout::C || module.address(c"ggml_graph_next_uid").is_some()),
            })
        }
    }

    /// How many nodes read `tensor`, counted over the whole graph even if `graph` is one split of it. Returns `None` if
    /// the core keeps no use counts that can be read, or has none for this tensor.
    ///
    /// # Safety
    /// `graph` is a live graph of the core that these quirks describe.
    pub unsafe fn use_count(&self, graph: *const ggml_cgraph, tensor: *const ggml_tensor) -> Option<u32> {
        // SAFETY: the caller passes a live graph, and `use_counts` is set only if `graph_fields_match` accepted this
        // core.
        self.use_counts.then(|| unsafe { use_count(graph, tensor) })?
    }
}

fn non_null<T>(pointer: *mut T) -> Option<*mut T> {
    (!pointer.is_null()).then_some(pointer)
}

/// Whether the core's tensors have `data` at our offset, and their name right after our `ggml_tensor` ends. This uses a
/// dummy, so it is safe before the core's tensors are known to be readable.
fn tensor_tail_matches(module: &Module, api: &Api) -> bool {
    type GetData = unsafe extern "C" fn(*const ggml_tensor) -> usize;
    let offsets: [usize; 256] = std::array::from_fn(|word| word * size_of::<usize>());
    let dummy = offsets.as_ptr().cast::<ggml_tensor>();
    // SAFETY: `ggml_get_name` returns a field's address, `ggml_get_data` reads one field, and the dummy is several
    // times the size of a tensor. `ggml_tensor_overhead` takes no argument.
    unsafe {
        (api.ggml_get_name)(dummy).addr() == dummy.addr() + size_of::<ggml_tensor>()
            && module.function::<GetData>(c"ggml_get_data").map(|get| get(dummy)) == Some(offset_of!(ggml_tensor, data))
            && (size_of::<ggml_tensor>()..1 << 16).contains(&(api.ggml_tensor_overhead)())
    }
}

/// Whether a graph's private fields are those of [`ggml_cgraph_a`], with every table inside `memory`.
///
/// # Safety
/// `graph` is a live graph that the core of `api` allocated inside `memory`.
unsafe fn graph_fields_match(api: &Api, graph: *mut ggml_cgraph, memory: &Range<usize>) -> bool {
    // SAFETY: the graph is live, and its tables follow it in the same allocation, so reading a `ggml_cgraph_a` stays in
    // bounds.
    let (fields, nodes) = unsafe { (&*graph.cast::<ggml_cgraph_a>(), (api.ggml_graph_nodes)(graph)) };
    let set = &fields.visited_hash_set;
    let holds = |start: usize, bytes: usize| memory.contains(&start) && bytes <= memory.end - start;
    fields.nodes == nodes
        && set.size <= 8 * GRAPH_SIZE
        && holds(set.keys.addr(), set.size * size_of::<usize>())
        && holds(set.used.addr(), set.size.div_ceil(32) * 4)
        && holds(fields.use_counts.addr(), set.size * 4)
}

/// Looks up a tensor's use count in the graph's open-addressed hash table. If ggml changes its hash function, the
/// lookup can miss, but cannot return another tensor's count.
///
/// # Safety
/// `graph` is a live graph of a core that [`graph_fields_match`] has accepted.
unsafe fn use_count(graph: *const ggml_cgraph, tensor: *const ggml_tensor) -> Option<u32> {
    // SAFETY: the caller guarantees that the fields are those of `ggml_cgraph_a`, and each index is below the table's
    // size.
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
