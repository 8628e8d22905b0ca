//! ggml's public CANN functions. `include/ggml-cann-rs.h` is generated from this file.

#![allow(non_camel_case_types)]

use crate::Cann;
use ggml_plugin_sdk::abi::{Api, sys};
use ggml_plugin_sdk::{Core, is_stream_of, plugin_init};
use std::ffi::{CStr, c_char};
use std::ptr::null_mut;

type ggml_backend_t = *mut sys::ggml_backend;
type ggml_backend_reg_t = *mut sys::ggml_backend_reg;
type ggml_backend_buffer_type_t = *mut sys::ggml_backend_buffer_type;

/// Runs `call` with the core's API and the device at `index`. Logs an error and returns `None` if the index is out of
/// range.
fn with_device<T>(index: i32, call: impl FnOnce(&Api, *mut sys::ggml_backend_device) -> T) -> Option<T> {
    let count = ggml_backend_cann_get_device_count();
    if !(0..count).contains(&index) {
        log::error!("CANN: there is no device {index}: the device count is {count}");
        return None;
    }
    let reg = ggml_backend_cann_reg();
    // SAFETY: the device count is positive, so `reg` is not null, and the registry entry is never freed. The index was
    // checked against that count.
    let device = unsafe { (*reg).iface.get_device?(reg, index as usize) };
    Some(call(Core::current().ok()?.api(), device))
}

/// Returns the backend's registry entry, or NULL if the CANN runtime cannot be started. The entry is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_cann_reg() -> ggml_backend_reg_t {
    plugin_init::<Cann>()
}

/// Creates a backend instance on a device, or returns NULL on failure. Free it with `ggml_backend_free`.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_cann_init(device: i32) -> ggml_backend_t {
    // SAFETY: `with_device` passes a registered device, which is never freed, and ggml accepts null parameters.
    with_device(device, |api, device| unsafe { (api.ggml_backend_dev_init)(device, std::ptr::null()) })
        .unwrap_or(null_mut())
}

/// Returns whether `backend` is an instance of this CANN backend.
///
/// # Safety
/// `backend` must be NULL, or a backend instance that has not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_is_cann(backend: ggml_backend_t) -> bool {
    // SAFETY: the caller guarantees that `backend` is null or live, which is all that `is_stream_of` requires.
    unsafe { is_stream_of::<Cann>(backend) }
}

/// Returns the buffer type for a device's memory, or NULL if there is no such device. It is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_cann_buffer_type(device: i32) -> ggml_backend_buffer_type_t {
    // SAFETY: `with_device` passes a registered device, which is never freed.
    with_device(device, |api, device| unsafe { (api.ggml_backend_dev_buffer_type)(device) }).unwrap_or(null_mut())
}

/// Returns the buffer type for pinned host memory, or NULL if there is no device. It is never freed.
/// With `GGML_CANN_NO_PINNED`, returns the ordinary CPU buffer type instead.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_cann_host_buffer_type() -> ggml_backend_buffer_type_t {
    // SAFETY: `with_device` passes a registered device, which is never freed. The CPU call takes no arguments.
    let host_type = with_device(0, |api, device| unsafe {
        let pinned = (api.ggml_backend_dev_host_buffer_type)(device);
        if pinned.is_null() { (api.ggml_backend_cpu_buffer_type)() } else { pinned }
    });
    host_type.unwrap_or(null_mut())
}

/// Returns the number of NPUs, or 0 if the CANN runtime is not available.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_cann_get_device_count() -> i32 {
    let reg = ggml_backend_cann_reg();
    // SAFETY: `reg` is null, which `as_ref` handles, or this plugin's registry entry, which is never freed.
    unsafe { reg.as_ref().and_then(|entry| entry.iface.get_device_count).map_or(0, |count| count(reg) as i32) }
}

/// Writes a device's description as a NUL-terminated string, truncated to fit. Writes an empty string if there is no
/// such device.
///
/// # Safety
/// `description` must be NULL, or writable for `description_size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_cann_get_device_description(
    device: i32,
    description: *mut c_char,
    description_size: usize,
) {
    // SAFETY: `with_device` passes a registered device. It is never freed, and neither is its description string.
    let text = with_device(device, |api, device| unsafe { CStr::from_ptr((api.ggml_backend_dev_description)(device)) });
    if !description.is_null() && description_size > 0 {
        let text = text.unwrap_or_default();
        let len = text.count_bytes().min(description_size - 1);
        // SAFETY: the pointer is not null, so the caller guarantees `description_size` writable bytes. `len` is less
        // than that, which leaves room for the NUL.
        unsafe {
            description.copy_from_nonoverlapping(text.as_ptr(), len);
            description.add(len).write(0);
        }
    }
}

/// Writes a device's free and total memory in bytes, or zeros on failure.
///
/// # Safety
/// `free` and `total` must each be NULL or point to a writable `size_t`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_cann_get_device_memory(device: i32, free: *mut usize, total: *mut usize) {
    let (mut free_bytes, mut total_bytes) = (0, 0);
    // SAFETY: `with_device` passes a registered device, and both output pointers refer to locals.
    with_device(device, |api, device| unsafe {
        (api.ggml_backend_dev_memory)(device, &mut free_bytes, &mut total_bytes)
    });
    for (target, bytes) in [(free, free_bytes), (total, total_bytes)] {
        if !target.is_null() {
            // SAFETY: the pointer is not null, so the caller guarantees that it points to a writable `usize`.
            unsafe { target.write(bytes) };
        }
    }
}
