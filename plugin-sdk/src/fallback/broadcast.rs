//! Runs a closure on every thread of a CPU backend, by computing a graph whose only node is a custom operation.

use super::ForeignDevice;
use super::scratch_graph::ScratchGraph;
use crate::{Error, Result, Type};
use ggml_plugin_abi::sys::{ggml_cgraph, ggml_context, ggml_tensor};
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::thread::{self, ThreadId};

type Callback = unsafe extern "C" fn(*mut ggml_tensor, *const ggml_tensor, c_int, c_int, *mut c_void);
type MapCustom1 =
    unsafe extern "C" fn(*mut ggml_context, *mut ggml_tensor, Callback, c_int, *mut c_void) -> *mut ggml_tensor;

/// `GGML_N_TASKS_MAX`, which asks for one task per thread.
const EVERY_THREAD: c_int = -1;

/// The closures of one broadcast, shared with the backend's threads.
struct Call<'a> {
    caller: ThreadId,
    /// Runs in place of `work` on the thread `caller`. No other thread calls it, so it need not be `Sync`.
    own: &'a dyn Fn(),
    work: &'a (dyn Fn() + Sync),
    panicked: AtomicBool,
}

/// The one-node graph, which is built once and reused for every broadcast.
pub struct Broadcast {
    graph: ScratchGraph,
    /// The node's user data. It points to a [`Call`] while the graph is computed.
    call: Box<AtomicPtr<c_void>>,
}

impl Broadcast {
    pub fn new(device: &ForeignDevice) -> Result<Self> {
        let (api, call) = (device.core.api(), Box::<AtomicPtr<c_void>>::default());
        let graph = ScratchGraph::with_tensors(device.core, 2, 2)?;
        // SAFETY: `ggml_map_custom1` has this signature in every release, the context has room for the source and the
        // node, and the device is live. The node's user data is boxed, and lives as long as the graph.
        let supported = unsafe {
            let map = device.core.module().function::<MapCustom1>(c"ggml_map_custom1");
            let map = map.ok_or_else(|| Error::failed("the core lacks ggml_map_custom1"))?;
            let source = (api.ggml_new_tensor)(graph.context, Type::F32.0, 1, &1);
            let node =
                map(graph.context, source, on_thread, EVERY_THREAD, std::ptr::from_ref(&*call).cast_mut().cast());
            (api.ggml_build_forward_expand)(graph.graph, node);
            (api.ggml_backend_dev_supports_op)(device.raw.as_ptr(), node)
        };
        if supported {
            Ok(Self { graph, call })
        } else {
            Err(Error::Failed(format!("{device} does not lend its threads")))
        }
    }

    /// Has `compute` run the graph, so that the calling thread runs `own` and every other thread runs `work`. `compute`
    /// must not return before the graph has finished.
    pub fn with(
        &self,
        own: &dyn Fn(),
        work: &(dyn Fn() + Sync),
        compute: impl FnOnce(*mut ggml_cgraph) -> Result<()>,
    ) -> Result<()> {
        let call = Call { caller: thread::current().id(), own, work, panicked: AtomicBool::new(false) };
        self.call.store(std::ptr::from_ref(&call).cast_mut().cast(), Ordering::Release);
        compute(self.graph.graph)?;
        if call.panicked.into_inner() { Err(Error::failed("work on a borrowed thread panicked")) } else { Ok(()) }
    }
}

/// The custom operation, which the backend calls once on each of its threads.
///
/// # Safety
/// `data` is the `call` field of a [`Broadcast`], and [`Broadcast::with`] is running on it.
unsafe extern "C" fn on_thread(_: *mut ggml_tensor, _: *const ggml_tensor, _: c_int, _: c_int, data: *mut c_void) {
    // SAFETY: `new` stored the `call` field as the node's user data. The graph is computed only inside `with`, which
    // stores a pointer to a `Call` that outlives the computation.
    let call = unsafe { &*(*data.cast::<AtomicPtr<c_void>>()).load(Ordering::Acquire).cast::<Call<'_>>() };
    let work = if thread::current().id() == call.caller { call.own } else { call.work };
    if catch_unwind(AssertUnwindSafe(work)).is_err() {
        call.panicked.store(true, Ordering::Release);
    }
}
