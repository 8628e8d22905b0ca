//! The C slots of a stream (ggml's `ggml_backend`), which forward to a [`Stream`].

use super::device::DeviceCommon;
use super::pending_read::Reads;
use super::registry::{self, RegistryState};
use super::threads::ThreadState;
use super::{layouts, lock};
use crate::graph::AbortCallback;
use crate::{Backend, Device, Graph, GraphEditor, Optimize, Stream};
use ggml_plugin_abi::{Layout, sys};
use std::any::Any;
use std::ffi::{c_char, c_void};
use std::sync::Mutex;

pub type RawStream = *mut sys::ggml_backend;

/// What the `context` field of one of our streams points to.
pub struct StreamState {
    pub device: &'static DeviceCommon,
    pub reads: Reads,
    pub threads: Mutex<ThreadState>,
    abort: Mutex<AbortCallback>,
    /// A `Mutex<D::Stream>`. The lock is uncontended unless the application breaks ggml's rule of one thread per stream
    /// at a time.
    value: Box<dyn Any + Send + Sync>,
}

pub fn required_slots<D: Device>() -> sys::ggml_backend_i_b {
    sys::ggml_backend_i_b {
        get_name: Some(GET_NAME),
        free: Some(free),
        graph_compute: Some(graph_compute::<D>),
        ..Default::default()
    }
}

/// Wraps a backend's stream in a new ggml stream, which the `free` slot frees.
pub fn publish<D: Device>(device: &'static DeviceCommon, stream: D::Stream) -> RawStream {
    let state = StreamState {
        device,
        reads: Reads::default(),
        threads: Mutex::default(),
        abort: Mutex::default(),
        value: Box::new(Mutex::new(stream)),
    };
    layouts::new_stream(
        device.core,
        &device.guid,
        device.stream_slots,
        device.raw,
        Box::into_raw(Box::new(state)).cast(),
    )
}

/// Whether a stream belongs to the backend `B`, for an exported function such as `ggml_backend_is_cann`.
///
/// # Safety
/// `stream` is NULL or a live stream, of any backend.
pub unsafe fn is_stream_of<B: Backend>(stream: *mut sys::ggml_backend) -> bool {
    // SAFETY: the stream is not NULL, so the caller guarantees that it is live. The GUID pointer is the first field in
    // every layout.
    !stream.is_null()
        && unsafe { (*stream.cast::<sys::ggml_backend_a>()).guid.as_ref() } == Some(&registry::guid(B::NAME))
}

impl StreamState {
    /// # Safety
    /// [`publish`] created the stream, and it is live for `'a`.
    pub unsafe fn own<'a>(stream: RawStream) -> &'a Self {
        // SAFETY: the caller guarantees that `publish` created this live stream, so its context is a `StreamState`.
        unsafe { &*layouts::stream_parts(layouts::core(), stream).1.cast() }
    }

    /// Returns `None` unless the stream is one of `D`'s, for functions that may be given any backend's stream.
    ///
    /// # Safety
    /// `stream` is NULL, or live for `'a`.
    pub unsafe fn of<'a, D: Device>(stream: RawStream) -> Option<&'a Self> {
        // SAFETY: the caller passes NULL or a live stream, and only `publish` creates streams with our `GET_NAME` slot.
        let state = unsafe {
            let (get_name, _) = layouts::stream_parts(layouts::core(), std::ptr::NonNull::new(stream)?.as_ptr());
            std::ptr::fn_addr_eq(get_name?, GET_NAME).then(|| Self::own(stream))?
        };
        state.value.is::<Mutex<D::Stream>>().then_some(state)
    }

    pub fn stream<D: Device>(&self) -> std::sync::MutexGuard<'_, D::Stream> {
        lock(self.value.downcast_ref().expect("the slot was made for this stream"))
    }

    /// Wraps a graph, with this stream's abort callback.
    ///
    /// # Safety
    /// The graph and its tensors are live for `'g`. While a view of a tensor exists, nothing else writes the tensor's
    /// memory, or reads it if it is a result.
    pub unsafe fn graph<'g>(&self, raw: *const sys::ggml_cgraph) -> Graph<'g> {
        // SAFETY: this function has the same preconditions as `Graph::from_raw`: a live graph whose memory is ours to
        // use.
        let mut graph = unsafe { Graph::from_raw(self.device.core, raw.cast_mut()) };
        graph.abort = *lock(&self.abort);
        graph
    }
}

