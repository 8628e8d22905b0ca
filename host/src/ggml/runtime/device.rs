//! Devices.

use super::{Backend, BufferType, Event, Stream, call, text};
use crate::{Error, Result};
use ggml_plugin_abi::sys::{GGML_STATUS_ABORTED, GGML_STATUS_ALLOC_FAILED, GGML_STATUS_SUCCESS, ggml_status};
use ggml_plugin_abi::sys::{ggml_backend_buffer_type, ggml_backend_dev_props, ggml_backend_device};
use ggml_plugin_abi::{Core, DeviceType, procs};
use std::fmt;
use std::sync::Arc;

/// What a device can do beyond the minimum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Caps {
    /// Its streams return before their work is done.
    pub asynchronous: bool,
    /// It has a buffer type of pinned host memory.
    pub host_buffer: bool,
    /// It can wrap host memory as a buffer.
    pub buffer_from_host_ptr: bool,
    /// It has events.
    pub events: bool,
    /// It works well on a mapped model file. Plugins from before ggml 0.20 never say so.
    pub mmap_support: bool,
}

/// A device's memory in bytes. Both are 0 when it has nothing to report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// What can still be allocated.
    pub free: usize,
    /// All of it.
    pub total: usize,
}

/// A processor, GPU or accelerator.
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

// SAFETY: ggml lets any thread query a device and make streams on it, and it is never freed.
unsafe impl Send for Inner {}
// SAFETY: as above.
unsafe impl Sync for Inner {}

/// The properties, with room for the fields that a later release may append.
#[derive(Default)]
#[repr(C)]
struct RoomyProps(ggml_backend_dev_props, [usize; 32]);

impl Device {
    /// Wraps a device, and reads what never changes about it.
    ///
    /// # Safety
    /// `raw` is NULL or a device that fits `core` with its required slots filled, and its library is never unmapped.
    pub unsafe fn from_raw(core: &'static Core, raw: *mut ggml_backend_device) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::backend("a backend", "one of its devices is NULL"));
        }
        let api = core.api();
        let mut props = RoomyProps::default();
        // SAFETY: the caller's contract.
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

    /// The device, for ggml's C functions.
    pub fn as_raw(&self) -> *mut ggml_backend_device {
        self.0.raw
    }

    /// The core that it runs in.
    pub fn core(&self) -> &'static Core {
        self.0.backend.core()
    }

    /// The backend that it belongs to.
    pub fn backend(&self) -> &Backend {
        &self.0.backend
    }

    /// Its short name, such as `CPU` or `CUDA0`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The hardware's name.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// What kind of hardware it is.
    pub fn device_type(&self) -> DeviceType {
        self.0.device_type
    }

    /// What identifies the hardware across backends, usually its PCI address.
    pub fn id(&self) -> Option<&str> {
        self.0.id.as_deref()
    }

    /// What it can do beyond the minimum.
    pub fn caps(&self) -> Caps {
        self.0.caps
    }

    /// Its memory now.
    pub fn memory(&self) -> Result<Memory> {
        let mut memory = Memory::default();
        let query = self.core().api().ggml_backend_dev_memory;
        // SAFETY: a live device.
        call("measuring its memory", || unsafe { query(self.as_raw(), &mut memory.free, &mut memory.total) })?;
        Ok(memory)
    }

    /// Opens a stream, on which graphs run.
    pub fn stream(&self) -> Result<Stream> {
        Stream::open(self)
    }

    /// Makes an event, if the device [has them](Caps::events).
    pub fn event(&self) -> Result<Event> {
        Event::new(self)
    }

    /// Where its tensors normally live.
    pub fn buffer_type(&self) -> Result<BufferType> {
        let query = self.core().api().ggml_backend_dev_buffer_type;
        // SAFETY: a live device, whose buffer types live as long.
        unsafe { BufferType::from_raw(self.core(), call("giving its buffer type", || query(self.as_raw()))?) }
    }

    /// Host memory that it copies from and to quickly, if it has any.
    pub fn host_buffer_type(&self) -> Result<Option<BufferType>> {
        let query = self.core().api().ggml_backend_dev_host_buffer_type;
        // SAFETY: a live device, whose buffer types live as long.
        unsafe {
            let raw = call("giving its host buffer type", || query(self.as_raw()))?;
            (!raw.is_null()).then(|| BufferType::from_raw(self.core(), raw)).transpose()
        }
    }

    /// The buffer types in which it keeps weights in a layout of its own, best first.
    pub fn extra_buffer_types(&self) -> Result<Vec<BufferType>> {
        type List = unsafe extern "C-unwind" fn(*mut ggml_backend_device) -> *mut *mut ggml_backend_buffer_type;
        let mut types = Vec::new();
        // SAFETY: the extension's signature; its list ends with NULL.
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

    /// Whether it can compute on tensors that lie in a buffer type.
    pub fn supports_buffer_type(&self, buffer_type: &BufferType) -> Result<bool> {
        let query = self.core().api().ggml_backend_dev_supports_buft;
        // SAFETY: both live as long as the process.
        call("judging a buffer type", || unsafe { query(self.as_raw(), buffer_type.as_raw()) })
    }

    /// Turns a status into a result, with the backend's own words where it has any.
    pub(crate) fn outcome(&self, status: ggml_status) -> Result<()> {
        let what = match status {
            GGML_STATUS_SUCCESS => return Ok(()),
            GGML_STATUS_ALLOC_FAILED => "it ran out of memory",
            GGML_STATUS_ABORTED => "the graph was aborted",
            _ => "it could not compute the graph",
        };
        Err(self.failure(what))
    }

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
