//! A graph in the plugin's core, with the use counts by which backends decide what to fuse.

use super::buffers::Buffers;
use super::plugin::Plugin;
use super::tensors::{Object, Tensors};
use crate::protocol::{Checked, Order, Record, require};
use ggml_plugin_sdk::abi::sys::{self, ggml_cgraph, ggml_context, ggml_tensor};
use rustc_hash::FxHashMap;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};

pub struct Graph {
    plugin: &'static Plugin,
    records: Vec<Record>,
    nodes: Vec<u32>,
    /// Kept from one definition to the next, so that nodes keep their addresses as they do in an application.
    pool: Vec<Object>,
    built: Option<Built>,
}

struct Built {
    tensors: Tensors,
    raw: *mut ggml_cgraph,
    context: *mut ggml_context,
    free: unsafe extern "C-unwind" fn(*mut ggml_context),
}

impl Graph {
    pub fn new(plugin: &'static Plugin) -> Self {
        Self { plugin, records: Vec::new(), nodes: Vec::new(), pool: Vec::new(), built: None }
    }

    pub fn tensor_count(&self) -> usize {
        self.records.len()
    }

    pub fn define(&mut self, records: Vec<Record>, nodes: Vec<u32>) -> Checked {
        Record::check_all(&records, &self.plugin.description.dialect)?;
        require(nodes.iter().all(|&node| (node as usize) < records.len()), "there is no such node")?;
        (self.records, self.nodes, self.built) = (records, nodes, None);
        Ok(())
    }

    /// The graph for the plugin, which is built again only if one of its buffers has changed.
    pub fn raw(&mut self, buffers: &mut Buffers) -> Checked<*mut ggml_cgraph> {
        let built = match self.built.take().filter(|built| buffers.are_current(&built.tensors)) {
            Some(built) => built,
            None => {
                let tensors = buffers.build_in(&self.records, &mut self.pool)?;
                self.build(tensors)?
            }
        };
        Ok(self.built.insert(built).raw)
    }

    fn build(&self, tensors: Tensors) -> Checked<Built> {
        static LAST_UID: AtomicU64 = AtomicU64::new(0);
        let (api, quirks) = (self.plugin.api, self.plugin.core.quirks());
        let size = self.records.len().max(self.nodes.len()).max(1);
        // SAFETY: the context has room for a graph of `size` nodes, whose hash table has twice as many places. Its
        // private fields are written only if the core's were found to be as we know them.
        unsafe {
            let mem_size = (api.ggml_graph_overhead_custom)(size, false);
            let context = (api.ggml_init)(sys::ggml_init_params { mem_size, mem_buffer: null_mut(), no_alloc: true });
            require(!context.is_null(), "there is no memory for a graph")?;
            let raw = (api.ggml_new_graph_custom)(context, size, false);
            self.nodes.iter().for_each(|&node| (api.ggml_graph_add_node)(raw, tensors.get(node)));
            for (record, object) in self.records.iter().zip(&tensors.objects).filter(|_| quirks.use_counts) {
                record.use_count.into_iter().for_each(|count| add_uses(&*raw.cast(), object.raw(), count));
            }
            if quirks.graph_uid {
                (*raw.cast::<sys::ggml_cgraph_b>()).uid = LAST_UID.fetch_add(1, Ordering::Relaxed) + 1;
            }
            Ok(Built { tensors, raw, context, free: api.ggml_free })
        }
    }

    /// The nodes as the plugin has reordered them, and the pairs of tensors that it has asked for, as indices.
    pub fn order(&self, keep_alive: &[(*mut ggml_tensor, *mut ggml_tensor)]) -> Option<Order> {
        let (api, built) = (self.plugin.api, self.built.as_ref()?);
        let indices = FxHashMap::from_iter(built.tensors.objects.iter().map(Object::raw).zip(0..));
        let index = |tensor| indices.get(&tensor).copied();
        // SAFETY: the graph is live, and each index is below its node count.
        let nodes =
            unsafe { (0..(api.ggml_graph_n_nodes)(built.raw)).map(|at| index((api.ggml_graph_node)(built.raw, at))) };
        let keep_alive = keep_alive.iter().filter_map(|&(tensor, until)| index(tensor).zip(index(until))).collect();
        Some(Order { nodes: nodes.collect::<Option<_>>()?, keep_alive })
    }
}

impl Drop for Built {
    fn drop(&mut self) {
        // SAFETY: this value owns the context, and the graph in it has finished.
        unsafe { (self.free)(self.context) }
    }
}

/// Adds to a tensor's use count, in the graph's open-addressed hash table.
///
/// # Safety
/// The graph is live, its fields are those of `ggml_cgraph_a`, and its table has a free place.
unsafe fn add_uses(graph: &sys::ggml_cgraph_a, tensor: *mut ggml_tensor, count: u32) {
    let set = &graph.visited_hash_set;
    let mut place = (tensor.addr() >> 4) % set.size;
    // SAFETY: each index is below the table's size, and only the key of a used place is read.
    unsafe {
        let is_used = |place: usize| *set.used.add(place / 32) >> (place % 32) & 1 != 0;
        while is_used(place) && *set.keys.add(place) != tensor {
            place = (place + 1) % set.size;
        }
        let earlier = if is_used(place) { *graph.use_counts.add(place) } else { 0 };
        *set.used.add(place / 32) |= 1 << (place % 32);
        *set.keys.add(place) = tensor;
        *graph.use_counts.add(place) = earlier.saturating_add_unsigned(count);
    }
}
