//! Devices: their properties, memory and buffer types.

use super::{Backend, BufferType, Event, Stream, call, text};
use crate::{Error, Result};
use ggml_plugin_abi::sys::{GGML_STATUS_ABORTED, GGML_STATUS_ALLOC_FAILED, GGML_STATUS_SUCCESS, ggml_status};
use ggml_plugin_abi::sys::{ggml_backend_buffer_type, ggml_backend_dev_props, ggml_backend_device};
use ggml_plugin_abi::{Core, DeviceType, procs};
use std::fmt;
use std::sync::Arc;

/// A device's optional capabilities (`ggml_backend_dev_caps`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Caps {
    /// Calls on the device's streams can return before the work has finished.
    pub asynchronous: bool,
    /// The device has a buffer type for pinned host memory.
    pub host_buffer: bool,
    /// The device can wrap existing host memory as a buffer.
    pub buffer_from_host_ptr: bool,
    /// The device supports events.
    pub events: bool,
    /// The device works well with a memory-mapped model file. Always `false` for plugins from before ggml 0.20.
    pub mmap_support: bool,
}

/// A device's memory in bytes. Both fields are 0 if the device does not report its memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// The memory that can still be allocated.
    pub free: usize,
    /// The total memory.
    pub total: usize,
}

/// A CPU, GPU or accelerator (`ggml_backend_device`).
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    raw: *mut ggml_backend_device,
    backend: Backend,
    name: String,
    description: String,
    device_type: DeviceType,
    id: Option<String>,
    caps: Caps,
}

// SAFETY: a device is not tied to a thread and is never freed.
unsafe impl Send for Inner {}
// SAFETY: ggml lets any thread query a device and create streams on it, and the other fields never change.
unsafe impl Sync for Inner {}

/// `ggml_backend_dev_props` with padding, so that a newer ggml that appends fields does not write out of bounds.
#[derive(Default)]
#[repr(C)]
struct RoomyProps(ggml_backend_dev_props, [usize; 32]);

