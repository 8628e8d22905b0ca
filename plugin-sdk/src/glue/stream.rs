//! Streams.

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

/// A stream's context.
pub struct StreamState {
    pub device: &'static DeviceCommon,
    pub reads: Reads,
    pub threads: Mutex<ThreadState>,
    abort: Mutex<AbortCallback>,
    /// A `Mutex<D::Stream>`. The lock is uncontended unless the application breaks ggml's rules.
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

/// Whether a stream is one of `B`'s, for an exported function such as `ggml_backend_is_cann`.
///
/// # Safety
/// The stream is NULL or live.
pub unsafe fn is_stream_of<B: Backend>(stream: *mut sys::ggml_backend) -> bool {
    // SAFETY: the caller's contract; the GUID comes first in every layout.
    !stream.is_null()
        && unsafe { (*stream.cast::<sys::ggml_backend_a>()).guid.as_ref() } == Some(&registry::guid(B::NAME))
}

impl StreamState {
    /// # Safety
    /// `publish` made the stream, and it is live for `'a`.
    pub unsafe fn own<'a>(stream: RawStream) -> &'a Self {
        // SAFETY: the caller's contract.
        unsafe { &*layouts::stream_parts(layouts::core(), stream).1.cast() }
    }

    /// For functions that may be handed anyone's stream: `None` unless it is one of `D`'s.
    ///
    /// # Safety
    /// The stream is NULL, or live for `'a`.
    pub unsafe fn of<'a, D: Device>(stream: RawStream) -> Option<&'a Self> {
        // SAFETY: the caller's contract, and only our streams have this slot.
        let state = unsafe {
            let (get_name, _) = layouts::stream_parts(layouts::core(), std::ptr::NonNull::new(stream)?.as_ptr());
            std::ptr::fn_addr_eq(get_name?, GET_NAME).then(|| Self::own(stream))?
        };
        state.value.is::<Mutex<D::Stream>>().then_some(state)
    }

    pub fn stream<D: Device>(&self) -> std::sync::MutexGuard<'_, D::Stream> {
        lock(self.value.downcast_ref().expect("the slot was made for this stream"))
    }

    /// # Safety
    /// As for [`Graph::from_raw`].
    pub unsafe fn graph<'g>(&self, raw: *const sys::ggml_cgraph) -> Graph<'g> {
        // SAFETY: the caller's contract.
        let mut graph = unsafe { Graph::from_raw(self.device.core, raw.cast_mut()) };
        graph.abort = *lock(&self.abort);
        graph
    }
}

/// One address for the function, however often it is compiled, so that it can mark our streams.
static GET_NAME: unsafe extern "C" fn(RawStream) -> *const c_char = get_name;

unsafe extern "C" fn get_name(stream: RawStream) -> *const c_char {
    // SAFETY: ggml's contract.
    unsafe { StreamState::own(stream) }.device.name().as_ptr()
}

unsafe extern "C" fn free(stream: RawStream) {
    let core = layouts::core();
    // SAFETY: ggml's contract: this is the last call.
    let state = unsafe {
        let state = Box::from_raw(layouts::stream_parts(core, stream).1.cast::<StreamState>());
        layouts::free_stream(core, stream);
        state
    };
    let device = state.device;
    // The application did not wait for these, and may have freed their memory.
    state.reads.abandon();
    device.guard.call_or_poison("free", || {
        drop(state);
        log_counters(device);
        Ok(())
    });
}

/// The one way to see an SDK plugin's counters inside an unmodified application.
fn log_counters(device: &DeviceCommon) {
    if log::log_enabled!(log::Level::Info) {
        // SAFETY: our device belongs to our registry entry.
        let counters = unsafe { RegistryState::of((*device.raw).reg) }.diagnostics().counters;
        let counters: Vec<_> = counters.iter().map(|(name, count)| format!("{name}={count}")).collect();
        if !counters.is_empty() {
            log::info!("{}: counters: {}", device.name().to_string_lossy(), counters.join(" "));
        }
    }
}

unsafe extern "C" fn graph_compute<D: Device>(stream: RawStream, graph: *mut sys::ggml_cgraph) -> sys::ggml_status {
    // SAFETY: ggml's contract: the graph's memory is this stream's to use during the call.
    unsafe {
        let state = StreamState::own(stream);
        state.device.guard.compute("graph_compute", || state.stream::<D>().compute(&mut state.graph(graph)))
    }
}

pub unsafe extern "C" fn graph_optimize<D: Device<Stream: Optimize>>(
    stream: RawStream,
    graph: *mut sys::ggml_cgraph,
    params: *mut sys::ggml_backend_graph_optimize_params,
) {
    // SAFETY: ggml's contract. Older cores pass no third argument, so there it is not looked at.
    unsafe {
        let state = StreamState::own(stream);
        let params = if state.device.core.layout() >= Layout::C { params.as_ref() } else { None };
        let mut editor = GraphEditor { graph: state.graph(graph), params };
        state.device.guard.call_or_poison("graph_optimize", || state.stream::<D>().optimize(&mut editor));
    }
}

pub unsafe extern "C" fn set_abort_callback<D: Device>(
    stream: RawStream,
    function: sys::ggml_abort_callback,
    data: *mut c_void,
) {
    // SAFETY: the application passes a live stream.
    if let Some(state) = unsafe { StreamState::of::<D>(stream) } {
        *lock(&state.abort) = AbortCallback { function, data };
    }
}
