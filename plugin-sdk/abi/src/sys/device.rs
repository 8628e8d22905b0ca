//! Devices and events, the same in every layout.

use super::{ggml_backend, ggml_backend_buffer, ggml_backend_buffer_type, ggml_backend_reg, ggml_tensor};
use std::ffi::{c_char, c_int, c_void};

/// A device's capabilities. Before ggml 0.20 `mmap_support` falls in the padding of `ggml_backend_dev_props`, so
/// writing it is harmless.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ggml_backend_dev_caps {
    pub r#async: bool,
    pub host_buffer: bool,
    pub buffer_from_host_ptr: bool,
    pub events: bool,
    pub mmap_support: bool,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ggml_backend_dev_props {
    pub name: *const c_char,
    pub description: *const c_char,
    pub memory_free: usize,
    pub memory_total: usize,
    pub r#type: c_int,
    pub device_id: *const c_char,
    pub caps: ggml_backend_dev_caps,
}

pub type ggml_device_get_name_t = Option<unsafe extern "C" fn(device: *mut ggml_backend_device) -> *const c_char>;
pub type ggml_device_get_description_t =
    Option<unsafe extern "C" fn(device: *mut ggml_backend_device) -> *const c_char>;
pub type ggml_device_get_memory_t =
    Option<unsafe extern "C" fn(device: *mut ggml_backend_device, free: *mut usize, total: *mut usize)>;
pub type ggml_device_get_type_t = Option<unsafe extern "C" fn(device: *mut ggml_backend_device) -> c_int>;
pub type ggml_device_get_props_t =
    Option<unsafe extern "C" fn(device: *mut ggml_backend_device, props: *mut ggml_backend_dev_props)>;
pub type ggml_device_init_backend_t =
    Option<unsafe extern "C" fn(device: *mut ggml_backend_device, params: *const c_char) -> *mut ggml_backend>;
pub type ggml_device_get_buffer_type_t =
    Option<unsafe extern "C" fn(device: *mut ggml_backend_device) -> *mut ggml_backend_buffer_type>;
pub type ggml_device_get_host_buffer_type_t =
    Option<unsafe extern "C" fn(device: *mut ggml_backend_device) -> *mut ggml_backend_buffer_type>;
pub type ggml_device_buffer_from_host_ptr_t = Option<
    unsafe extern "C" fn(
        device: *mut ggml_backend_device,
        memory: *mut c_void,
        size: usize,
        max_tensor_size: usize,
    ) -> *mut ggml_backend_buffer,
>;
pub type ggml_device_supports_op_t =
    Option<unsafe extern "C" fn(device: *mut ggml_backend_device, op: *const ggml_tensor) -> bool>;
pub type ggml_device_supports_buft_t =
    Option<unsafe extern "C" fn(device: *mut ggml_backend_device, buft: *mut ggml_backend_buffer_type) -> bool>;
pub type ggml_device_offload_op_t =
    Option<unsafe extern "C" fn(device: *mut ggml_backend_device, op: *const ggml_tensor) -> bool>;
pub type ggml_device_event_new_t =
    Option<unsafe extern "C" fn(device: *mut ggml_backend_device) -> *mut ggml_backend_event>;
pub type ggml_device_event_free_t =
    Option<unsafe extern "C" fn(device: *mut ggml_backend_device, event: *mut ggml_backend_event)>;
pub type ggml_device_event_synchronize_t =
    Option<unsafe extern "C" fn(device: *mut ggml_backend_device, event: *mut ggml_backend_event)>;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ggml_backend_device_i {
    pub get_name: ggml_device_get_name_t,
    pub get_description: ggml_device_get_description_t,
    pub get_memory: ggml_device_get_memory_t,
    pub get_type: ggml_device_get_type_t,
    pub get_props: ggml_device_get_props_t,
    pub init_backend: ggml_device_init_backend_t,
    pub get_buffer_type: ggml_device_get_buffer_type_t,
    pub get_host_buffer_type: ggml_device_get_host_buffer_type_t,
    pub buffer_from_host_ptr: ggml_device_buffer_from_host_ptr_t,
    pub supports_op: ggml_device_supports_op_t,
    pub supports_buft: ggml_device_supports_buft_t,
    pub offload_op: ggml_device_offload_op_t,
    pub event_new: ggml_device_event_new_t,
    pub event_free: ggml_device_event_free_t,
    pub event_synchronize: ggml_device_event_synchronize_t,
}

#[repr(C)]
pub struct ggml_backend_device {
    pub iface: ggml_backend_device_i,
    pub reg: *mut ggml_backend_reg,
    pub context: *mut c_void,
}

#[repr(C)]
pub struct ggml_backend_event {
    pub device: *mut ggml_backend_device,
    pub context: *mut c_void,
}
