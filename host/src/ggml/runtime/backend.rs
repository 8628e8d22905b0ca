//! Backends: the registry entry (`ggml_backend_reg`) that each plugin provides.

use super::{Device, call, text};
use crate::{Error, Result};
use ggml_plugin_abi::Core;
use ggml_plugin_abi::diagnostics::Diagnostics;
use ggml_plugin_abi::procs::{self, Proc};
use ggml_plugin_abi::sys::{ggml_backend_device, ggml_backend_feature, ggml_backend_reg};
use std::ffi::{CStr, c_char, c_void};
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

type Entry = *mut ggml_backend_reg;

ggml_plugin_abi::function_table! {
    struct Functions {
        fn ggml_backend_reg_name(Entry) -> *const c_char;
        fn ggml_backend_reg_dev_count(Entry) -> usize;
        fn ggml_backend_reg_dev_get(Entry, usize) -> *mut ggml_backend_device;
        fn ggml_backend_reg_get_proc_address(Entry, *const c_char) -> *mut c_void;
    }
}

/// A backend's registry entry (`ggml_backend_reg`): its name, devices and extension functions.
#[derive(Clone)]
pub struct Backend(Arc<Inner>);

struct Inner {
    core: &'static Core,
    raw: Entry,
    functions: Functions,
    name: String,
    /// The indices of the devices that failed their probe.
    dropped: Vec<usize>,
}

// SAFETY: a registry entry is not tied to a thread and is never freed.
unsafe impl Send for Inner {}
// SAFETY: ggml allows concurrent queries of a registry entry, and the other fields never change.
unsafe impl Sync for Inner {}

impl Backend {
    /// Wraps the registry entry that a plugin's `ggml_backend_init` returned. NULL is an error.
    ///
    /// # Safety
    /// `raw` must be NULL or a valid registry entry that matches the ABI of `core`. The plugin must never be unloaded.
    pub unsafe fn from_raw(core: &'static Core, raw: *mut ggml_backend_reg) -> Result<Self> {
        // SAFETY: `without_devices` has the same requirements on `raw` as this function.
        unsafe { Self::without_devices(core, raw, &[]) }
    }

