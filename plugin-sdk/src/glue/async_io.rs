//! The stream slots for asynchronous transfers and copies, and for waiting until they finish.

use super::buffer::BufferState;
use super::guard::Guard;
use super::pending_read::Reads;
use super::stream::{RawStream, StreamState};
use crate::{AsyncCopy, AsyncTransfers, Device, Error, Result, Synchronize, Tensor};
use ggml_plugin_abi::sys::ggml_tensor;
use std::ffi::c_void;
use std::ptr::NonNull;

/// Runs `wait`, and then ends the pending `reads` that the wait covers, marking any that are incomplete as failed.
pub fn wait_and_settle(guard: &Guard, callback: &str, reads: &Reads, wait: impl FnOnce() -> Result<()>) {
    let waited = guard.call_or_poison(callback, wait).is_some();
    guard.call_or_poison(callback, || reads.settle(waited));
}

/// # Safety
/// `stream` is a live stream that this SDK created for a device of type `D`.
pub unsafe extern "C" fn synchronize<D: Device<Stream: Synchronize>>(stream: RawStream) {
    // SAFETY: ggml calls this slot only on a live stream whose vtable holds it, and only `stream::publish` builds such
    // streams.
    let state = unsafe { StreamState::own(stream) };
    wait_and_settle(state.device.guard, "synchronize", &state.reads, || state.stream::<D>().synchronize());
}

/// Returns the tensor's buffer if that is memory of the stream's own device.
///
/// # Safety
/// `tensor` is NULL, or it and its buffer are live for `'a`.
unsafe fn own_buffer<'a>(state: &StreamState, tensor: *const ggml_tensor) -> Option<&'a BufferState> {
    let core = state.device.core;
    // SAFETY: the caller guarantees that the tensor and its buffer are live for `'a`, and NULL is handled by
    // `from_raw`.
    let buffer = unsafe { BufferState::of(core, Tensor::from_raw(core, tensor)?.raw_buffer()?.as_ptr()) }?;
    (buffer.device == state.device.raw).then_some(buffer)
}

/// Queues a write. For a tensor outside the device's memory, waits for the stream and then writes synchronously.
///
/// # Safety
/// `stream` is a live stream that this SDK created for a device of type `D`. `tensor` is live, and `data` is readable
/// for `len` bytes.
pub unsafe extern "C" fn set_tensor<D: Device<Stream: AsyncTransfers>>(
    stream: RawStream,
    tensor: *mut ggml_tensor,
    data: *const c_void,
    offset: usize,
    len: usize,
) {
    // SAFETY: ggml calls this slot only on a live stream whose vtable holds it, and only `stream::publish` builds such
    // streams. ggml passes a live tensor, and `len` readable bytes at `data`.
    unsafe {
        let state = StreamState::own(stream);
        let Some(buffer) = own_buffer(state, tensor).filter(|_| len > 0) else {
            synchronize::<D>(stream);
            return (state.device.core.api().ggml_backend_tensor_set)(tensor, data, offset, len);
        };
        state.device.guard.call_or_poison("set_tensor_async", || {
            let data = std::slice::from_raw_parts(data.cast(), len);
            state.stream::<D>().write_async(buffer.region(tensor, offset, len)?, data)
        });
    }
}

/// Queues a read. For a tensor outside the device's memory, waits for the stream and then reads synchronously.
///
/// # Safety
/// `stream` is a live stream that this SDK created for a device of type `D`. `tensor` is live, and `data` stays
/// writable for `len` bytes until the application has waited for the read or freed the stream.
pub unsafe extern "C" fn get_tensor<D: Device<Stream: AsyncTransfers>>(
    stream: RawStream,
    tensor: *const ggml_tensor,
    data: *mut c_void,
    offset: usize,
    len: usize,
) {
    // SAFETY: ggml calls this slot only on a live stream whose vtable holds it, and only `stream::publish` builds such
    // streams. ggml passes a live tensor, and requires the application to keep `data` valid until it has waited, which
    // is when the loan ends.
    unsafe {
        let state = StreamState::own(stream);
        let Some(buffer) = own_buffer(state, tensor).filter(|_| len > 0) else {
            synchronize::<D>(stream);
            return (state.device.core.api().ggml_backend_tensor_get)(tensor, data, offset, len);
        };
        state.device.guard.call_or_poison("get_tensor_async", || {
            let data = NonNull::new(data.cast()).ok_or_else(|| Error::failed("the target is NULL"))?;
            let target = state.reads.lend(NonNull::slice_from_raw_parts(data, len));
            state.stream::<D>().read_async(buffer.region(tensor, offset, len)?, target)
        });
    }
}

/// Queues a copy between two tensors. The core calls this slot of the *target* stream, so the source stream may belong
/// to any backend.
///
/// # Safety
/// `target_stream` is a live stream that this SDK created for a device of type `D`. The other arguments are NULL or
/// live.
pub unsafe extern "C" fn copy_tensor<D: Device<Stream: AsyncCopy>>(
    source_stream: RawStream,
    target_stream: RawStream,
    source: *const ggml_tensor,
    target: *mut ggml_tensor,
) -> bool {
    // SAFETY: ggml passes two live streams. The target is ours because its vtable holds this slot, and `of` checks
    // whose the source is.
    let (from, to) = unsafe { (StreamState::of::<D>(source_stream), StreamState::own(target_stream)) };
    // SAFETY: ggml keeps both tensors live and unchanged during the call.
    let tensors = unsafe { Tensor::from_raw(to.device.core, source).zip(Tensor::from_raw(to.device.core, target)) };
    let (Some(from), Some((source, target))) = (from, tensors) else { return false };
    let copy = || {
        if source.is_empty() || source.geometry() != target.geometry() {
            return Ok(false);
        }
        if std::ptr::eq(from, to) {
            return to.stream::<D>().copy_async(None, source, target);
        }
        // Lock the streams in address order, so that two copies in opposite directions cannot deadlock.
        let (mut source_stream, mut target_stream);
        if std::ptr::from_ref(from) < std::ptr::from_ref(to) {
            (source_stream, target_stream) = (from.stream::<D>(), to.stream::<D>());
        } else {
            (target_stream, source_stream) = (to.stream::<D>(), from.stream::<D>());
        }
        target_stream.copy_async(Some(&mut source_stream), source, target)
    };
    // A failure poisons the device, because the copy may have waited for earlier queued work and be reporting that
    // work's error.
    to.device.guard.call_or_poison("cpy_tensor_async", copy).unwrap_or(false)
}