/// The slot by which we recognise our own streams. The compiler may duplicate a function, so the static pins one
/// address.
static GET_NAME: unsafe extern "C" fn(RawStream) -> *const c_char = get_name;

/// # Safety
/// `stream` is a live stream that [`publish`] created.
unsafe extern "C" fn get_name(stream: RawStream) -> *const c_char {
    // SAFETY: ggml calls this slot only on a live stream whose vtable holds it, and only `stream::publish` builds such
    // streams.
    unsafe { StreamState::own(stream) }.device.name().as_ptr()
}

/// # Safety
/// `stream` is a live stream that [`publish`] created, and it is not used again.
unsafe extern "C" fn free(stream: RawStream) {
    let core = layouts::core();
    // SAFETY: only `publish` builds streams with this slot, and it boxed both the stream and its state. ggml calls the
    // slot once, as the last use of the stream.
    let state = unsafe {
        let state = Box::from_raw(layouts::stream_parts(core, stream).1.cast::<StreamState>());
        layouts::free_stream(core, stream);
        state
    };
    let device = state.device;
    // The application never waited for these reads, and may already have freed their target memory.
    state.reads.abandon();
    device.guard.call_or_poison("free", || {
        drop(state);
        log_counters(device);
        Ok(())
    });
}

/// Logs the backend's counters when a stream is freed, which is the only way to see them in an unmodified application.
fn log_counters(device: &DeviceCommon) {
    if log::log_enabled!(log::Level::Info) {
        // SAFETY: our devices are never freed, and each one's `reg` is the entry that `registry::register` created.
        let counters = unsafe { RegistryState::of((*device.raw).reg) }.diagnostics().counters;
        let counters: Vec<_> = counters.iter().map(|(name, count)| format!("{name}={count}")).collect();
        if !counters.is_empty() {
            log::info!("{}: counters: {}", device.name().to_string_lossy(), counters.join(" "));
        }
    }
}

/// # Safety
/// `stream` is a live stream that this SDK created for a device of type `D`. `graph` is live, and nothing else uses its
/// tensors' memory during the call.
unsafe extern "C" fn graph_compute<D: Device>(stream: RawStream, graph: *mut sys::ggml_cgraph) -> sys::ggml_status {
    // SAFETY: the stream is ours because its vtable holds this slot. ggml keeps the graph live, and leaves its tensors'
    // memory to this stream during the call.
    unsafe {
        let state = StreamState::own(stream);
        state.device.guard.compute("graph_compute", || state.stream::<D>().compute(&mut state.graph(graph)))
    }
}

/// # Safety
/// `stream` is a live stream that this SDK created for a device of type `D`. `graph` is live and may be reordered. From
/// layout C on, `params` is NULL or valid.
pub unsafe extern "C" fn graph_optimize<D: Device<Stream: Optimize>>(
    stream: RawStream,
    graph: *mut sys::ggml_cgraph,
    params: *mut sys::ggml_backend_graph_optimize_params,
) {
    // SAFETY: the stream is ours because its vtable holds this slot, and ggml keeps the graph live during the call.
    // Cores before layout C pass no third argument, so `params` is read only from layout C on.
    unsafe {
        let state = StreamState::own(stream);
        let params = if state.device.core.layout() >= Layout::C { params.as_ref() } else { None };
        let mut editor = GraphEditor { graph: state.graph(graph), params };
        state.device.guard.call_or_poison("graph_optimize", || state.stream::<D>().optimize(&mut editor));
    }
}

/// Implements `ggml_backend_set_abort_callback`.
///
/// # Safety
/// `stream` is NULL or a live stream, of any backend. `function` may be called with `data` until it is replaced.
pub unsafe extern "C" fn set_abort_callback<D: Device>(
    stream: RawStream,
    function: sys::ggml_abort_callback,
    data: *mut c_void,
) {
    // SAFETY: the application passes a live stream, and `of` checks whether it is ours.
    if let Some(state) = unsafe { StreamState::of::<D>(stream) } {
        *lock(&state.abort) = AbortCallback { function, data };
    }
}
