//! The C slots of a buffer, which forward to a [`Buffer`].

use super::guard::Guard;
use super::layouts;
use crate::{Buffer, BufferTypeRef, CopyTensor, Core, Error, InitTensor, Region, Result, Tensor};
use ggml_plugin_abi::sys::{self, ggml_tensor};
use std::any::Any;
use std::ffi::c_void;

type RawBuffer = *mut sys::ggml_backend_buffer;

/// The byte that fills the target of a failed read. It reads as NaN in every float type and -1 in every integer type,
/// so it cannot pass for real data.
pub const FAILED_READ: u8 = 0xFF;

/// What the `context` field of one of our buffers points to.
pub struct BufferState {
    guard: &'static Guard,
    /// The device that owns the memory, or NULL for system memory.
    pub(super) device: *mut sys::ggml_backend_device,
    base: *mut c_void,
    size: usize,
    value: Box<dyn Any + Send + Sync>,
}

pub fn required_slots<B: Buffer>() -> sys::ggml_backend_buffer_i_d {
    sys::ggml_backend_buffer_i_d {
        free_buffer: Some(FREE_BUFFER),
        get_base: Some(get_base),
        // Optional only from ggml 1.0 on: older cores abort without it.
        memset_tensor: Some(memset_tensor::<B>),
        set_tensor: Some(set_tensor::<B>),
        get_tensor: Some(get_tensor::<B>),
        clear: Some(clear::<B>),
        ..Default::default()
    }
}

impl BufferState {
    pub(super) fn new<B: Buffer>(
        guard: &'static Guard,
        device: *mut sys::ggml_backend_device,
        base: *mut c_void,
        size: usize,
        buffer: B,
    ) -> Self {
        Self { guard, device, base, size, value: Box::new(buffer) }
    }

    /// Moves the state into a new ggml buffer with the slots `iface`.
    pub(super) fn publish(self, core: &Core, buft: BufferTypeRef, iface: sys::ggml_backend_buffer_i_d) -> RawBuffer {
        let size = self.size;
        // SAFETY: a `BufferTypeRef` is never freed. Our buffer slots expect a boxed `BufferState` as the context, and
        // `free_buffer` frees it.
        unsafe { layouts::new_buffer(core, buft.as_raw(), iface, Box::into_raw(Box::new(self)).cast(), size) }
    }

    /// Returns a buffer's state, or `None` for another plugin's buffer and for the core's placeholder for an empty
    /// buffer.
    ///
    /// # Safety
    /// `buffer` belongs to `core`, and is live for `'a`.
    pub unsafe fn of<'a>(core: &Core, buffer: RawBuffer) -> Option<&'a Self> {
        // SAFETY: the caller passes a live buffer. Only `publish` creates buffers with our `FREE_BUFFER` slot, so the
        // context of such a buffer is a `BufferState`.
        unsafe {
            let (free, context) = layouts::buffer_parts(core, buffer);
            std::ptr::fn_addr_eq(free?, FREE_BUFFER).then(|| &*context.cast())
        }
    }

    /// # Safety
    /// [`publish`](Self::publish) created the buffer, and it is live for `'a`.
    unsafe fn own<'a>(buffer: RawBuffer) -> &'a Self {
        // SAFETY: the caller guarantees that `publish` created this live buffer, so its context is a `BufferState`.
        unsafe { &*layouts::buffer_parts(layouts::core(), buffer).1.cast() }
    }

    pub fn downcast<B: Buffer>(&self) -> Option<&B> {
        self.value.downcast_ref()
    }

    fn value<B: Buffer>(&self) -> &B {
        self.downcast().expect("the slot was made for this buffer")
    }

    /// The tensor's offset in this buffer, or `None` unless the whole tensor lies inside the buffer.
    pub fn offset_of(&self, tensor: &Tensor<'_>) -> Option<usize> {
        let start = tensor.address().checked_sub(self.base.addr())?;
        (start.checked_add(tensor.byte_len())? <= self.size).then_some(start)
    }

