//! The one call.

use crate::error::{ggml_host_error, guard, invalid};
use crate::ggml_backend_t;
use crate::host::HostHandle;
use crate::marshal::{c_string, sized, text, texts};
use crate::options::{self, ggml_host_load_options};
use ggml_host::{Ladder, Result};
use std::ffi::{CString, c_char, c_int};

const NAME: &str = "ggml_host_ladder_options";

/// How ggml_host_init_backend chooses.
#[repr(C)]
pub struct ggml_host_ladder_options {
    /// sizeof(ggml_host_ladder_options)
    pub struct_size: usize,
    /// How many threads the CPU computes with, up to 512. Default: as many as the process can run at once.
    pub n_threads: c_int,
    /// Fails, in place of going down a rung, when `device` is missing or does not start. The user's variable can then
    /// pick only among the devices that `device` means. Without `device`, the one that the variable names is required.
    pub required: bool,
    /// Gives an accelerator the CPU for what it does not support: see ggml_host_init_fallback.
    pub fallback: bool,
    /// A device to try before the best one: anything that ggml_host_select takes.
    pub device: *const c_char,
    /// The variable with which the user picks a device. Default: "GGML_HOST_DEVICE".
    pub variable: *const c_char,
    /// Operations that always go to the CPU, such as "SOFT_MAX". Any entry turns the fallback on.
    pub deny: *const *const c_char,
    /// Variables to set before a backend starts, once and never over the user's own, each as "BACKEND:NAME=VALUE".
    /// As with setenv, no other thread may use the environment meanwhile.
    pub env_defaults: *const *const c_char,
    /// What to load first. Default: the default places, unless the host has loaded before.
    pub load: *const ggml_host_load_options,
}

/// Brings up a backend: the user's choice, else the application's, else the best accelerator, else the CPU.
///
/// Free it with ggml_backend_free. NULL on failure. Unless `summary` is NULL, it gets one line that says which device
/// and why, for ggml_host_string_free, or NULL on failure. Otherwise that line goes to ggml's log.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_init_backend(
    host: *mut HostHandle,
    options: *const ggml_host_ladder_options,
    summary: *mut *mut c_char,
    error: *mut *mut ggml_host_error,
) -> ggml_backend_t {
    // SAFETY: the header's contract.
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

/// Frees a string that this library gave away.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_string_free(string: *mut c_char) {
    if !string.is_null() {
        // SAFETY: it came from `CString::into_raw`.
        drop(unsafe { CString::from_raw(string) });
    }
}

/// # Safety
/// The options follow the header.
unsafe fn ladder_of(options: &ggml_host_ladder_options) -> Result<Ladder> {
    let threads = options.n_threads;
    let threads = threads.try_into().map_err(|_| invalid(NAME, format!("n_threads is {threads}")))?;
    let mut ladder = Ladder::new().threads(threads).required(options.required).fallback(options.fallback);
    // SAFETY: the caller's contract, which for the defaults is the one that the header states.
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
