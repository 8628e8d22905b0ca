//! A plugin's registry entry, the same in every layout.

use super::ggml_backend_device;
use std::ffi::{c_char, c_int, c_void};

pub type ggml_reg_get_name_t = Option<unsafe extern "C" fn(reg: *mut ggml_backend_reg) -> *const c_char>;
pub type ggml_reg_get_device_count_t = Option<unsafe extern "C" fn(reg: *mut ggml_backend_reg) -> usize>;
pub type ggml_reg_get_device_t =
    Option<unsafe extern "C" fn(reg: *mut ggml_backend_reg, index: usize) -> *mut ggml_backend_device>;
pub type ggml_reg_get_proc_address_t =
    Option<unsafe extern "C" fn(reg: *mut ggml_backend_reg, name: *const c_char) -> *mut c_void>;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ggml_backend_reg_i {
    pub get_name: ggml_reg_get_name_t,
    pub get_device_count: ggml_reg_get_device_count_t,
    pub get_device: ggml_reg_get_device_t,
    pub get_proc_address: ggml_reg_get_proc_address_t,
}

#[repr(C)]
pub struct ggml_backend_reg {
    pub api_version: c_int,
    pub iface: ggml_backend_reg_i,
    pub context: *mut c_void,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ggml_backend_feature {
    pub name: *const c_char,
    pub value: *const c_char,
}

pub type ggml_backend_init_t = unsafe extern "C" fn() -> *mut ggml_backend_reg;
pub type ggml_backend_score_t = unsafe extern "C" fn() -> c_int;
