//! Buffers: blocks of a device's memory.

use super::{BufferType, Owned, busy, call};
use crate::Result;
use ggml_plugin_abi::BufferUsage;
use ggml_plugin_abi::sys::ggml_backend_buffer;
use std::fmt;
use std::rc::Rc;

/// A block of device memory (`ggml_backend_buffer`). It is freed once no handle or tensor refers to it.
#[derive(Clone)]
pub struct Buffer(Rc<Inner>);

struct Inner {
    raw: Owned<ggml_backend_buffer>,
    buffer_type: BufferType,
}

impl Buffer {
    pub(super) fn allocate(buffer_type: &BufferType, size: usize) -> Result<Self> {
        let refused = || buffer_type.out_of_memory(format!("{size} bytes"));
        // Backends add padding to the size without checking for overflow, so reject sizes that could wrap around.
        if isize::try_from(size).is_err() {
            return Err(refused());
        }
        let api = buffer_type.core().api();
        // SAFETY: buffer types are never freed. Nothing else owns the new buffer, and `ggml_backend_buffer_free` is its
        // destructor.
        let raw = unsafe {
            let raw = call("allocating a buffer", || (api.ggml_backend_buft_alloc_buffer)(buffer_type.as_raw(), size))?;
            Owned::new(raw, api.ggml_backend_buffer_free)
        };
        Ok(Self(Rc::new(Inner { raw: raw.ok_or_else(refused)?, buffer_type: buffer_type.clone() })))
    }

    /// The raw buffer, for calling ggml's C functions.
    pub fn as_raw(&self) -> *mut ggml_backend_buffer {
        self.0.raw.get()
    }

    /// Transfers ownership to the caller, who must call `ggml_backend_buffer_free`, but only once no handle or tensor
    /// uses the buffer.
    pub fn into_raw(self) -> *mut ggml_backend_buffer {
        self.0.raw.release()
    }

    /// The buffer type that allocated this buffer.
    pub fn buffer_type(&self) -> &BufferType {
        &self.0.buffer_type
    }

    /// The buffer's size in bytes.
    pub fn size(&self) -> usize {
        // SAFETY: `self` keeps the buffer alive, and the call only reads a field.
        unsafe { (self.buffer_type().core().api().ggml_backend_buffer_get_size)(self.as_raw()) }
    }

    /// The buffer's usage hint, as set by [`set_usage`](Self::set_usage).
    pub fn usage(&self) -> BufferUsage {
        // SAFETY: `self` keeps the buffer alive, and the call only reads a field.
        BufferUsage::from_raw(unsafe { (self.buffer_type().core().api().ggml_backend_buffer_get_usage)(self.as_raw()) })
    }

    /// Sets the usage hint. The scheduler prefers to run an operation on the device that holds its
    /// [weights](BufferUsage::Weights).
    pub fn set_usage(&self, usage: BufferUsage) {
        // SAFETY: `self` keeps the buffer alive, and the call only writes a field.
        unsafe { (self.buffer_type().core().api().ggml_backend_buffer_set_usage)(self.as_raw(), usage.to_raw()) }
    }

    /// Sets every byte of the buffer to `value`.
    pub fn clear(&self, value: u8) -> Result<()> {
        busy::wait_for_index_readers()?;
        let clear = self.buffer_type().core().api().ggml_backend_buffer_clear;
        // SAFETY: `self` keeps the buffer alive, and no queued graph still has to read indices from it.
        call("clearing a buffer", || unsafe { clear(self.as_raw(), value) })
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Buffer({} bytes of {})", self.size(), self.buffer_type().name())
    }
}
