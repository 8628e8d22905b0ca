//! The C API for loading plugins, registering backends and selecting devices.

use crate::error::{ggml_host_error, guard, invalid, logged};
use crate::marshal::{free, text};
use crate::options::{self, ggml_host_load_options};
use crate::{ggml_backend_dev_t, ggml_backend_reg_t, registry};
use ggml_host::{Device, EntryPoints, Host};
use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering};

/// A set of loaded backends and their devices.
///
/// Every function that takes a host also accepts NULL for the process-wide host. That is the host behind
/// ggml_backend_dev_count and ggml's other registry functions, which this library also exports.
#[derive(Default)]
pub struct HostHandle {
    pub host: Host,
    has_loaded: AtomicBool,
}

impl HostHandle {
    /// The host that `raw` points to, or the process-wide host for NULL.
    ///
    /// # Safety
    /// `raw` must be NULL or a host that is not freed during `'a`.
    pub unsafe fn of<'a>(raw: *const Self) -> &'a Self {
        // SAFETY: the caller guarantees that a non-NULL `raw` is valid for `'a`.
        unsafe { raw.as_ref() }.unwrap_or_else(|| registry::shared())
    }

    /// Like [`of`](Self::of), but never starts a plugin search, because the caller is about to run its own.
    ///
    /// # Safety
    /// `raw` must be NULL or a host that is not freed during `'a`.
    pub unsafe fn for_loading<'a>(raw: *const Self) -> &'a Self {
        // SAFETY: the caller guarantees that a non-NULL `raw` is valid for `'a`.
        unsafe { raw.as_ref() }.unwrap_or_else(|| registry::shared_for_loading())
    }

    pub fn has_loaded(&self) -> bool {
        self.has_loaded.load(Ordering::Acquire)
    }

    /// Runs `body`, which loads plugins, and on success records that this host has loaded.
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

/// Returns this library's version, as "MAJOR.MINOR.PATCH".
#[unsafe(no_mangle)]
pub extern "C" fn ggml_host_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Creates an empty host, independent of the process-wide one. Never returns NULL. Free it with ggml_host_free.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_host_new() -> *mut HostHandle {
    Box::into_raw(Box::default())
}

/// Frees a host. Its devices, and the backends and buffers created from them, remain valid.
///
/// # Safety
/// `host` must be NULL or come from ggml_host_new, and must not be used afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_free(host: *mut HostHandle) {
    // SAFETY: `host` is NULL or was boxed by `ggml_host_new`, and the caller gives it up.
    unsafe { free(host) }
}

/// Finds, probes, ranks and loads plugins. Returns false on failure. A faulty plugin does not fail the call: its
/// verdict is recorded in the host's report.
///
/// Call it again to load more plugins. After a failure, the plugins that were already loaded stay loaded.
///
/// # Safety
/// `host` must be NULL or valid. `options` must be NULL or hold struct_size bytes, with valid strings and lists.
/// `error` must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_load(
    host: *mut HostHandle,
    options: *const ggml_host_load_options,
    error: *mut *mut ggml_host_error,
) -> bool {
    // SAFETY: the caller guarantees that `host` and `options` are NULL or valid, and that `error` is NULL or writable.
    unsafe {
        let load = || {
            let options = options::read(options)?;
            HostHandle::for_loading(host).load(|host| host.load_more(&options))
        };
        guard(error, load).is_some()
    }
}

/// Validates and registers a backend that is linked into the program, such as ggml_backend_cpu_reg(). Returns false on
/// failure.
///
/// # Safety
/// `host` must be NULL or valid. `reg` must belong to the process's ggml core and stay valid until the process exits.
/// `error` must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_register(
    host: *mut HostHandle,
    reg: ggml_backend_reg_t,
    error: *mut *mut ggml_host_error,
) -> bool {
    // SAFETY: the caller guarantees that `host` is NULL or valid, that `reg` stays valid for the life of the process,
    // and that `error` is NULL or writable.
    unsafe { guard(error, || HostHandle::of(host).host.register_raw(reg)).is_some() }
}

