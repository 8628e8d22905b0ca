//! Graph plans. As with ggml's own backends, the graph has to outlive its plan.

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

pub unsafe extern "C" fn create<D: Device<Stream: Plans>>(stream: RawStream, graph: *const ggml_cgraph) -> *mut c_void {
    // SAFETY: ggml's contract.
    let state = unsafe { StreamState::own(stream) };
    // SAFETY: ggml's contract.
    let plan =
        state.device.guard.call("graph_plan_create", || state.stream::<D>().plan(&unsafe { state.graph(graph) }));
    plan.map_or(null_mut(), |plan| Box::into_raw(Box::new(PlanState::<D::Stream> { plan, graph })).cast())
}

pub unsafe extern "C" fn free<D: Device<Stream: Plans>>(stream: RawStream, plan: *mut c_void) {
    // SAFETY: ggml's contract: `create` made the plan, and this is the last call.
    unsafe {
        let plan = (!plan.is_null()).then(|| Box::from_raw(plan.cast::<PlanState<D::Stream>>()));
        StreamState::own(stream).device.guard.call_or_poison("graph_plan_free", || {
            drop(plan);
            Ok(())
        });
    }
}

pub unsafe extern "C" fn update<D: Device<Stream: Plans>>(
    stream: RawStream,
    plan: *mut c_void,
    graph: *const ggml_cgraph,
) {
    // SAFETY: ggml's contract: `create` made the plan.
    unsafe {
        let (state, plan) = (StreamState::own(stream), plan.cast::<PlanState<D::Stream>>().as_mut());
        state.device.guard.call_or_poison("graph_plan_update", || {
            let plan = plan.ok_or_else(missing_plan)?;
            plan.graph = graph;
            state.stream::<D>().update_plan(&mut plan.plan, &state.graph(graph))
        });
    }
}

pub unsafe extern "C" fn compute<D: Device<Stream: Plans>>(stream: RawStream, plan: *mut c_void) -> ggml_status {
    // SAFETY: ggml's contract: `create` made the plan, and its graph is still live.
    unsafe {
        let (state, plan) = (StreamState::own(stream), plan.cast::<PlanState<D::Stream>>().as_mut());
        state.device.guard.compute("graph_plan_compute", || {
            let plan = plan.ok_or_else(missing_plan)?;
            state.stream::<D>().run_plan(&mut plan.plan, &mut state.graph(plan.graph))
        })
    }
}
