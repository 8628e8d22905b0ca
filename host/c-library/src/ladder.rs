//! `ggml_host_init_backend`, which loads plugins, picks a device and initializes its backend in one call.

use crate::error::{ggml_host_error, guard, invalid};
use crate::ggml_backend_t;
use crate::host::HostHandle;
use crate::marshal::{c_string, sized, text, texts};
use crate::options::{self, ggml_host_load_options};
use ggml_host::{Ladder, Result};
use std::ffi::{CString, c_char, c_int};

const NAME: &str = "ggml_host_ladder_options";

/// Controls how ggml_host_init_backend chooses a device.
#[repr(C)]
pub struct ggml_host_ladder_options {
    /// sizeof(ggml_host_ladder_options)
    pub struct_size: usize,
    /// The number of CPU threads, at most 512. Default: the number of CPUs available to the process.
    pub n_threads: c_int,
    /// If true, the call fails instead of trying other devices when `device` is missing or fails to initialize. The
    /// environment variable can then choose only among the devices that match `device`. If `device` is NULL, the device
    /// that the variable names is required.
    pub required: bool,
    /// If true, operations that the accelerator does not support run on the CPU: see ggml_host_init_fallback.
    pub fallback: bool,
    /// The application's preferred device, tried before the best one, in any form that ggml_host_select accepts.
    pub device: *const c_char,
    /// The environment variable with which the user picks a device. Default: "GGML_HOST_DEVICE".
    pub variable: *const c_char,
    /// Operations that always run on the CPU, such as "SOFT_MAX". A non-empty list implies `fallback`.
    pub deny: *const *const c_char,
    /// Environment variables to set before a backend is initialized, each as "BACKEND:NAME=VALUE". Each is set once,
    /// and never overrides the user's value. As with setenv, no other thread may use the environment during the call.
    pub env_defaults: *const *const c_char,
    /// The plugins to load first. Default: search the default folders, unless the host has already loaded plugins.
    pub load: *const ggml_host_load_options,
}

/// Initializes a backend on the first device that works: the user's choice, the application's choice, the best
/// accelerator, then the CPU.
///
/// Returns NULL on failure. Free the backend with ggml_backend_free.
///
/// `*summary` receives one line that says which device was chosen and why, or NULL on failure. Free the line with
/// ggml_host_string_free. If `summary` is NULL, the line goes to ggml's log instead.
///
/// # Safety
/// `host` must be NULL or valid. `options` must be NULL or hold struct_size bytes, with valid strings, lists and load
/// options. `summary` and `error` must be NULL or writable. If `env_defaults` is set, no other thread may use the
/// environment during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_init_backend(
    host: *mut HostHandle,
    options: *const ggml_host_ladder_options,
    summary: *mut *mut c_char,
    error: *mut *mut ggml_host_error,
) -> ggml_backend_t {
    // SAFETY: the caller guarantees that `host` and `options` are NULL or valid, that `summary` and `error` are NULL or
    // writable, and that no other thread uses the environment if there are `env_defaults`. All zeros are valid options.
    unsafe {
        if !summary.is_null() {
            summary.write(std::ptr::null_mut());
        }
        let start = || {
            let options = sized(NAME, options)?;
            let ladder = ladder_of(&options)?;
            ladder.prepare()?;
            let handle = HostHandle::for_loading(host);
            let ready = if options.load.is_null() && handle.has_loaded() {
                ladder.start_on(&handle.host)?
            } else {
                handle.load(|host| ladder.load_and_start(host, &options::read(options.load)?))?
            };
            match summary.as_mut() {
                Some(summary) => *summary = c_string(&ready.summary).into_raw(),
                None => log::info!("{}", ready.summary),
            }
            Ok(ready.stream.into_raw())
        };
        guard(error, start).unwrap_or_default()
    }
}

/// Frees a string whose ownership this library passed to the caller, such as ggml_host_init_backend's summary.
///
/// # Safety
/// `string` must be NULL or such a string with its length unchanged, and must not be used afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_string_free(string: *mut c_char) {
    if !string.is_null() {
        // SAFETY: this library hands out owned strings only through `CString::into_raw`, and the caller gives this one
        // up.
        drop(unsafe { CString::from_raw(string) });
    }
}

/// # Safety
/// The strings and lists in `options` must be NULL or properly terminated. If there are `env_defaults`, no other thread
/// may use the environment while the returned ladder starts.
unsafe fn ladder_of(options: &ggml_host_ladder_options) -> Result<Ladder> {
    let threads = options.n_threads;
    let threads = threads.try_into().map_err(|_| invalid(NAME, format!("n_threads is {threads}")))?;
    let mut ladder = Ladder::new().threads(threads).required(options.required).fallback(options.fallback);
    // SAFETY: the caller guarantees terminated strings and lists, and the exclusive use of the environment that
    // `env_default` requires.
    unsafe {
        ladder = text(options.device).into_iter().fold(ladder, Ladder::device);
        ladder = text(options.variable).into_iter().fold(ladder, Ladder::variable);
        ladder = texts(options.deny).into_iter().fold(ladder, Ladder::deny);
        for entry in texts(options.env_defaults) {
            let parts = entry.split_once('=').and_then(|(key, value)| Some((key.split_once(':')?, value)));
            let ((backend, name), value) =
                parts.ok_or_else(|| invalid(NAME, format!("the default {entry:?} is not BACKEND:NAME=VALUE")))?;
            ladder = ladder.env_default(backend, name.trim(), value);
        }
    }
    Ok(ladder)
}