/// Initializes and registers a plugin that is linked into the program, given its ggml_backend_init and
/// ggml_backend_score functions. `score` may be NULL.
///
/// Returns the registry entry, or NULL on failure, which includes a score of 0.
///
/// # Safety
/// `host` must be NULL or valid. `init` and `score` must follow ggml's plugin interface, and their code must stay
/// loaded. `error` must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_register_plugin(
    host: *mut HostHandle,
    init: Option<unsafe extern "C" fn() -> ggml_backend_reg_t>,
    score: Option<unsafe extern "C" fn() -> c_int>,
    error: *mut *mut ggml_host_error,
) -> ggml_backend_reg_t {
    // SAFETY: the caller guarantees that `init` and `score` are a plugin's entry points, that `host` is NULL or valid,
    // and that `error` is NULL or writable.
    unsafe {
        let register = || {
            let init = init.ok_or_else(|| invalid("ggml_host_register_plugin", "init is NULL"))?;
            let host = &HostHandle::of(host).host;
            Ok(registry::while_loading(|| host.register(EntryPoints::new(init, score)))?.as_raw())
        };
        guard(error, register).unwrap_or_default()
    }
}

/// Removes a backend and its devices from the host's lists. Returns false if the backend was not listed. Objects that
/// already use the backend remain valid.
///
/// # Safety
/// `host` must be NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_unload(host: *mut HostHandle, reg: ggml_backend_reg_t) -> bool {
    if host.is_null() {
        registry::forget_searches();
    }
    // SAFETY: the caller guarantees that `host` is NULL or valid. `reg` is only compared.
    logged(|| Ok(unsafe { HostHandle::of(host) }.unload(reg)))
}

/// Returns the number of devices.
///
/// # Safety
/// `host` must be NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_device_count(host: *const HostHandle) -> usize {
    // SAFETY: the caller guarantees that `host` is NULL or valid.
    logged(|| Ok(unsafe { HostHandle::of(host) }.host.devices().len()))
}

/// Returns the device at `index`, or NULL past the end. Devices are sorted best first: discrete GPUs, integrated GPUs,
/// CPUs, then auxiliary backends such as BLAS.
///
/// # Safety
/// `host` must be NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_device_get(host: *const HostHandle, index: usize) -> ggml_backend_dev_t {
    // SAFETY: the caller guarantees that `host` is NULL or valid.
    logged(|| Ok(unsafe { HostHandle::of(host) }.host.devices().get(index).map(Device::as_raw).unwrap_or_default()))
}

/// Returns the best device that matches `wanted`, ignoring case: "best" or NULL, an index, a type such as "gpu", a
/// device's name or id, or a backend's name.
///
/// Returns NULL on failure, and the error message then lists the available devices.
///
/// # Safety
/// `host` must be NULL or valid, `wanted` NULL or a string, and `error` NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_select(
    host: *const HostHandle,
    wanted: *const c_char,
    error: *mut *mut ggml_host_error,
) -> ggml_backend_dev_t {
    // SAFETY: the caller guarantees that `host` and `wanted` are NULL or valid, and that `error` is NULL or writable.
    unsafe {
        let select = || Ok(HostHandle::of(host).host.select(text(wanted).as_deref().unwrap_or("best"))?.as_raw());
        guard(error, select).unwrap_or_default()
    }
}

/// Finds every device that matches `wanted`, best first. NULL means "all". Hardware that several backends expose is
/// listed only once.
///
/// Writes up to `capacity` devices to `devices`, and returns the total number of matches, or 0 on failure.
///
/// # Safety
/// `host` must be NULL or valid, `wanted` NULL or a string, and `error` NULL or writable. `devices` must be NULL or
/// have room for `capacity` entries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_select_all(
    host: *const HostHandle,
    wanted: *const c_char,
    devices: *mut ggml_backend_dev_t,
    capacity: usize,
    error: *mut *mut ggml_host_error,
) -> usize {
    // SAFETY: the caller guarantees that `host`, `wanted` and `error` are NULL or valid. At most `capacity` entries are
    // written to `devices`, and none if it is NULL.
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
