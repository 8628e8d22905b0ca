//! Buffers.

use super::guard::Guard;
use super::layouts;
use crate::{Buffer, BufferTypeRef, CopyTensor, Core, Error, InitTensor, Region, Result, Tensor};
use ggml_plugin_abi::sys::{self, ggml_tensor};
use std::any::Any;
use std::ffi::c_void;

type RawBuffer = *mut sys::ggml_backend_buffer;

/// What a failed read gives: NaN in every float type and -1 in every integer, never plausible old data.
pub const FAILED_READ: u8 = 0xFF;

/// A buffer's context.
pub struct BufferState {
    guard: &'static Guard,
    /// The device whose memory it is, or NULL for system memory.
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

    pub(super) fn publish(self, core: &Core, buft: BufferTypeRef, iface: sys::ggml_backend_buffer_i_d) -> RawBuffer {
        let size = self.size;
        // SAFETY: our slots expect this context, and `free_buffer` takes it back.
        unsafe { layouts::new_buffer(core, buft.as_raw(), iface, Box::into_raw(Box::new(self)).cast(), size) }
    }

    /// `None` for another plugin's buffer, and for the core's stand-in for an empty one.
    ///
    /// # Safety
    /// The buffer is live for `'a`.
    pub unsafe fn of<'a>(core: &Core, buffer: RawBuffer) -> Option<&'a Self> {
        // SAFETY: the caller's contract, and only our buffers have this slot.
        unsafe {
            let (free, context) = layouts::buffer_parts(core, buffer);
            std::ptr::fn_addr_eq(free?, FREE_BUFFER).then(|| &*context.cast())
        }
    }

    /// # Safety
    /// `publish` made the buffer, and it is live for `'a`.
    unsafe fn own<'a>(buffer: RawBuffer) -> &'a Self {
        // SAFETY: the caller's contract.
        unsafe { &*layouts::buffer_parts(layouts::core(), buffer).1.cast() }
    }

    pub fn downcast<B: Buffer>(&self) -> Option<&B> {
        self.value.downcast_ref()
    }

    fn value<B: Buffer>(&self) -> &B {
        self.downcast().expect("the slot was made for this buffer")
    }

    /// Where a tensor starts, if all of it lies inside.
    pub fn offset_of(&self, tensor: &Tensor<'_>) -> Option<usize> {
        let start = tensor.address().checked_sub(self.base.addr())?;
        (start.checked_add(tensor.byte_len())? <= self.size).then_some(start)
    }

    /// # Safety
    /// The tensor is NULL, or live for `'a`.
    pub(super) unsafe fn region<'a>(
        &self,
        tensor: *const ggml_tensor,
        offset: usize,
        len: usize,
    ) -> Result<Region<'a>> {
        // SAFETY: the caller's contract.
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

    /// Runs a transfer of some bytes, if there are any, and says whether it worked.
    ///
    /// # Safety
    /// `publish` made the buffer, and the tensor is live.
    unsafe fn transfer<B: Buffer>(
        callback: &str,
        buffer: RawBuffer,
        (tensor, offset, len): (*const ggml_tensor, usize, usize),
        transfer: impl FnOnce(&B, Region<'_>) -> Result<()>,
    ) -> bool {
        // SAFETY: the caller's contract.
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

/// One address for the function, however often it is compiled, so that it can mark our buffers.
static FREE_BUFFER: unsafe extern "C" fn(RawBuffer) = free_buffer;

unsafe extern "C" fn free_buffer(buffer: RawBuffer) {
    // SAFETY: ggml's contract: this is the last call.
    let state = unsafe { Box::from_raw(layouts::buffer_parts(layouts::core(), buffer).1.cast::<BufferState>()) };
    let guard = state.guard;
    guard.call_or_poison("free_buffer", || {
        drop(state);
        Ok(())
    });
}

unsafe extern "C" fn get_base(buffer: RawBuffer) -> *mut c_void {
    // SAFETY: ggml's contract.
    unsafe { BufferState::own(buffer) }.base
}

unsafe extern "C" fn set_tensor<B: Buffer>(
    buffer: RawBuffer,
    tensor: *mut ggml_tensor,
    data: *const c_void,
    offset: usize,
    len: usize,
) {
    // SAFETY: ggml's contract.
    unsafe {
        BufferState::transfer("set_tensor", buffer, (tensor, offset, len), |buffer: &B, region| {
            buffer.write(region, std::slice::from_raw_parts(data.cast(), len))
        });
    }
}

unsafe extern "C" fn get_tensor<B: Buffer>(
    buffer: RawBuffer,
    tensor: *const ggml_tensor,
    data: *mut c_void,
    offset: usize,
    len: usize,
) {
    // SAFETY: ggml's contract.
    unsafe {
        let read =
            |buffer: &B, region: Region<'_>| buffer.read(region, std::slice::from_raw_parts_mut(data.cast(), len));
        if !BufferState::transfer("get_tensor", buffer, (tensor, offset, len), read) {
            data.cast::<u8>().write_bytes(FAILED_READ, len);
        }
    }
}

unsafe extern "C" fn memset_tensor<B: Buffer>(
    buffer: RawBuffer,
    tensor: *mut ggml_tensor,
    value: u8,
    offset: usize,
    len: usize,
) {
    // SAFETY: ggml's contract.
    unsafe {
        BufferState::transfer("memset_tensor", buffer, (tensor, offset, len), |buffer: &B, region| {
            buffer.fill(region, value)
        })
    };
}

unsafe extern "C" fn clear<B: Buffer>(buffer: RawBuffer, value: u8) {
    // SAFETY: ggml's contract.
    let state = unsafe { BufferState::own(buffer) };
    state.guard.call_or_poison("clear", || state.value::<B>().clear(value));
}

pub unsafe extern "C" fn init_tensor<B: InitTensor>(buffer: RawBuffer, tensor: *mut ggml_tensor) -> sys::ggml_status {
    // SAFETY: ggml's contract.
    let state = unsafe { BufferState::own(buffer) };
    // The graph allocator drops this status, so a failure has to poison as well.
    let placed = state.guard.call_or_poison("init_tensor", || {
        // SAFETY: ggml's contract.
        let region = unsafe { state.region(tensor, 0, 0) }?;
        state.value::<B>().init_tensor(region.tensor, region.tensor_start)
    });
    placed.map_or(sys::GGML_STATUS_FAILED, |()| sys::GGML_STATUS_SUCCESS)
}

pub unsafe extern "C" fn reset<B: InitTensor>(buffer: RawBuffer) {
    // SAFETY: ggml's contract.
    let state = unsafe { BufferState::own(buffer) };
    state.guard.call_or_poison("reset", || state.value::<B>().reset());
}

pub unsafe extern "C" fn copy_tensor<B: CopyTensor>(
    buffer: RawBuffer,
    source: *const ggml_tensor,
    target: *mut ggml_tensor,
) -> bool {
    // SAFETY: ggml's contract.
    let (state, source) = unsafe { (BufferState::own(buffer), Tensor::from_raw(layouts::core(), source)) };
    let Some(source) = source.filter(|source| !source.is_empty()) else { return false };
    // SAFETY: ggml's contract.
    let copy = || state.value::<B>().copy_tensor(source, unsafe { state.region(target, 0, source.byte_len()) }?);
    // After a failure the core copies the slow way, so nothing is lost.
    state.guard.call("cpy_tensor", copy).unwrap_or(false)
}
