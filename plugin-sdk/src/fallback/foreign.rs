//! A device of another backend that this plugin starts privately, without adding it to the application's registry.

use super::row_dot::Table;
use super::threads::OpenMp;
use crate::{BufferTypeRef, Core, EntryPoints, Error, Node, ProcAddress, Result};
use ggml_plugin_abi::{procs, sys};
use std::ffi::{CStr, c_void};
use std::fmt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

/// The first device of another backend, for use by a [`Fallback`](crate::Fallback). That backend is never unloaded.
///
/// A C backend does not bounds-check row and expert indices. So by calling an `unsafe` constructor of this type, you
/// also promise to pass it a node only after that node's indices have been computed correctly.
#[derive(Clone)]
pub struct ForeignDevice {
    pub(super) core: &'static Core,
    pub(super) raw: NonNull<sys::ggml_backend_device>,
    pub(super) set_abort_callback:
        Option<unsafe extern "C" fn(*mut sys::ggml_backend, sys::ggml_abort_callback, *mut c_void)>,
    pub(super) row_dots: Option<Table>,
    pub(super) open_mp: Option<OpenMp>,
    path: Option<PathBuf>,
}

// SAFETY: the device is never freed, and ggml does not tie a device to the thread that obtained it.
unsafe impl Send for ForeignDevice {}
// SAFETY: no field changes after construction, and ggml allows any thread to call a device's functions.
unsafe impl Sync for ForeignDevice {}

impl ForeignDevice {
    /// Starts a statically linked backend.
    pub fn linked(core: &'static Core, backend: EntryPoints) -> Result<Self> {
        Self::start(core, backend, None)
    }

    /// Wraps a device of a backend that has already been started.
    ///
    /// # Safety
    /// `raw` is a live device with this core's layout, and its backend is never unloaded.
    pub unsafe fn from_raw(core: &'static Core, raw: NonNull<sys::ggml_backend_device>) -> Self {
        // SAFETY: the caller guarantees a live device, whose `reg` is its live registry entry. ggml defines the
        // function's name and signature.
        let set_abort_callback = unsafe { procs::SET_ABORT_CALLBACK.lookup(raw.as_ref().reg) };
        Self { core, raw, set_abort_callback, row_dots: None, open_mp: None, path: None }
    }

    /// Runs a backend's `ggml_backend_init`, and takes its first device if the backend has the core's `api_version`.
    pub(super) fn start(core: &'static Core, backend: EntryPoints, path: Option<PathBuf>) -> Result<Self> {
        // SAFETY: `EntryPoints::new` requires a real `ggml_backend_init` that stays loaded. The `api_version` is
        // checked before any vtable is read, and the device's layout before `from_raw`.
        unsafe {
            let reg = backend.init()();
            let entry = reg.as_ref().ok_or_else(|| Error::failed("its ggml_backend_init failed"))?;
            if entry.api_version != core.api_version() {
                let (theirs, needed) = (entry.api_version, core.api_version());
                return Err(Error::Failed(format!("it has api_version {theirs}, and the core needs {needed}")));
            }
            let count = entry.iface.get_device_count.map_or(0, |count| count(reg));
            let raw = entry.iface.get_device.filter(|_| count > 0).and_then(|device| NonNull::new(device(reg, 0)));
            let raw = raw.ok_or_else(|| Error::failed("it has no device"))?;
            if raw.as_ref().reg != reg {
                return Err(Error::failed("it is from another ggml release: its devices have another layout"));
            }
            Ok(Self { path, ..Self::from_raw(core, raw) })
        }
    }

    pub(super) fn reg(&self) -> *mut sys::ggml_backend_reg {
        // SAFETY: a `ForeignDevice` is never freed, because its backend is never unloaded.
        unsafe { self.raw.as_ref() }.reg
    }

    /// The backend's plugin file, or `None` if the backend is statically linked or was wrapped with `from_raw`.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Whether the device supports a node. This also works for a node that this SDK cannot decode.
    pub fn supports(&self, node: &Node<'_>) -> bool {
        // SAFETY: the device is never freed, and `node` borrows a live tensor.
        unsafe { (self.core.api().ggml_backend_dev_supports_op)(self.raw.as_ptr(), node.output().as_raw()) }
    }

    /// Whether the device supports a node, and can access the buffer of each of the node's tensors that has one.
    pub fn can_compute(&self, node: &Node<'_>) -> bool {
        // SAFETY: neither the device nor a `BufferTypeRef` is ever freed.
        let reaches = |buft: BufferTypeRef| unsafe {
            (self.core.api().ggml_backend_dev_supports_buft)(self.raw.as_ptr(), buft.as_raw())
        };
        node.tensors().filter_map(|tensor| tensor.buffer_type()).all(reaches) && self.supports(node)
    }

    /// The device's extra (repack) buffer types, to offer through
    /// [`AnyBufferType::foreign`](crate::AnyBufferType::foreign).
    pub fn extra_buffer_types(&self) -> Vec<BufferTypeRef> {
        // SAFETY: ggml defines this function to return NULL or a NULL-terminated list, and the loop stops at the
        // terminator. The buffer types live as long as the backend, which is never unloaded.
        unsafe {
            let list =
                procs::EXTRA_BUFFER_TYPES.lookup(self.reg()).and_then(|list| NonNull::new(list(self.raw.as_ptr())));
            (0..).map_while(|index| BufferTypeRef::from_raw(self.core, list?.add(index).read())).collect()
        }
    }

    /// Looks up a function of the device's backend, to return from
    /// [`Backend::proc_address`](crate::Backend::proc_address).
    ///
    /// # Safety
    /// Return the function only under this same name. It must take no stream, device or other backend object, because
    /// callers would pass it yours. `ggml_backend_cpu_numa_init` is an example of a suitable function.
    pub unsafe fn proc_address(&self, name: &CStr) -> Option<ProcAddress> {
        // SAFETY: the registry entry is live and its library is never unloaded. The caller guarantees that the function
        // is returned only under its own name, and never receives another backend's objects.
        unsafe { ProcAddress::from_raw((*self.reg()).iface.get_proc_address?(self.reg(), name.as_ptr())) }
    }
}

impl fmt::Display for ForeignDevice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path().and_then(Path::file_name) {
            Some(file) => file.display().fmt(formatter),
            // SAFETY: the device is never freed, and returns NULL or a C string that it owns.
            None => unsafe { ggml_plugin_abi::c_text((self.core.api().ggml_backend_dev_name)(self.raw.as_ptr())) }
                .to_string_lossy()
                .fmt(formatter),
        }
    }
}