    /// Like [`from_raw`](Self::from_raw), but never lists or queries the devices at the indices in `dropped`.
    ///
    /// # Safety
    /// `raw` must be NULL or a valid registry entry that matches the ABI of `core`. The plugin must never be unloaded.
    pub(crate) unsafe fn without_devices(core: &'static Core, raw: Entry, dropped: &[usize]) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::backend("a backend", "its registry entry is NULL"));
        }
        // SAFETY: `Functions` declares the signatures that every supported release has, and the core stays loaded.
        let functions =
            unsafe { Functions::load(core.module()) }.map_err(|name| Error::unsupported(format!("{core:?}"), name))?;
        // SAFETY: `raw` is not NULL, so the caller guarantees a valid entry. ggml returns its name as a C string.
        let name = call("naming itself", || unsafe { text((functions.ggml_backend_reg_name)(raw)) })?
            .ok_or_else(|| Error::backend("a backend", "its name is NULL"))?;
        Ok(Self(Arc::new(Inner { core, raw, functions, name, dropped: dropped.to_vec() })))
    }

    /// The raw registry entry, for calling ggml's C functions.
    pub fn as_raw(&self) -> *mut ggml_backend_reg {
        self.0.raw
    }

    /// The ggml core that this backend runs in.
    pub fn core(&self) -> &'static Core {
        self.0.core
    }

    /// The backend's name, such as `CPU` or `CUDA`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The shared library or executable that contains the backend's code.
    pub(crate) fn file(&self) -> Option<std::path::PathBuf> {
        // SAFETY: the entry is never freed, so its vtable is readable.
        let get_name = unsafe { (*self.as_raw()).iface.get_name }?;
        Some(ggml_plugin_abi::Module::containing(get_name as *const c_void)?.path().to_owned())
    }

    /// The backend's devices, in registry order. The backends of a [`Host`](crate::Host) omit devices that failed their
    /// probe.
    pub fn devices(&self) -> Result<Vec<Device>> {
        Ok(self.indexed_devices()?.into_iter().map(|(_, device)| device).collect())
    }

    /// Like [`devices`](Self::devices), with each device's index in the registry entry.
    pub(crate) fn indexed_devices(&self) -> Result<Vec<(usize, Device)>> {
        let Inner { core, raw, functions, dropped, .. } = &*self.0;
        // SAFETY: the entry is never freed, and every index is below its device count. The devices belong to the same
        // plugin, which matches the core's ABI and stays loaded.
        unsafe {
            let count = call("counting its devices", || (functions.ggml_backend_reg_dev_count)(*raw))?;
            let device = |index| call("listing its devices", || (functions.ggml_backend_reg_dev_get)(*raw, index));
            let kept = (0..count).filter(|index| !dropped.contains(index));
            kept.map(|index| Ok((index, Device::from_raw(core, device(index)?)?))).collect()
        }
    }

    /// How many devices [`devices`](Self::devices) omits because they failed their probe.
    #[doc(hidden)]
    pub fn dropped_count(&self) -> usize {
        self.0.dropped.len()
    }

    /// The backend's build options and detected hardware features, as name and value pairs.
    pub fn features(&self) -> Result<Vec<(String, String)>> {
        type List = unsafe extern "C-unwind" fn(Entry) -> *mut ggml_backend_feature;
        let mut features = Vec::new();
        // SAFETY: `List` is the signature of `ggml_backend_get_features`. It returns NULL or an array of C string pairs
        // that ends with a NULL name, and the loop stops at either.
        unsafe {
            let Some(list) = self.extension::<_, List>(&procs::FEATURES)? else { return Ok(features) };
            let mut feature = call("listing its features", || list(self.as_raw()))?;
            while let Some(name) = feature.as_ref().and_then(|feature| text(feature.name)) {
                features.push((name, text((*feature).value).unwrap_or_default()));
                feature = feature.add(1);
            }
        }
        Ok(features)
    }

    /// The backend's last error, kernels and counters. `None` unless the plugin was built with the Rust SDK.
    pub fn diagnostics(&self) -> Result<Option<Diagnostics>> {
        if self.proc_address(ggml_plugin_abi::diagnostics::EXTENSION.name)?.is_none() {
            return Ok(None);
        }
        // SAFETY: the entry is never freed and its plugin stays loaded, as `from_raw` requires.
        unsafe { Diagnostics::read(self.as_raw()) }.map_err(|error| Error::backend(self.name(), error.to_string()))
    }

    /// Looks up an extension function by name, with `ggml_backend_reg_get_proc_address`.
    pub fn proc_address(&self, name: &CStr) -> Result<Option<NonNull<c_void>>> {
        let lookup = self.0.functions.ggml_backend_reg_get_proc_address;
        // SAFETY: the entry is never freed and `name` is a C string. ggml returns NULL if the backend has no
        // `get_proc_address` callback.
        call("looking up an extension", || NonNull::new(unsafe { lookup(self.as_raw(), name.as_ptr()) }))
    }

    /// Looks up a known extension function as a `C-unwind` pointer, so that [`call`] can catch what it throws.
    ///
    /// # Safety
    /// `Unwinding` must be the function pointer type `F` with its ABI changed to `C-unwind`.
    pub(super) unsafe fn extension<F, Unwinding>(&self, extension: &Proc<F>) -> Result<Option<Unwinding>> {
        // SAFETY: a `Proc<F>` names a function of type `F`, and the caller guarantees that `Unwinding` is a pointer
        // with the same signature.
        Ok(self.proc_address(extension.name)?.map(|address| unsafe { std::mem::transmute_copy(&address) }))
    }
}

impl PartialEq for Backend {
    fn eq(&self, other: &Self) -> bool {
        self.as_raw() == other.as_raw()
    }
}

impl Eq for Backend {}

impl fmt::Debug for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Backend").field(&self.name()).finish()
    }
}
