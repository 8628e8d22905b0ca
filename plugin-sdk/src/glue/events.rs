//! Events.

use super::async_io::wait_and_settle;
use super::device::DeviceCommon;
use super::pending_read::Reads;
use super::stream::{RawStream, StreamState};
use crate::{Error, Events};
use ggml_plugin_abi::sys::{ggml_backend_device, ggml_backend_event};
use std::ptr::null_mut;

/// An event's context.
struct EventState<D: Events> {
    event: D::Event,
    /// The reads that were queued before it.
    reads: Reads,
}

/// # Safety
/// The event is NULL, or live for `'a`. `device` has type `D`.
unsafe fn state_of<'a, D: Events>(device: &DeviceCommon, event: *mut ggml_backend_event) -> Option<&'a EventState<D>> {
    // SAFETY: the caller's contract; only `new` makes this device's events.
    unsafe { event.as_ref().filter(|event| event.device == device.raw).map(|event| &*event.context.cast()) }
}

pub unsafe extern "C" fn new<D: Events>(device: *mut ggml_backend_device) -> *mut ggml_backend_event {
    // SAFETY: ggml's contract.
    let common = unsafe { DeviceCommon::of(device) };
    common.guard.call("event_new", || common.device::<D>().new_event()).map_or(null_mut(), |event| {
        let context = Box::into_raw(Box::new(EventState::<D> { event, reads: Reads::default() })).cast();
        Box::into_raw(Box::new(ggml_backend_event { device, context }))
    })
}

pub unsafe extern "C" fn free<D: Events>(device: *mut ggml_backend_device, event: *mut ggml_backend_event) {
    // SAFETY: ggml's contract: `new` made the event, and this is the last call.
    let (common, state) =
        unsafe { (DeviceCommon::of(device), Box::from_raw(Box::from_raw(event).context.cast::<EventState<D>>())) };
    common.guard.call_or_poison("event_free", || {
        drop(state);
        Ok(())
    });
}

pub unsafe extern "C" fn synchronize<D: Events>(device: *mut ggml_backend_device, event: *mut ggml_backend_event) {
    // SAFETY: ggml's contract.
    let common = unsafe { DeviceCommon::of(device) };
    // SAFETY: ggml's contract.
    if let Some(state) = unsafe { state_of::<D>(common, event) } {
        wait_and_settle(common.guard, "event_synchronize", &state.reads, || common.device::<D>().wait(&state.event));
    }
}

pub unsafe extern "C" fn record<D: Events>(stream: RawStream, event: *mut ggml_backend_event) {
    // SAFETY: ggml's contract.
    let stream = unsafe { StreamState::own(stream) };
    // SAFETY: ggml's contract.
    let state = unsafe { state_of::<D>(stream.device, event) };
    stream.device.guard.call_or_poison("event_record", || {
        let state = state.ok_or_else(|| Error::failed("the application passed another device's event"))?;
        // The event moves, so it no longer stands for what it followed before.
        state.reads.forget();
        state.reads.inherit(&stream.reads);
        stream.device.device::<D>().record(&mut stream.stream::<D>(), &state.event)
    });
}

pub unsafe extern "C" fn wait<D: Events>(stream: RawStream, event: *mut ggml_backend_event) {
    // SAFETY: ggml's contract.
    let stream = unsafe { StreamState::own(stream) };
    // SAFETY: ggml's contract.
    let Some(state) = (unsafe { state_of::<D>(stream.device, event) }) else {
        // SAFETY: another device's live event, which only that device can wait for.
        return unsafe { (stream.device.core.api().ggml_backend_event_synchronize)(event) };
    };
    stream.reads.inherit(&state.reads);
    let wait = || stream.device.device::<D>().wait_in_stream(&mut stream.stream::<D>(), &state.event);
    stream.device.guard.call_or_poison("event_wait", wait);
}
