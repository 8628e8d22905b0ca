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

/// Runs one of the core's functions on a device. An index that names none is logged.
fn with_device<T>(index: i32, call: impl FnOnce(&Api, *mut sys::ggml_backend_device) -> T) -> Option<T> {
    let count = ggml_backend_cann_get_device_count();
    if !(0..count).contains(&index) {
        log::error!("CANN: there is no device {index}: the device count is {count}");
        return None;
    }
    let reg = ggml_backend_cann_reg();
    // SAFETY: there are devices, so the entry exists, and the index is in range.
    let device = unsafe { (*reg).iface.get_device?(reg, index as usize) };
    Some(call(Core::current().ok()?.api(), device))
}

/// The backend's registry entry, or NULL when the runtime cannot be started. It is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_cann_reg() -> ggml_backend_reg_t {
    plugin_init::<Cann>()
}

/// A new stream on a device, or NULL on failure. Free it with `ggml_backend_free`.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_cann_init(device: i32) -> ggml_backend_t {
    // SAFETY: the device is live, and the parameters may be null.
    with_device(device, |api, device| unsafe { (api.ggml_backend_dev_init)(device, std::ptr::null()) })
        .unwrap_or(null_mut())
}

/// Whether a stream is one of this backend's.
///
/// # Safety
/// `backend` is NULL or live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_is_cann(backend: ggml_backend_t) -> bool {
    // SAFETY: the caller's contract.
    unsafe { is_stream_of::<Cann>(backend) }
}

/// The buffer type of a device's memory, or NULL when there is no such device. It is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_cann_buffer_type(device: i32) -> ggml_backend_buffer_type_t {
    // SAFETY: the device is live.
    with_device(device, |api, device| unsafe { (api.ggml_backend_dev_buffer_type)(device) }).unwrap_or(null_mut())
}

/// The buffer type of pinned system memory, or NULL when there is no device. It is never freed.
/// With `GGML_CANN_NO_PINNED` it is that of ordinary system memory.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_cann_host_buffer_type() -> ggml_backend_buffer_type_t {
    // SAFETY: the device is live.
    let host_type = with_device(0, |api, device| unsafe {
        let pinned = (api.ggml_backend_dev_host_buffer_type)(device);
        if pinned.is_null() { (api.ggml_backend_cpu_buffer_type)() } else { pinned }
    });
    host_type.unwrap_or(null_mut())
}

/// How many NPUs there are: 0 without the runtime.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_cann_get_device_count() -> i32 {
    let reg = ggml_backend_cann_reg();
    // SAFETY: the entry is null or ours.
    unsafe { reg.as_ref().and_then(|entry| entry.iface.get_device_count).map_or(0, |count| count(reg) as i32) }
}

/// Writes a device's description, cut to fit and terminated. It is empty when there is no such device.
///
/// # Safety
/// `description` is NULL, or has room for `description_size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_cann_get_device_description(
    device: i32,
    description: *mut c_char,
    description_size: usize,
) {
    // SAFETY: the device is live, and owns its description for good.
    let text = with_device(device, |api, device| unsafe { CStr::from_ptr((api.ggml_backend_dev_description)(device)) });
    if !description.is_null() && description_size > 0 {
        let text = text.unwrap_or_default();
        let len = text.count_bytes().min(description_size - 1);
        // SAFETY: the caller's contract.
        unsafe {
            description.copy_from_nonoverlapping(text.as_ptr(), len);
            description.add(len).write(0);
        }
    }
}

/// Writes a device's free and total memory in bytes: zeros on failure.
///
/// # Safety
/// Each pointer is NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_cann_get_device_memory(device: i32, free: *mut usize, total: *mut usize) {
    let (mut free_bytes, mut total_bytes) = (0, 0);
    // SAFETY: the device is live.
    with_device(device, |api, device| unsafe {
        (api.ggml_backend_dev_memory)(device, &mut free_bytes, &mut total_bytes)
    });
    for (target, bytes) in [(free, free_bytes), (total, total_bytes)] {
        if !target.is_null() {
            // SAFETY: the caller's contract.
            unsafe { target.write(bytes) };
        }
    }
}
