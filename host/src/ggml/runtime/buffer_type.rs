//! Buffer types: the allocators of buffers.

use super::{Buffer, Device, call, text};
use crate::{Error, Result};
use ggml_plugin_abi::procs::{self, BufferTypeUse};
use ggml_plugin_abi::sys::ggml_backend_buffer_type;
use ggml_plugin_abi::{Core, Type};
use std::fmt;
use std::sync::Arc;

/// An allocator for one kind of memory (`ggml_backend_buffer_type`), such as VRAM or pinned host memory.
#[derive(Clone)]
pub struct BufferType(Arc<Inner>);

struct Inner {
    core: &'static Core,
    raw: *mut ggml_backend_buffer_type,
    name: String,
    alignment: usize,
    max_size: usize,
    is_host: bool,
    /// For an extra (weight-repacking) buffer type, the device that offers it.
    extra_of: Option<Device>,
}

// SAFETY: a buffer type is not tied to a thread and is never freed.
unsafe impl Send for Inner {}
// SAFETY: ggml lets any thread query and allocate from a buffer type, and the other fields never change.
unsafe impl Sync for Inner {}

impl BufferType {
    /// Wraps an ordinary buffer type. NULL is an error. For buffer types that repack weights, use
    /// [`Device::extra_buffer_types`].
    ///
    /// # Safety
    /// `raw` must be NULL or a valid buffer type that matches the ABI of `core`, can hold any tensor and is never
    /// freed.
    pub unsafe fn from_raw(core: &'static Core, raw: *mut ggml_backend_buffer_type) -> Result<Self> {
        // SAFETY: this function's requirements on `raw` include those of `wrap`.
        unsafe { Self::wrap(core, raw, None) }
    }

    /// The ggml core's built-in buffer type for plain host memory (`ggml_backend_cpu_buffer_type`).
    pub fn host(core: &'static Core) -> Result<Self> {
        // SAFETY: this buffer type is a static object in the core, which stays loaded, and it can hold any tensor.
        unsafe { Self::from_raw(core, (core.api().ggml_backend_cpu_buffer_type)()) }
    }

    /// Wraps a buffer type and caches its properties. For an extra buffer type, `extra_of` is the device that offers
    /// it.
    ///
    /// # Safety
    /// `raw` must be NULL or a valid buffer type that matches the ABI of `core` and is never freed.
    pub(super) unsafe fn wrap(
        core: &'static Core,
        raw: *mut ggml_backend_buffer_type,
        extra_of: Option<Device>,
    ) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::backend("a device", "its buffer type is NULL"));
        }
        let api = core.api();
        // SAFETY: `raw` is not NULL, so the caller guarantees a valid buffer type. Its name is a C string.
        let inner = call("describing a buffer type", || unsafe {
            Inner {
                core,
                raw,
                name: text((api.ggml_backend_buft_name)(raw)).unwrap_or_default(),
                alignment: (api.ggml_backend_buft_get_alignment)(raw),
                max_size: (api.ggml_backend_buft_get_max_size)(raw),
                is_host: (api.ggml_backend_buft_is_host)(raw),
                extra_of,
            }
        })?;
        if !inner.alignment.is_power_of_two() {
            return Err(Error::backend(inner.name, format!("its alignment, {}, is no power of two", inner.alignment)));
        }
        Ok(Self(Arc::new(inner)))
    }

    /// The raw buffer type, for calling ggml's C functions.
    pub fn as_raw(&self) -> *mut ggml_backend_buffer_type {
        self.0.raw
    }

    /// The ggml core that this buffer type belongs to.
    pub fn core(&self) -> &'static Core {
        self.0.core
    }

    /// The buffer type's name, such as `CPU_REPACK`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The alignment, in bytes, of a tensor's offset in a buffer.
    pub fn alignment(&self) -> usize {
        self.0.alignment
    }

    /// The size in bytes of the largest buffer that can be allocated.
    pub fn max_size(&self) -> usize {
        self.0.max_size
    }

    /// Whether the CPU can address this memory directly, with tensors in ggml's standard layout.
    pub fn is_host(&self) -> bool {
        self.0.is_host
    }

    /// Whether this is an extra buffer type, which repacks weights into a backend-specific layout.
    ///
    /// Such a buffer type accepts only some tensors, requires each tensor to be written whole, and may not support
    /// reading back.
    pub fn is_extra(&self) -> bool {
        self.0.extra_of.is_some()
    }

    pub(crate) fn extra_of(&self) -> Option<&Device> {
        self.0.extra_of.as_ref()
    }

    /// The operations and weight types that an extra buffer type supports. `None` for an ordinary buffer type, or if
    /// the backend does not list them.
    pub fn uses(&self) -> Result<Option<Vec<(String, Type)>>> {
        type List = unsafe extern "C-unwind" fn(*mut ggml_backend_buffer_type) -> *const BufferTypeUse;
        let Some(device) = self.extra_of() else { return Ok(None) };
        // SAFETY: `List` is the signature of the `BUFFER_TYPE_USES` extension, and this buffer type comes from the same
        // backend. The result is NULL or an array that ends with a NULL `op`, and the loop stops at either.
        unsafe {
            let Some(list) = device.backend().extension::<_, List>(&procs::BUFFER_TYPE_USES)? else { return Ok(None) };
            let mut entry = call("listing a buffer type's uses", || list(self.as_raw()))?;
            let mut uses = Vec::new();
            while let Some(op) = entry.as_ref().and_then(|entry| text(entry.op)) {
                uses.push((op, Type((*entry).weight_type)));
                entry = entry.add(1);
            }
            Ok((!entry.is_null()).then_some(uses))
        }
    }

    /// Allocates an uninitialized buffer of `size` bytes.
    pub fn allocate(&self, size: usize) -> Result<Buffer> {
        Buffer::allocate(self, size)
    }

    pub(crate) fn out_of_memory(&self, what: impl Into<String>) -> Error {
        Error::OutOfMemory { buffer_type: self.name().into(), what: what.into() }
    }
}

impl PartialEq for BufferType {
    fn eq(&self, other: &Self) -> bool {
        self.as_raw() == other.as_raw()
    }
}

impl Eq for BufferType {}

impl fmt::Debug for BufferType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("BufferType").field(&self.name()).finish()
    }
}
