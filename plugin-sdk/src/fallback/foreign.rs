//! A device of another backend, which the application's registry does not know.

use super::row_dot::Table;
use super::threads::OpenMp;
use crate::{BufferTypeRef, Core, EntryPoints, Error, Node, ProcAddress, Result};
use ggml_plugin_abi::{procs, sys};
use std::ffi::{CStr, c_void};
use std::fmt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

/// The first device of another backend, for a [`Fallback`](crate::Fallback). That backend stays loaded for good.
///
/// A C backend trusts row and expert indices. So the `unsafe` functions that make one of these also oblige you to
/// hand it a node only once that node's indices have been computed correctly.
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

// SAFETY: ggml lets any thread call a device.
unsafe impl Send for ForeignDevice {}
// SAFETY: as above.
unsafe impl Sync for ForeignDevice {}

impl ForeignDevice {
    /// Starts a statically linked backend.
    pub fn linked(core: &'static Core, backend: EntryPoints) -> Result<Self> {
        Self::start(core, backend, None)
    }

    /// Wraps a device that someone else started.
    ///
    /// # Safety
    /// The device fits this core, and its backend stays loaded for good.
    pub unsafe fn from_raw(core: &'static Core, raw: NonNull<sys::ggml_backend_device>) -> Self {
        // SAFETY: the caller's contract.
        let set_abort_callback = unsafe { procs::SET_ABORT_CALLBACK.lookup(raw.as_ref().reg) };
        Self { core, raw, set_abort_callback, row_dots: None, open_mp: None, path: None }
    }

    pub(super) fn start(core: &'static Core, backend: EntryPoints, path: Option<PathBuf>) -> Result<Self> {
        // SAFETY: `EntryPoints` vouches for the function, and the version is checked before any other vtable is read.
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
        // SAFETY: the device is live.
        unsafe { self.raw.as_ref() }.reg
    }

    /// Its plugin file, unless it is linked in.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Whether it supports a node, even one that this SDK cannot decode.
    pub fn supports(&self, node: &Node<'_>) -> bool {
        // SAFETY: the device and the tensor are live.
        unsafe { (self.core.api().ggml_backend_dev_supports_op)(self.raw.as_ptr(), node.output().as_raw()) }
    }

    /// Whether it supports a node and can reach those of its tensors that have a buffer.
    pub fn can_compute(&self, node: &Node<'_>) -> bool {
        // SAFETY: the device and the buffer type are live.
        let reaches = |buft: BufferTypeRef| unsafe {
            (self.core.api().ggml_backend_dev_supports_buft)(self.raw.as_ptr(), buft.as_raw())
        };
        node.tensors().filter_map(|tensor| tensor.buffer_type()).all(reaches) && self.supports(node)
    }

    /// Its extra buffer types, to offer through [`AnyBufferType::foreign`](crate::AnyBufferType::foreign).
    pub fn extra_buffer_types(&self) -> Vec<BufferTypeRef> {
        // SAFETY: the list is NULL or ends with NULL, and its types live as long as the backend.
        unsafe {
            let list =
                procs::EXTRA_BUFFER_TYPES.lookup(self.reg()).and_then(|list| NonNull::new(list(self.raw.as_ptr())));
            (0..).map_while(|index| BufferTypeRef::from_raw(self.core, list?.add(index).read())).collect()
        }
    }

    /// One of its backend's functions, to pass on from [`Backend::proc_address`](crate::Backend::proc_address).
    ///
    /// # Safety
    /// It is passed on only under this name, and only if it takes no stream, device or other object of a backend,
    /// since it would be given yours. `ggml_backend_cpu_numa_init` is such a function.
    pub unsafe fn proc_address(&self, name: &CStr) -> Option<ProcAddress> {
        // SAFETY: the entry is live, its library stays loaded, and the caller's contract.
        unsafe { ProcAddress::from_raw((*self.reg()).iface.get_proc_address?(self.reg(), name.as_ptr())) }
    }
}

impl fmt::Display for ForeignDevice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path().and_then(Path::file_name) {
            Some(file) => file.display().fmt(formatter),
            // SAFETY: the device is live, and owns its name.
            None => unsafe { ggml_plugin_abi::c_text((self.core.api().ggml_backend_dev_name)(self.raw.as_ptr())) }
                .to_string_lossy()
                .fmt(formatter),
        }
    }
}