    /// Describes `len` bytes at `offset` in a tensor, after checking that they lie inside the tensor and this buffer.
    ///
    /// # Safety
    /// `tensor` is NULL, or live and unchanged for `'a`.
    pub(super) unsafe fn region<'a>(
        &self,
        tensor: *const ggml_tensor,
        offset: usize,
        len: usize,
    ) -> Result<Region<'a>> {
        // SAFETY: the caller guarantees that the tensor is NULL or live for `'a`.
        let tensor =
            unsafe { Tensor::from_raw(layouts::core(), tensor) }.ok_or_else(|| Error::failed("the tensor is NULL"))?;
        let inside = offset.checked_add(len).is_some_and(|end| end <= tensor.byte_len());
        match self.offset_of(&tensor).filter(|_| inside) {
            Some(tensor_start) => Ok(Region { tensor, tensor_start, offset, len }),
            None => Err(Error::Failed(format!(
                "the application asked for {len} bytes at {offset} of {tensor:?}, which is outside the buffer"
            ))),
        }
    }

    /// Runs `transfer` on a region under the guard, and returns whether it succeeded. An empty region succeeds without
    /// a call.
    ///
    /// # Safety
    /// [`publish`](Self::publish) created the buffer, and both the buffer and the tensor are live.
    unsafe fn transfer<B: Buffer>(
        callback: &str,
        buffer: RawBuffer,
        (tensor, offset, len): (*const ggml_tensor, usize, usize),
        transfer: impl FnOnce(&B, Region<'_>) -> Result<()>,
    ) -> bool {
        // SAFETY: the caller guarantees a live buffer from `publish` and a live tensor, and neither is used after this
        // call.
        unsafe {
            let state = Self::own(buffer);
            len == 0
                || state
                    .guard
                    .call_or_poison(callback, || transfer(state.value(), state.region(tensor, offset, len)?))
                    .is_some()
        }
    }
}

/// The slot by which we recognise our own buffers. The compiler may duplicate a function, so the static pins one
/// address.
static FREE_BUFFER: unsafe extern "C" fn(RawBuffer) = free_buffer;

/// # Safety
/// `buffer` is a live buffer that [`BufferState::publish`] created, and it is not used again.
unsafe extern "C" fn free_buffer(buffer: RawBuffer) {
    // SAFETY: only `publish` builds buffers with this slot, and it boxed the state. ggml calls the slot once, as the
    // last use of the buffer.
    let state = unsafe { Box::from_raw(layouts::buffer_parts(layouts::core(), buffer).1.cast::<BufferState>()) };
    let guard = state.guard;
    guard.call_or_poison("free_buffer", || {
        drop(state);
        Ok(())
    });
}

/// # Safety
/// `buffer` is a live buffer that [`BufferState::publish`] created.
unsafe extern "C" fn get_base(buffer: RawBuffer) -> *mut c_void {
    // SAFETY: ggml calls this slot only on a live buffer whose vtable holds it, and only `publish` builds such buffers.
    unsafe { BufferState::own(buffer) }.base
}

/// # Safety
/// `buffer` is a live buffer that [`BufferState::publish`] created for a `B`. `tensor` is live, and `data` is readable
/// for `len` bytes.
unsafe extern "C" fn set_tensor<B: Buffer>(
    buffer: RawBuffer,
    tensor: *mut ggml_tensor,
    data: *const c_void,
    offset: usize,
    len: usize,
) {
    // SAFETY: ggml calls this slot only on a live buffer whose vtable holds it, and only `publish` builds such buffers.
    // ggml passes a live tensor, and `len` readable bytes at `data`.
    unsafe {
        BufferState::transfer("set_tensor", buffer, (tensor, offset, len), |buffer: &B, region| {
            buffer.write(region, std::slice::from_raw_parts(data.cast(), len))
        });
    }
}