impl Device {
    /// Wraps a device and caches its fixed properties. NULL is an error.
    ///
    /// # Safety
    /// `raw` must be NULL or a valid device that matches the ABI of `core` and implements every required callback. Its
    /// plugin must never be unloaded.
    pub unsafe fn from_raw(core: &'static Core, raw: *mut ggml_backend_device) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::backend("a backend", "one of its devices is NULL"));
        }
        let api = core.api();
        let mut props = RoomyProps::default();
        // SAFETY: `raw` is not NULL, so the caller guarantees a valid device. Its `reg` is NULL or an entry of the same
        // plugin, and its strings are NULL or C strings. `props` has spare room for a larger struct.
        let (backend, name, description, device_type, id) = unsafe {
            let backend = Backend::from_raw(core, (*raw).reg)?;
            call("describing a device", || {
                (api.ggml_backend_dev_get_props)(raw, (&raw mut props).cast());
                let name = text((api.ggml_backend_dev_name)(raw));
                let description = text((api.ggml_backend_dev_description)(raw));
                (backend, name, description, (api.ggml_backend_dev_type)(raw), text(props.0.device_id))
            })?
        };
        let name = name.ok_or_else(|| Error::backend(backend.name(), "a device's name is NULL"))?;
        let device_type = DeviceType::from_raw(device_type)
            .ok_or_else(|| Error::backend(&name, format!("its device type, {device_type}, is unknown")))?;
        let caps = props.0.caps;
        let caps = Caps {
            asynchronous: caps.r#async,
            host_buffer: caps.host_buffer,
            buffer_from_host_ptr: caps.buffer_from_host_ptr,
            events: caps.events,
            mmap_support: caps.mmap_support,
        };
        let (description, id) = (description.unwrap_or_default(), id.filter(|id| !id.is_empty()));
        Ok(Self(Arc::new(Inner { raw, backend, name, description, device_type, id, caps })))
    }

    /// The raw device, for calling ggml's C functions.
    pub fn as_raw(&self) -> *mut ggml_backend_device {
        self.0.raw
    }

    /// The ggml core that this device runs in.
    pub fn core(&self) -> &'static Core {
        self.0.backend.core()
    }

    /// The backend that this device belongs to.
    pub fn backend(&self) -> &Backend {
        &self.0.backend
    }

    /// The device's short name, such as `CPU` or `CUDA0`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// A description of the hardware, usually its model name.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// The kind of hardware, such as CPU or GPU.
    pub fn device_type(&self) -> DeviceType {
        self.0.device_type
    }

    /// An ID that is the same in every backend that drives this hardware, usually the PCI address.
    pub fn id(&self) -> Option<&str> {
        self.0.id.as_deref()
    }

    /// The device's optional capabilities.
    pub fn caps(&self) -> Caps {
        self.0.caps
    }

    /// Queries the device's free and total memory.
    pub fn memory(&self) -> Result<Memory> {
        let mut memory = Memory::default();
        let query = self.core().api().ggml_backend_dev_memory;
        // SAFETY: devices are never freed, and both output pointers refer to fields of the local `memory`.
        call("measuring its memory", || unsafe { query(self.as_raw(), &mut memory.free, &mut memory.total) })?;
        Ok(memory)
    }

    /// Opens a stream, on which graphs run.
    pub fn stream(&self) -> Result<Stream> {
        Stream::open(self)
    }

    /// Creates an event. Fails unless the device [supports events](Caps::events).
    pub fn event(&self) -> Result<Event> {
        Event::new(self)
    }

    /// The device's default buffer type.
    pub fn buffer_type(&self) -> Result<BufferType> {
        let query = self.core().api().ggml_backend_dev_buffer_type;
        // SAFETY: neither a device nor its buffer types are ever freed. The default buffer type comes from the same
        // plugin and can hold any tensor.
        unsafe { BufferType::from_raw(self.core(), call("giving its buffer type", || query(self.as_raw()))?) }
    }

    /// The buffer type for pinned host memory, which speeds up transfers, if the device has one.
    pub fn host_buffer_type(&self) -> Result<Option<BufferType>> {
        let query = self.core().api().ggml_backend_dev_host_buffer_type;
        // SAFETY: neither a device nor its buffer types are ever freed. The host buffer type comes from the same plugin
        // or from the core, and can hold any tensor.
        unsafe {
            let raw = call("giving its host buffer type", || query(self.as_raw()))?;
            (!raw.is_null()).then(|| BufferType::from_raw(self.core(), raw)).transpose()
        }
    }

    /// The device's extra buffer types, which repack weights into a backend-specific layout, best first.
    pub fn extra_buffer_types(&self) -> Result<Vec<BufferType>> {
        type List = unsafe extern "C-unwind" fn(*mut ggml_backend_device) -> *mut *mut ggml_backend_buffer_type;
        let mut types = Vec::new();
        // SAFETY: `List` is the signature of `ggml_backend_dev_get_extra_bufts`. It returns NULL or a NULL-terminated
        // array of the plugin's buffer types, which are never freed.
        unsafe {
            let Some(list) = self.backend().extension::<_, List>(&procs::EXTRA_BUFFER_TYPES)? else { return Ok(types) };
            let mut entry = call("listing its extra buffer types", || list(self.as_raw()))?;
            while let Some(&raw) = entry.as_ref().filter(|raw| !raw.is_null()) {
                types.push(BufferType::wrap(self.core(), raw, Some(self.clone()))?);
                entry = entry.add(1);
            }
        }
        Ok(types)
    }

    /// Whether the device can compute on tensors stored in `buffer_type`.
    pub fn supports_buffer_type(&self, buffer_type: &BufferType) -> Result<bool> {
        let query = self.core().api().ggml_backend_dev_supports_buft;
        // SAFETY: devices and buffer types are never freed.
        call("judging a buffer type", || unsafe { query(self.as_raw(), buffer_type.as_raw()) })
    }

    /// Converts the status of a graph computation to a `Result`.
    pub(crate) fn outcome(&self, status: ggml_status) -> Result<()> {
        let what = match status {
            GGML_STATUS_SUCCESS => return Ok(()),
            GGML_STATUS_ALLOC_FAILED => "it ran out of memory",
            GGML_STATUS_ABORTED => "the graph was aborted",
            _ => "it could not compute the graph",
        };
        Err(self.failure(what))
    }

    /// An error for this device, with the backend's last error message appended if it provides one.
    pub(super) fn failure(&self, what: &str) -> Error {
        match self.backend().diagnostics().ok().flatten().and_then(|diagnostics| diagnostics.last_error) {
            Some(words) => Error::backend(self.name(), format!("{what}: {words}")),
            None => Error::backend(self.name(), what),
        }
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.as_raw() == other.as_raw()
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Device").field(&self.name()).finish()
    }
}
