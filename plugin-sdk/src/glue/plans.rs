//! The C slots for graph plans, which forward to [`Plans`]. As with ggml's own backends, a graph must outlive its plan.

use super::stream::{RawStream, StreamState};
use crate::{Device, Error, Plans};
use ggml_plugin_abi::sys::{ggml_cgraph, ggml_status};
use std::ffi::c_void;
use std::ptr::null_mut;

struct PlanState<S: Plans> {
    plan: S::Plan,
    graph: *const ggml_cgraph,
}

fn missing_plan() -> Error {
    Error::failed("the plan is NULL, since making it failed")
}

/// # Safety
/// `stream` is a live stream that this SDK created for a device of type `D`. `graph` is live, and outlives the plan.
pub unsafe extern "C" fn create<D: Device<Stream: Plans>>(stream: RawStream, graph: *const ggml_cgraph) -> *mut c_void {
    // SAFETY: ggml calls this slot only on a live stream whose vtable holds it, and only `stream::publish` builds such
    // streams.
    let state = unsafe { StreamState::own(stream) };
    // SAFETY: ggml keeps the graph and its tensors live during the call.
    let plan =
        state.device.guard.call("graph_plan_create", || state.stream::<D>().plan(&unsafe { state.graph(graph) }));
    plan.map_or(null_mut(), |plan| Box::into_raw(Box::new(PlanState::<D::Stream> { plan, graph })).cast())
}

/// # Safety
/// `stream` is a live stream that this SDK created for a device of type `D`. `plan` is NULL or came from [`create`],
/// and is not used again.
pub unsafe extern "C" fn free<D: Device<Stream: Plans>>(stream: RawStream, plan: *mut c_void) {
    // SAFETY: the stream is ours because its vtable holds this slot. The application frees a plan once, on the backend
    // whose `create` boxed it.
    unsafe {
        let plan = (!plan.is_null()).then(|| Box::from_raw(plan.cast::<PlanState<D::Stream>>()));
        StreamState::own(stream).device.guard.call_or_poison("graph_plan_free", || {
            drop(plan);
            Ok(())
        });
    }
}

/// # Safety
/// `stream` is a live stream that this SDK created for a device of type `D`. `plan` is NULL or a live plan from
/// [`create`]. `graph` is live, and outlives the plan.
pub unsafe extern "C" fn update<D: Device<Stream: Plans>>(
    stream: RawStream,
    plan: *mut c_void,
    graph: *const ggml_cgraph,
) {
    // SAFETY: the stream is ours because its vtable holds this slot. The application passes a live graph, and a plan
    // from this backend's `create` that no other thread is using.
    unsafe {
        let (state, plan) = (StreamState::own(stream), plan.cast::<PlanState<D::Stream>>().as_mut());
        state.device.guard.call_or_poison("graph_plan_update", || {
            let plan = plan.ok_or_else(missing_plan)?;
            plan.graph = graph;
            state.stream::<D>().update_plan(&mut plan.plan, &state.graph(graph))
        });
    }
}

/// # Safety
/// `stream` is a live stream that this SDK created for a device of type `D`. `plan` is NULL or a live plan from
/// [`create`]. The plan's graph is live, and nothing else uses its memory.
pub unsafe extern "C" fn compute<D: Device<Stream: Plans>>(stream: RawStream, plan: *mut c_void) -> ggml_status {
    // SAFETY: the stream is ours because its vtable holds this slot. The application passes a plan from this backend's
    // `create`, and keeps the plan's graph live and otherwise unused.
    unsafe {
        let (state, plan) = (StreamState::own(stream), plan.cast::<PlanState<D::Stream>>().as_mut());
        state.device.guard.compute("graph_plan_compute", || {
            let plan = plan.ok_or_else(missing_plan)?;
            state.stream::<D>().run_plan(&mut plan.plan, &mut state.graph(plan.graph))
        })
    }
}