/// # Safety
/// `buffer` is a live buffer that [`BufferState::publish`] created for a `B`. `tensor` is live, and `data` is writable
/// for `len` bytes.
unsafe extern "C" fn get_tensor<B: Buffer>(
    buffer: RawBuffer,
    tensor: *const ggml_tensor,
    data: *mut c_void,
    offset: usize,
    len: usize,
) {
    // SAFETY: ggml calls this slot only on a live buffer whose vtable holds it, and only `publish` builds such buffers.
    // ggml passes a live tensor, and `len` writable bytes at `data`.
    unsafe {
        let read =
            |buffer: &B, region: Region<'_>| buffer.read(region, std::slice::from_raw_parts_mut(data.cast(), len));
        if !BufferState::transfer("get_tensor", buffer, (tensor, offset, len), read) {
            data.cast::<u8>().write_bytes(FAILED_READ, len);
        }
    }
}

/// # Safety
/// `buffer` is a live buffer that [`BufferState::publish`] created for a `B`, and `tensor` is live.
unsafe extern "C" fn memset_tensor<B: Buffer>(
    buffer: RawBuffer,
    tensor: *mut ggml_tensor,
    value: u8,
    offset: usize,
    len: usize,
) {
    // SAFETY: ggml calls this slot only on a live buffer whose vtable holds it, and only `publish` builds such buffers.
    // ggml passes a live tensor.
    unsafe {
        BufferState::transfer("memset_tensor", buffer, (tensor, offset, len), |buffer: &B, region| {
            buffer.fill(region, value)
        })
    };
}

/// # Safety
/// `buffer` is a live buffer that [`BufferState::publish`] created for a `B`.
unsafe extern "C" fn clear<B: Buffer>(buffer: RawBuffer, value: u8) {
    // SAFETY: ggml calls this slot only on a live buffer whose vtable holds it, and only `publish` builds such buffers.
    let state = unsafe { BufferState::own(buffer) };
    state.guard.call_or_poison("clear", || state.value::<B>().clear(value));
}

/// # Safety
/// `buffer` is a live buffer that [`BufferState::publish`] created for a `B`, and `tensor` is live.
pub unsafe extern "C" fn init_tensor<B: InitTensor>(buffer: RawBuffer, tensor: *mut ggml_tensor) -> sys::ggml_status {
    // SAFETY: ggml calls this slot only on a live buffer whose vtable holds it, and only `publish` builds such buffers.
    let state = unsafe { BufferState::own(buffer) };
    // ggml's graph allocator ignores the returned status, so a failure must also poison the device.
    let placed = state.guard.call_or_poison("init_tensor", || {
        // SAFETY: ggml keeps the tensor live during the call.
        let region = unsafe { state.region(tensor, 0, 0) }?;
        state.value::<B>().init_tensor(region.tensor, region.tensor_start)
    });
    placed.map_or(sys::GGML_STATUS_FAILED, |()| sys::GGML_STATUS_SUCCESS)
}

/// # Safety
/// `buffer` is a live buffer that [`BufferState::publish`] created for a `B`.
pub unsafe extern "C" fn reset<B: InitTensor>(buffer: RawBuffer) {
    // SAFETY: ggml calls this slot only on a live buffer whose vtable holds it, and only `publish` builds such buffers.
    let state = unsafe { BufferState::own(buffer) };
    state.guard.call_or_poison("reset", || state.value::<B>().reset());
}

/// # Safety
/// `buffer` is a live buffer that [`BufferState::publish`] created for a `B`, and both tensors are live.
pub unsafe extern "C" fn copy_tensor<B: CopyTensor>(
    buffer: RawBuffer,
    source: *const ggml_tensor,
    target: *mut ggml_tensor,
) -> bool {
    // SAFETY: ggml calls this slot only on a live buffer whose vtable holds it, and only `publish` builds such buffers.
    // ggml keeps the source tensor live during the call.
    let (state, source) = unsafe { (BufferState::own(buffer), Tensor::from_raw(layouts::core(), source)) };
    let Some(source) = source.filter(|source| !source.is_empty()) else { return false };
    // SAFETY: ggml keeps the target tensor live during the call.
    let copy = || state.value::<B>().copy_tensor(source, unsafe { state.region(target, 0, source.byte_len()) }?);
    // On `false` the core copies through system memory, so a failure here need not poison the device.
    state.guard.call("cpy_tensor", copy).unwrap_or(false)
}
