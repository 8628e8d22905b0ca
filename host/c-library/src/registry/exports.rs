//! Replacements for the 16 registry functions that `ggml-backend.h` declares and `libggml` defines.
//!
//! They never call each other by their exported names, because the dynamic linker may have bound those names to the
//! stock `libggml`.

use super::{mirror, search, shared, stock};
use crate::error::{invalid, logged};
use crate::marshal::{path, text};
use crate::{ggml_backend_dev_t, ggml_backend_reg_t, ggml_backend_t};
use ggml_host::{Backend, Device, DeviceType, Result};
use ggml_host::{call, escape};
use std::ffi::{CStr, c_char, c_int};

/// Forwards the call to the caller's stock registry and returns its result, if this library cannot replace that
/// registry. C++ exceptions from the stock function propagate to the caller.
macro_rules! leave_to_stock_if_unserved {
    ($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?) => {
        let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()).unwrap_or_default();
        if let Some(stock) = logged(|| Ok(stock::unserved()))
            // SAFETY: each use of the macro repeats the signature that `ggml-backend.h` declares for this name.
            && let Some(own) = unsafe { stock.module.function::<unsafe extern "C-unwind" fn($($type),*) $(-> $result)?>(name) }
        {
            // SAFETY: the stock function has the same preconditions as its replacement, and gets the same arguments.
            return unsafe { own($($argument),*) };
        }
    };
}

/// # Safety
/// `reg` must be NULL or a registry entry of the process's core that stays valid until the process exits.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_register(reg: ggml_backend_reg_t) {
    leave_to_stock_if_unserved!(ggml_backend_register(reg: ggml_backend_reg_t));
    if !reg.is_null() {
        // SAFETY: `reg` is not NULL, so the caller guarantees that it is a valid entry that stays loaded.
        logged(|| unsafe { shared().host.register_raw(reg) }.map(|_| mirror::publish(&shared().host)))
    }
}

/// # Safety
/// `device` must be a device of the process's core that stays valid until the process exits.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_device_register(device: ggml_backend_dev_t) {
    leave_to_stock_if_unserved!(ggml_backend_device_register(device: ggml_backend_dev_t));
    // SAFETY: the caller guarantees that `device` is valid and stays loaded.
    logged(|| unsafe { shared().host.register_device(device) }.map(|_| mirror::publish(&shared().host)))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ggml_backend_reg_count() -> usize {
    leave_to_stock_if_unserved!(ggml_backend_reg_count() -> usize);
    logged(|| Ok(mirror::counts_while_read().map_or_else(|| shared().host.backends().len(), |counts| counts.backends)))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ggml_backend_reg_get(index: usize) -> ggml_backend_reg_t {
    leave_to_stock_if_unserved!(ggml_backend_reg_get(index: usize) -> ggml_backend_reg_t);
    logged(|| at("ggml_backend_reg_get", &shared().host.backends(), index).map(Backend::as_raw))
}

/// # Safety
/// `name` must be a NUL-terminated string.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_reg_by_name(name: *const c_char) -> ggml_backend_reg_t {
    leave_to_stock_if_unserved!(ggml_backend_reg_by_name(name: *const c_char) -> ggml_backend_reg_t);
    // SAFETY: the caller guarantees that `name` is NUL-terminated.
    let name = unsafe { text(name) };
    logged(|| Ok(name.and_then(|name| Some(shared().host.backend_by_name(&name)?.as_raw())).unwrap_or_default()))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ggml_backend_dev_count() -> usize {
    leave_to_stock_if_unserved!(ggml_backend_dev_count() -> usize);
    let ours = || shared().host.registered_devices().len();
    logged(|| Ok(mirror::counts_while_read().map_or_else(ours, |counts| counts.devices)))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ggml_backend_dev_get(index: usize) -> ggml_backend_dev_t {
    leave_to_stock_if_unserved!(ggml_backend_dev_get(index: usize) -> ggml_backend_dev_t);
    logged(|| at("ggml_backend_dev_get", &shared().host.registered_devices(), index).map(Device::as_raw))
}

/// # Safety
/// `name` must be a NUL-terminated string.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_dev_by_name(name: *const c_char) -> ggml_backend_dev_t {
    leave_to_stock_if_unserved!(ggml_backend_dev_by_name(name: *const c_char) -> ggml_backend_dev_t);
    // SAFETY: the caller guarantees that `name` is NUL-terminated.
    logged(|| Ok(unsafe { by_name(name) }.map(|device| device.as_raw()).unwrap_or_default()))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ggml_backend_dev_by_type(device_type: c_int) -> ggml_backend_dev_t {
    leave_to_stock_if_unserved!(ggml_backend_dev_by_type(device_type: c_int) -> ggml_backend_dev_t);
    logged(|| Ok(by_type(device_type).map(|device| device.as_raw()).unwrap_or_default()))
}

/// # Safety
/// `name` must be a NUL-terminated string, and `params` NULL or a NUL-terminated string.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_init_by_name(name: *const c_char, params: *const c_char) -> ggml_backend_t {
    leave_to_stock_if_unserved!(ggml_backend_init_by_name(name: *const c_char, params: *const c_char) -> ggml_backend_t);
    // SAFETY: the caller guarantees that both strings are NULL or NUL-terminated.
    logged(|| unsafe { open(by_name(name), params) })
}

/// # Safety
/// `params` must be NULL or a NUL-terminated string.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_init_by_type(device_type: c_int, params: *const c_char) -> ggml_backend_t {
    leave_to_stock_if_unserved!(ggml_backend_init_by_type(device_type: c_int, params: *const c_char) -> ggml_backend_t);
    // SAFETY: the caller guarantees that `params` is NULL or NUL-terminated.
    logged(|| unsafe { open(by_type(device_type), params) })
}

