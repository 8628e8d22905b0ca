//! Buffer types: the allocators of buffers.

use super::{Buffer, Device, call, text};
use crate::{Error, Result};
use ggml_plugin_abi::procs::{self, BufferTypeUse};
use ggml_plugin_abi::sys::ggml_backend_buffer_type;
use ggml_plugin_abi::{Core, Type};
use std::fmt;
use std::sync::Arc;

/// A kind of memory.
#[derive(Clone)]
pub struct BufferType(Arc<Inner>);

struct Inner {
    core: &'static Core,
    raw: *mut ggml_backend_buffer_type,
    name: String,
    alignment: usize,
    max_size: usize,
    is_host: bool,
    extra_of: Option<Device>,
}

// SAFETY: ggml lets any thread allocate from a buffer type, and it is never freed.
unsafe impl Send for Inner {}
// SAFETY: as above.
unsafe impl Sync for Inner {}

impl BufferType {
    /// Wraps an ordinary buffer type. Extra ones come from [`Device::extra_buffer_types`].
    ///
    /// # Safety
    /// `raw` is NULL or a buffer type that fits `core`, holds any tensor and is never freed.
    pub unsafe fn from_raw(core: &'static Core, raw: *mut ggml_backend_buffer_type) -> Result<Self> {
        // SAFETY: the caller's contract.
        unsafe { Self::wrap(core, raw, None) }
    }

    /// The core's own plain host memory.
    pub fn host(core: &'static Core) -> Result<Self> {
        // SAFETY: a static object of the core.
        unsafe { Self::from_raw(core, (core.api().ggml_backend_cpu_buffer_type)()) }
    }

    /// # Safety
    /// `raw` is NULL or a buffer type that fits `core` and is never freed.
    pub(super) unsafe fn wrap(
        core: &'static Core,
        raw: *mut ggml_backend_buffer_type,
        extra_of: Option<Device>,
    ) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::backend("a device", "its buffer type is NULL"));
        }
        let api = core.api();
        // SAFETY: the caller's contract.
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

    /// The buffer type, for ggml's C functions.
    pub fn as_raw(&self) -> *mut ggml_backend_buffer_type {
        self.0.raw
    }

    /// The core that it runs in.
    pub fn core(&self) -> &'static Core {
        self.0.core
    }

    /// Its name, such as `CPU_REPACK`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What a tensor's offset in a buffer must be a multiple of.
    pub fn alignment(&self) -> usize {
        self.0.alignment
    }

    /// The largest buffer that it allocates, in bytes.
    pub fn max_size(&self) -> usize {
        self.0.max_size
    }

    /// Whether the processor can address its memory, with tensors in ggml's own layout.
    pub fn is_host(&self) -> bool {
        self.0.is_host
    }

    /// Whether it repacks weights. Such memory holds only some tensors, is written whole, and may be unreadable.
    pub fn is_extra(&self) -> bool {
        self.0.extra_of.is_some()
    }

    pub(crate) fn extra_of(&self) -> Option<&Device> {
        self.0.extra_of.as_ref()
    }

    /// The operations and weight types that an extra buffer type serves, where its backend lists them.
    pub fn uses(&self) -> Result<Option<Vec<(String, Type)>>> {
        type List = unsafe extern "C-unwind" fn(*mut ggml_backend_buffer_type) -> *const BufferTypeUse;
        let Some(device) = self.extra_of() else { return Ok(None) };
        // SAFETY: the extension's signature; its list ends with a NULL name.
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

    /// Allocates a buffer, whose contents are undefined.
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
