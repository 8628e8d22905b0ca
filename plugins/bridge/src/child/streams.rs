//! The plugin's streams, and the graphs that each keeps.

use super::buffers::Buffers;
use super::graph::Graph;
use super::plugin::Plugin;
use super::tensors::Tensors;
use crate::protocol::window::Window;
use crate::protocol::{Checked, Id, MAX_GRAPHS, MAX_TENSORS, Order, Record, require};
use ggml_plugin_sdk::abi::sys::{self, ggml_backend, ggml_tensor};
use ggml_plugin_sdk::abi::{Layout, procs};
use rustc_hash::FxHashMap;
use std::ffi::{CString, c_void};
use std::sync::atomic::{AtomicU32, Ordering};

struct Stream {
    raw: *mut ggml_backend,
    /// The main buffer type of its device.
    buffer_type: usize,
    graphs: FxHashMap<Id, Graph>,
    /// The last graph that was optimized. The plugin may keep pointers to its nodes until the next one.
    optimized: Option<Graph>,
}

/// A stream whose graph may not have finished, with the tensors of the reads that are queued behind it.
struct Running {
    raw: *mut ggml_backend,
    buffer_type: usize,
    reads: Vec<Tensors>,
}

pub struct Streams {
    plugin: &'static Plugin,
    window: &'static Window,
    live: FxHashMap<Id, Stream>,
    running: Option<Running>,
}

impl Streams {
    pub fn new(plugin: &'static Plugin, window: &'static Window) -> Self {
        Self { plugin, window, live: FxHashMap::default(), running: None }
    }

    /// Returns whether the device gave a stream.
    pub fn open(&mut self, id: Id, device: usize, params: Option<String>) -> Checked<bool> {
        require(!self.live.contains_key(&id), "the stream exists already")?;
        let (plugin, params) = (self.plugin, params.and_then(|params| CString::new(params).ok()));
        let params = params.as_deref().map_or(std::ptr::null(), |params| params.as_ptr());
        // SAFETY: the device is live, `params` is NULL or a C string, and the flag lives as long as the process.
        unsafe {
            let raw = (plugin.api.ggml_backend_dev_init)(plugin.devices[device], params);
            if raw.is_null() {
                return Ok(false);
            }
            if let Some(set_callback) = procs::SET_ABORT_CALLBACK.lookup(plugin.reg) {
                set_callback(raw, Some(is_set), self.window.header().abort.as_ptr().cast());
            }
            let buffer_type = plugin.description.devices[device].buffer_type;
            self.live.insert(id, Stream { raw, buffer_type, graphs: FxHashMap::default(), optimized: None });
        }
        Ok(true)
    }

    pub fn close(&mut self, id: Id) -> Checked {
        let stream = self.live.remove(&id).ok_or("there is no such stream")?;
        // SAFETY: the stream is live and idle, and is not used again.
        unsafe { (self.plugin.api.ggml_backend_free)(stream.raw) };
        Ok(())
    }

    pub fn set_threads(&mut self, id: Id, count: u16) -> Checked {
        let raw = self.get(id)?.raw;
        // SAFETY: the registry entry and its stream are live.
        unsafe { procs::SET_N_THREADS.lookup(self.plugin.reg).into_iter().for_each(|set| set(raw, count.into())) };
        Ok(())
    }

    pub fn define(&mut self, id: Id, graph: Id, records: Vec<Record>, nodes: Vec<u32>) -> Checked {
        let plugin = self.plugin;
        let graphs = &mut self.get(id)?.graphs;
        graphs.entry(graph).or_insert_with(|| Graph::new(plugin)).define(records, nodes)?;
        let tensors: usize = graphs.values().map(Graph::tensor_count).sum();
        require(graphs.len() <= MAX_GRAPHS && tensors <= MAX_TENSORS, "a stream keeps too many graphs")
    }

    pub fn forget_graphs(&mut self, id: Id) -> Checked {
        self.get(id).map(|stream| stream.graphs.clear())
    }

