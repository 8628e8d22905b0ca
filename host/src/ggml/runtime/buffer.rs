//! Buffers: blocks of a device's memory.

use super::{BufferType, Owned, busy, call};
use crate::Result;
use ggml_plugin_abi::BufferUsage;
use ggml_plugin_abi::sys::ggml_backend_buffer;
use std::fmt;
use std::rc::Rc;

/// A block of memory. It is freed when no handle and no tensor refers to it.
#[derive(Clone)]
pub struct Buffer(Rc<Inner>);

struct Inner {
    raw: Owned<ggml_backend_buffer>,
    buffer_type: BufferType,
}

impl Buffer {
    pub(super) fn allocate(buffer_type: &BufferType, size: usize) -> Result<Self> {
        let refused = || buffer_type.out_of_memory(format!("{size} bytes"));
        // Backends add their padding to the size without checking for overflow.
        if isize::try_from(size).is_err() {
            return Err(refused());
        }
        let api = buffer_type.core().api();
        // SAFETY: a live buffer type; the new buffer is ours.
        let raw = unsafe {
            let raw = call("allocating a buffer", || (api.ggml_backend_buft_alloc_buffer)(buffer_type.as_raw(), size))?;
            Owned::new(raw, api.ggml_backend_buffer_free)
        };
        Ok(Self(Rc::new(Inner { raw: raw.ok_or_else(refused)?, buffer_type: buffer_type.clone() })))
    }

    /// The buffer, for ggml's C functions.
    pub fn as_raw(&self) -> *mut ggml_backend_buffer {
        self.0.raw.get()
    }

    /// Hands the buffer to C code, which frees it with `ggml_backend_buffer_free` once no handle or tensor uses it.
    pub fn into_raw(self) -> *mut ggml_backend_buffer {
        self.0.raw.release()
    }

    /// What it was allocated from.
    pub fn buffer_type(&self) -> &BufferType {
        &self.0.buffer_type
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        // SAFETY: reads a field of a live buffer.
        unsafe { (self.buffer_type().core().api().ggml_backend_buffer_get_size)(self.as_raw()) }
    }

    /// What it was said to hold.
    pub fn usage(&self) -> BufferUsage {
        // SAFETY: reads a field of a live buffer.
        BufferUsage::from_raw(unsafe { (self.buffer_type().core().api().ggml_backend_buffer_get_usage)(self.as_raw()) })
    }

    /// Says what it holds. The scheduler runs operations where their [weights](BufferUsage::Weights) lie.
    pub fn set_usage(&self, usage: BufferUsage) {
        // SAFETY: writes a field of a live buffer.
        unsafe { (self.buffer_type().core().api().ggml_backend_buffer_set_usage)(self.as_raw(), usage.to_raw()) }
    }

    /// Sets every byte.
    pub fn clear(&self, value: u8) -> Result<()> {
        busy::wait_for_index_readers()?;
        let clear = self.buffer_type().core().api().ggml_backend_buffer_clear;
        // SAFETY: a live buffer.
        call("clearing a buffer", || unsafe { clear(self.as_raw(), value) })
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Buffer({} bytes of {})", self.size(), self.buffer_type().name())
    }
}
