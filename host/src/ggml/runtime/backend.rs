//! A plugin's registry entry.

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

/// What one plugin registers: a name, devices and extensions. ggml calls it `ggml_backend_reg`.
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

// SAFETY: ggml lets any thread query a registry entry, and it is never freed.
unsafe impl Send for Inner {}
// SAFETY: as above.
unsafe impl Sync for Inner {}

impl Backend {
    /// Wraps what `ggml_backend_init` returned.
    ///
    /// # Safety
    /// `raw` is NULL or a registry entry that fits `core`, and its library is never unmapped.
    pub unsafe fn from_raw(core: &'static Core, raw: *mut ggml_backend_reg) -> Result<Self> {
        // SAFETY: the caller's contract.
        unsafe { Self::without_devices(core, raw, &[]) }
    }

    /// A backend that neither lists nor touches the devices at some indices.
    ///
    /// # Safety
    /// As for [`from_raw`](Self::from_raw).
    pub(crate) unsafe fn without_devices(core: &'static Core, raw: Entry, dropped: &[usize]) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::backend("a backend", "its registry entry is NULL"));
        }
        // SAFETY: these signatures are the same in every release.
        let functions =
            unsafe { Functions::load(core.module()) }.map_err(|name| Error::unsupported(format!("{core:?}"), name))?;
        // SAFETY: the caller's contract.
        let name = call("naming itself", || unsafe { text((functions.ggml_backend_reg_name)(raw)) })?
            .ok_or_else(|| Error::backend("a backend", "its name is NULL"))?;
        Ok(Self(Arc::new(Inner { core, raw, functions, name, dropped: dropped.to_vec() })))
    }

    /// The entry, for ggml's C functions.
    pub fn as_raw(&self) -> *mut ggml_backend_reg {
        self.0.raw
    }

    /// The core that it runs in.
    pub fn core(&self) -> &'static Core {
        self.0.core
    }

    /// Its name, such as `CPU` or `CUDA`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The library or executable that holds its code.
    pub(crate) fn file(&self) -> Option<std::path::PathBuf> {
        // SAFETY: a live entry.
        let get_name = unsafe { (*self.as_raw()).iface.get_name }?;
        Some(ggml_plugin_abi::Module::containing(get_name as *const c_void)?.path().to_owned())
    }

    /// Its devices, in its own order. A [`Host`](crate::Host)'s backend leaves out those that failed their probe.
    pub fn devices(&self) -> Result<Vec<Device>> {
        Ok(self.indexed_devices()?.into_iter().map(|(_, device)| device).collect())
    }

    /// [`devices`](Self::devices), each with its index in the registry entry.
    pub(crate) fn indexed_devices(&self) -> Result<Vec<(usize, Device)>> {
        let Inner { core, raw, functions, dropped, .. } = &*self.0;
        // SAFETY: a live entry, asked only for devices that it counts.
        unsafe {
            let count = call("counting its devices", || (functions.ggml_backend_reg_dev_count)(*raw))?;
            let device = |index| call("listing its devices", || (functions.ggml_backend_reg_dev_get)(*raw, index));
            let kept = (0..count).filter(|index| !dropped.contains(index));
            kept.map(|index| Ok((index, Device::from_raw(core, device(index)?)?))).collect()
        }
    }

    /// How many devices its registry entry has that [`devices`](Self::devices) leaves out.
    #[doc(hidden)]
    pub fn dropped_count(&self) -> usize {
        self.0.dropped.len()
    }

    /// What it was built with or has detected, each as a name and a value.
    pub fn features(&self) -> Result<Vec<(String, String)>> {
        type List = unsafe extern "C-unwind" fn(Entry) -> *mut ggml_backend_feature;
        let mut features = Vec::new();
        // SAFETY: the extension's signature; its list ends with a NULL name.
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

    /// Its last error, kernels and counters. `None` unless it was built with the Rust SDK.
    pub fn diagnostics(&self) -> Result<Option<Diagnostics>> {
        if self.proc_address(ggml_plugin_abi::diagnostics::EXTENSION.name)?.is_none() {
            return Ok(None);
        }
        // SAFETY: a live entry whose library stays loaded.
        unsafe { Diagnostics::read(self.as_raw()) }.map_err(|error| Error::backend(self.name(), error.to_string()))
    }

    /// Asks for an extension by name.
    pub fn proc_address(&self, name: &CStr) -> Result<Option<NonNull<c_void>>> {
        let lookup = self.0.functions.ggml_backend_reg_get_proc_address;
        // SAFETY: a live entry; the core allows for a missing slot.
        call("looking up an extension", || NonNull::new(unsafe { lookup(self.as_raw(), name.as_ptr()) }))
    }

    /// A known extension, as a function through which an exception can reach [`call`].
    ///
    /// # Safety
    /// `Unwinding` is `F` with the ABI `C-unwind`.
    pub(super) unsafe fn extension<F, Unwinding>(&self, extension: &Proc<F>) -> Result<Option<Unwinding>> {
        // SAFETY: the caller's contract.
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