/// Tries the next device if the best one fails to initialize.
#[unsafe(no_mangle)]
extern "C-unwind" fn ggml_backend_init_best() -> ggml_backend_t {
    leave_to_stock_if_unserved!(ggml_backend_init_best() -> ggml_backend_t);
    use DeviceType::{Cpu, Gpu, IntegratedGpu};
    logged(|| {
        let devices = shared().host.devices();
        let mut devices = devices.iter().filter(|device| matches!(device.device_type(), Gpu | IntegratedGpu | Cpu));
        let stream =
            devices.find_map(|device| device.stream().inspect_err(|error| log::warn!("{}", escape(error))).ok());
        Ok(stream.map(ggml_host::Stream::into_raw).unwrap_or_default())
    })
}

/// # Safety
/// `file` must be a NUL-terminated string.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_load(file: *const c_char) -> ggml_backend_reg_t {
    leave_to_stock_if_unserved!(ggml_backend_load(file: *const c_char) -> ggml_backend_reg_t);
    // SAFETY: the caller guarantees that `file` is NUL-terminated.
    let file = unsafe { path(file) }.ok_or_else(|| invalid("ggml_backend_load", "the path is empty"));
    let backend = logged(|| search::load_file(super::shared_for_loading(), &file?));
    search::note_single_file();
    backend.map(|backend| backend.as_raw()).unwrap_or_default()
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ggml_backend_unload(reg: ggml_backend_reg_t) {
    leave_to_stock_if_unserved!(ggml_backend_unload(reg: ggml_backend_reg_t));
    if logged(|| Ok(shared().unload(reg))) {
        search::forget_searches();
        mirror::withdraw(reg);
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ggml_backend_load_all() {
    leave_to_stock_if_unserved!(ggml_backend_load_all());
    load_all(None);
}

/// # Safety
/// `folder` must be NULL or a NUL-terminated string.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_load_all_from_path(folder: *const c_char) {
    leave_to_stock_if_unserved!(ggml_backend_load_all_from_path(folder: *const c_char));
    // SAFETY: the caller guarantees that `folder` is NULL or NUL-terminated.
    load_all(unsafe { path(folder) }.as_deref());
}

fn load_all(folder: Option<&std::path::Path>) {
    logged(|| {
        search::load_all(super::shared_for_loading(), folder);
        Ok(())
    })
}

/// Returns an error for an index past the end, where ggml would abort.
fn at<'a, T>(function: &'static str, list: &'a [T], index: usize) -> Result<&'a T> {
    list.get(index).ok_or_else(|| invalid(function, format!("the index is {index}, and the count {}", list.len())))
}

/// # Safety
/// `name` must be NULL or a NUL-terminated string.
unsafe fn by_name(name: *const c_char) -> Option<Device> {
    // SAFETY: the caller guarantees that `name` is NULL or NUL-terminated.
    shared().host.device_by_name(&unsafe { text(name) }?)
}

fn by_type(device_type: c_int) -> Option<Device> {
    shared().host.device_by_type(DeviceType::from_raw(device_type)?)
}

/// Initializes a backend on `device`, or returns NULL if there is no device.
///
/// # Safety
/// `params` must be NULL or a NUL-terminated string.
unsafe fn open(device: Option<Device>, params: *const c_char) -> Result<ggml_backend_t> {
    let Some(device) = device else { return Ok(std::ptr::null_mut()) };
    // SAFETY: a `Device` stays valid for the life of the process, and the caller guarantees that `params` is NULL or
    // NUL-terminated.
    call("opening a stream", || unsafe { (device.core().api().ggml_backend_dev_init)(device.as_raw(), params) })
}
