//! The C slots for events, which forward to [`Events`].

use super::async_io::wait_and_settle;
use super::device::DeviceCommon;
use super::pending_read::Reads;
use super::stream::{RawStream, StreamState};
use crate::{Error, Events};
use ggml_plugin_abi::sys::{ggml_backend_device, ggml_backend_event};
use std::ptr::null_mut;

/// What the `context` field of one of our events points to.
struct EventState<D: Events> {
    event: D::Event,
    /// The reads that were queued before the event was recorded, which a wait for the event must end.
    reads: Reads,
}

/// Returns an event's state, or `None` for NULL and for another device's event.
///
/// # Safety
/// `event` is NULL or live for `'a`, and `device` was registered for a `D`.
unsafe fn state_of<'a, D: Events>(device: &DeviceCommon, event: *mut ggml_backend_event) -> Option<&'a EventState<D>> {
    // SAFETY: the caller passes NULL or a live event. Only `new::<D>` creates this device's events, so their context is
    // an `EventState<D>`.
    unsafe { event.as_ref().filter(|event| event.device == device.raw).map(|event| &*event.context.cast()) }
}

/// # Safety
/// `device` is a device that this SDK registered for a `D`.
pub unsafe extern "C" fn new<D: Events>(device: *mut ggml_backend_device) -> *mut ggml_backend_event {
    // SAFETY: ggml calls this slot only on a device whose vtable holds it, and only `device::register` builds such
    // devices.
    let common = unsafe { DeviceCommon::of(device) };
    common.guard.call("event_new", || common.device::<D>().new_event()).map_or(null_mut(), |event| {
        let context = Box::into_raw(Box::new(EventState::<D> { event, reads: Reads::default() })).cast();
        Box::into_raw(Box::new(ggml_backend_event { device, context }))
    })
}

/// # Safety
/// `device` is a device that this SDK registered for a `D`. [`new`] created `event` on that device, and the event is
/// not used again.
pub unsafe extern "C" fn free<D: Events>(device: *mut ggml_backend_device, event: *mut ggml_backend_event) {
    // SAFETY: ggml frees an event once, through the device that created it. So the device is ours, and `new` boxed both
    // the event and its context.
    let (common, state) =
        unsafe { (DeviceCommon::of(device), Box::from_raw(Box::from_raw(event).context.cast::<EventState<D>>())) };
    common.guard.call_or_poison("event_free", || {
        drop(state);
        Ok(())
    });
}

/// # Safety
/// `device` is a device that this SDK registered for a `D`, and `event` is NULL or live.
pub unsafe extern "C" fn synchronize<D: Events>(device: *mut ggml_backend_device, event: *mut ggml_backend_event) {
    // SAFETY: ggml calls this slot only on a device whose vtable holds it, and only `device::register` builds such
    // devices.
    let common = unsafe { DeviceCommon::of(device) };
    // SAFETY: ggml keeps the event live during the call, and this slot was instantiated for the device's type `D`.
    if let Some(state) = unsafe { state_of::<D>(common, event) } {
        wait_and_settle(common.guard, "event_synchronize", &state.reads, || common.device::<D>().wait(&state.event));
    }
}

/// # Safety
/// `stream` is a live stream that this SDK created for a device of type `D`. `event` is a live event, of any device.
pub unsafe extern "C" fn record<D: Events>(stream: RawStream, event: *mut ggml_backend_event) {
    // SAFETY: ggml calls this slot only on a live stream whose vtable holds it, and only `stream::publish` builds such
    // streams.
    let stream = unsafe { StreamState::own(stream) };
    // SAFETY: ggml keeps the event live during the call, and this slot was instantiated for the type `D` of the
    // stream's device.
    let state = unsafe { state_of::<D>(stream.device, event) };
    stream.device.guard.call_or_poison("event_record", || {
        let state = state.ok_or_else(|| Error::failed("the application passed another device's event"))?;
        // Recording moves the event, so it no longer covers the reads of its previous position.
        state.reads.forget();
        state.reads.inherit(&stream.reads);
        stream.device.device::<D>().record(&mut stream.stream::<D>(), &state.event)
    });
}

/// # Safety
/// `stream` is a live stream that this SDK created for a device of type `D`. `event` is a live event, of any device.
pub unsafe extern "C" fn wait<D: Events>(stream: RawStream, event: *mut ggml_backend_event) {
    // SAFETY: ggml calls this slot only on a live stream whose vtable holds it, and only `stream::publish` builds such
    // streams.
    let stream = unsafe { StreamState::own(stream) };
    // SAFETY: ggml keeps the event live during the call, and this slot was instantiated for the type `D` of the
    // stream's device.
    let Some(state) = (unsafe { state_of::<D>(stream.device, event) }) else {
        // SAFETY: ggml passes a live event. It belongs to another device, so the core must have that device wait for
        // it.
        return unsafe { (stream.device.core.api().ggml_backend_event_synchronize)(event) };
    };
    stream.reads.inherit(&state.reads);
    let wait = || stream.device.device::<D>().wait_in_stream(&mut stream.stream::<D>(), &state.event);
    stream.device.guard.call_or_poison("event_wait", wait);
}