    /// Starts a graph. [`finish`](Self::finish) waits for it.
    pub fn compute(&mut self, id: Id, graph: Id, buffers: &mut Buffers) -> Checked<sys::ggml_status> {
        let stream = self.get(id)?;
        let graph = stream.graphs.get_mut(&graph).ok_or("there is no such graph")?.raw(buffers)?;
        let (raw, buffer_type) = (stream.raw, stream.buffer_type);
        self.running = Some(Running { raw, buffer_type, reads: Vec::new() });
        // SAFETY: the stream is live, and the graph's tensors lie in live buffers until `finish` has run.
        Ok(unsafe { (self.plugin.api.ggml_backend_graph_compute_async)(raw, graph) })
    }

    /// Returns the running stream if it can read from this buffer type, and keeps the read's tensors. Otherwise waits
    /// for that stream, and hands the tensors back for a plain read.
    pub fn queue_behind_graph(&mut self, buffer_type: usize, read: Tensors) -> Result<*mut ggml_backend, Tensors> {
        if let Some(running) = self.running.as_mut().filter(|running| running.buffer_type == buffer_type) {
            running.reads.push(read);
            return Ok(running.raw);
        }
        self.finish();
        Err(read)
    }

    pub fn finish(&mut self) {
        if let Some(running) = self.running.take() {
            // SAFETY: the stream is live, since every command but a read calls this first.
            unsafe { (self.plugin.api.ggml_backend_synchronize)(running.raw) };
        }
    }

    /// Runs the plugin's `graph_optimize`. The order is empty if the plugin has none.
    pub fn optimize(&mut self, id: Id, records: Vec<Record>, nodes: Vec<u32>, buffers: &mut Buffers) -> Checked<Order> {
        type Pairs = Vec<(*mut ggml_tensor, *mut ggml_tensor)>;
        type Params = sys::ggml_backend_graph_optimize_params;
        type Optimize = unsafe extern "C-unwind" fn(*mut ggml_backend, *mut sys::ggml_cgraph, *mut Params);
        /// # Safety
        /// `pairs` points to a `Pairs` that nothing else uses during the call.
        unsafe extern "C" fn note(pairs: *mut c_void, tensor: *mut ggml_tensor, until: *mut ggml_tensor) {
            // SAFETY: the plugin passes back the user data, which is `keep_alive` below.
            unsafe { (*pairs.cast::<Pairs>()).push((tensor, until)) }
        }

        let (layout, mut graph, mut keep_alive) = (self.plugin.core.layout(), Graph::new(self.plugin), Pairs::new());
        let stream = self.get(id)?;
        graph.define(records, nodes)?;
        // SAFETY: the stream is live and has the core's layout. No function of the core calls this slot for us. Before
        // layout C the slot takes no third argument, and ignores it.
        unsafe {
            let slot = match layout {
                Layout::A => (*stream.raw.cast::<sys::ggml_backend_a>()).iface.graph_optimize,
                _ => (*stream.raw.cast::<sys::ggml_backend_b>()).iface.graph_optimize,
            };
            let Some(optimize) = std::mem::transmute::<sys::ggml_stream_graph_optimize_t, Option<Optimize>>(slot)
            else {
                return Ok(Order::default());
            };
            let mut params = Params { add_alloc_dep: Some(note), user_data: (&raw mut keep_alive).cast() };
            optimize(stream.raw, graph.raw(buffers)?, &mut params);
        }
        Ok(stream.optimized.insert(graph).order(&keep_alive).unwrap_or_default())
    }

    fn get(&mut self, id: Id) -> Checked<&mut Stream> {
        Ok(self.live.get_mut(&id).ok_or("there is no such stream")?)
    }
}

/// The abort callback of every stream.
///
/// # Safety
/// `flag` points to a live `AtomicU32`.
unsafe extern "C" fn is_set(flag: *mut c_void) -> bool {
    // SAFETY: `open` passes the window's flag as the callback's data.
    unsafe { AtomicU32::from_ptr(flag.cast()) }.load(Ordering::Relaxed) != 0
}
