//! Loading, registering and choosing.

use crate::error::{ggml_host_error, guard, invalid, logged};
use crate::marshal::{free, text};
use crate::options::{self, ggml_host_load_options};
use crate::{ggml_backend_dev_t, ggml_backend_reg_t, registry};
use ggml_host::{Device, EntryPoints, Host};
use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering};

/// Loaded backends and their devices. Wherever a function takes one, NULL means the process's own: the one behind
/// ggml_backend_dev_count and the rest of ggml's registry functions, which this library also exports.
#[derive(Default)]
pub struct HostHandle {
    pub host: Host,
    has_loaded: AtomicBool,
}

impl HostHandle {
    /// # Safety
    /// `raw` is NULL or a live host.
    pub unsafe fn of<'a>(raw: *const Self) -> &'a Self {
        // SAFETY: the caller's contract.
        unsafe { raw.as_ref() }.unwrap_or_else(|| registry::shared())
    }

    /// # Safety
    /// `raw` is NULL or a live host.
    pub unsafe fn for_loading<'a>(raw: *const Self) -> &'a Self {
        // SAFETY: the caller's contract.
        unsafe { raw.as_ref() }.unwrap_or_else(|| registry::shared_for_loading())
    }

    pub fn has_loaded(&self) -> bool {
        self.has_loaded.load(Ordering::Acquire)
    }

    /// Runs something that loads plugins.
    pub fn load<T>(&self, body: impl FnOnce(&Host) -> ggml_host::Result<T>) -> ggml_host::Result<T> {
        let loaded = registry::while_loading(|| body(&self.host))?;
        self.has_loaded.store(true, Ordering::Release);
        Ok(loaded)
    }

    pub fn unload(&self, raw: ggml_backend_reg_t) -> bool {
        let backend = self.host.backends().into_iter().find(|backend| backend.as_raw() == raw);
        backend.is_some_and(|backend| self.host.unload(&backend))
    }
}

/// This library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn ggml_host_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// A host with nothing in it, apart from the process's own. Never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_host_new() -> *mut HostHandle {
    Box::into_raw(Box::default())
}

/// Frees a host from ggml_host_new. Its devices, and all that was made from them, go on working.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_free(host: *mut HostHandle) {
    // SAFETY: NULL or what `ggml_host_new` boxed.
    unsafe { free(host) }
}

/// Finds, probes, ranks and loads plugins. A faulty plugin is a verdict in the report, and no failure.
///
/// It can be called again to load more. After a failure, what was loaded stays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_load(
    host: *mut HostHandle,
    options: *const ggml_host_load_options,
    error: *mut *mut ggml_host_error,
) -> bool {
    // SAFETY: the header's contract.
    unsafe {
        let load = || {
            let options = options::read(options)?;
            HostHandle::for_loading(host).load(|host| host.load_more(&options))
        };
        guard(error, load).is_some()
    }
}

/// Checks and registers a backend that is linked into the program, such as ggml_backend_cpu_reg().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_register(
    host: *mut HostHandle,
    reg: ggml_backend_reg_t,
    error: *mut *mut ggml_host_error,
) -> bool {
    // SAFETY: the header's contract.
    unsafe { guard(error, || HostHandle::of(host).host.register_raw(reg)).is_some() }
}

/// Starts and registers a plugin that is linked into the program, by its ggml_backend_init and ggml_backend_score.
///
/// The score may be NULL. Returns the registry entry, or NULL on failure, which includes a score of 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_register_plugin(
    host: *mut HostHandle,
    init: Option<unsafe extern "C" fn() -> ggml_backend_reg_t>,
    score: Option<unsafe extern "C" fn() -> c_int>,
    error: *mut *mut ggml_host_error,
) -> ggml_backend_reg_t {
    // SAFETY: the header's contract.
    unsafe {
        let register = || {
            let init = init.ok_or_else(|| invalid("ggml_host_register_plugin", "init is NULL"))?;
            let host = &HostHandle::of(host).host;
            Ok(registry::while_loading(|| host.register(EntryPoints::new(init, score)))?.as_raw())
        };
        guard(error, register).unwrap_or_default()
    }
}

/// Removes a backend and its devices from the lists, and says whether it was there. What uses it goes on working.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_unload(host: *mut HostHandle, reg: ggml_backend_reg_t) -> bool {
    if host.is_null() {
        registry::forget_searches();
    }
    // SAFETY: the header's contract.
    logged(|| Ok(unsafe { HostHandle::of(host) }.unload(reg)))
}

/// How many devices there are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_device_count(host: *const HostHandle) -> usize {
    // SAFETY: the header's contract.
    logged(|| Ok(unsafe { HostHandle::of(host) }.host.devices().len()))
}

/// A device, best first: discrete GPUs, integrated GPUs, CPUs, then helpers such as BLAS. NULL past the end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_device_get(host: *const HostHandle, index: usize) -> ggml_backend_dev_t {
    // SAFETY: the header's contract.
    logged(|| Ok(unsafe { HostHandle::of(host) }.host.devices().get(index).map(Device::as_raw).unwrap_or_default()))
}

/// The best device that `wanted` means: "best" or NULL, an index, a type such as "gpu", a device's name or id, or a
/// backend's name, in any letter case. NULL on failure, whose message lists the devices.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_select(
    host: *const HostHandle,
    wanted: *const c_char,
    error: *mut *mut ggml_host_error,
) -> ggml_backend_dev_t {
    // SAFETY: the header's contract.
    unsafe {
        let select = || Ok(HostHandle::of(host).host.select(text(wanted).as_deref().unwrap_or("best"))?.as_raw());
        guard(error, select).unwrap_or_default()
    }
}

/// Every device that `wanted` means, best first, with hardware that several backends see only once. NULL means "all".
///
/// Writes up to `capacity` of them, and returns how many there are: 0 on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_select_all(
    host: *const HostHandle,
    wanted: *const c_char,
    devices: *mut ggml_backend_dev_t,
    capacity: usize,
    error: *mut *mut ggml_host_error,
) -> usize {
    // SAFETY: the header's contract; `devices` has room for `capacity`.
    unsafe {
        let select = || {
            let chosen = HostHandle::of(host).host.select_all(text(wanted).as_deref().unwrap_or("all"))?;
            let room = if devices.is_null() { 0 } else { capacity };
            chosen.iter().take(room).enumerate().for_each(|(index, device)| devices.add(index).write(device.as_raw()));
            Ok(chosen.len())
        };
        guard(error, select).unwrap_or_default()
    }
}
