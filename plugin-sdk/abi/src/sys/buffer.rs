//! Buffers: blocks of a device's memory.

use super::{ggml_backend_buffer_type, ggml_status, ggml_tensor};
use std::ffi::{c_int, c_void};

#[repr(C)]
pub struct ggml_backend_buffer {
    _opaque: [u8; 0],
}

pub type ggml_buffer_free_buffer_t = Option<unsafe extern "C" fn(buffer: *mut ggml_backend_buffer)>;
pub type ggml_buffer_get_base_t = Option<unsafe extern "C" fn(buffer: *mut ggml_backend_buffer) -> *mut c_void>;
pub type ggml_buffer_init_tensor_t =
    Option<unsafe extern "C" fn(buffer: *mut ggml_backend_buffer, tensor: *mut ggml_tensor) -> ggml_status>;
pub type ggml_buffer_memset_tensor_t = Option<
    unsafe extern "C" fn(
        buffer: *mut ggml_backend_buffer,
        tensor: *mut ggml_tensor,
        value: u8,
        offset: usize,
        size: usize,
    ),
>;
pub type ggml_buffer_set_tensor_t = Option<
    unsafe extern "C" fn(
        buffer: *mut ggml_backend_buffer,
        tensor: *mut ggml_tensor,
        data: *const c_void,
        offset: usize,
        size: usize,
    ),
>;
pub type ggml_buffer_get_tensor_t = Option<
    unsafe extern "C" fn(
        buffer: *mut ggml_backend_buffer,
        tensor: *const ggml_tensor,
        data: *mut c_void,
        offset: usize,
        size: usize,
    ),
>;
pub type ggml_buffer_set_tensor_2d_t = Option<
    unsafe extern "C" fn(
        buffer: *mut ggml_backend_buffer,
        tensor: *mut ggml_tensor,
        data: *const c_void,
        offset: usize,
        size: usize,
        copies: usize,
        tensor_stride: usize,
        data_stride: usize,
    ),
>;
pub type ggml_buffer_get_tensor_2d_t = Option<
    unsafe extern "C" fn(
        buffer: *mut ggml_backend_buffer,
        tensor: *const ggml_tensor,
        data: *mut c_void,
        offset: usize,
        size: usize,
        copies: usize,
        tensor_stride: usize,
        data_stride: usize,
    ),
>;
pub type ggml_buffer_cpy_tensor_t = Option<
    unsafe extern "C" fn(buffer: *mut ggml_backend_buffer, src: *const ggml_tensor, dst: *mut ggml_tensor) -> bool,
>;
pub type ggml_buffer_clear_t = Option<unsafe extern "C" fn(buffer: *mut ggml_backend_buffer, value: u8)>;
pub type ggml_buffer_reset_t = Option<unsafe extern "C" fn(buffer: *mut ggml_backend_buffer)>;
pub type ggml_buffer_set_tensor_n_t = Option<
    unsafe extern "C" fn(
        buffer: *mut ggml_backend_buffer,
        tensors: *const *mut ggml_tensor,
        data: *const *const c_void,
        offsets: *const usize,
        sizes: *const usize,
        count: usize,
    ),
>;
pub type ggml_buffer_get_tensor_n_t = Option<
    unsafe extern "C" fn(
        buffer: *mut ggml_backend_buffer,
        tensors: *const *const ggml_tensor,
        data: *const *mut c_void,
        offsets: *const usize,
        sizes: *const usize,
        count: usize,
    ),
>;
pub type ggml_buffer_cpy_tensor_n_t = Option<
    unsafe extern "C" fn(
        buffer: *mut ggml_backend_buffer,
        srcs: *const *const ggml_tensor,
        dsts: *const *mut ggml_tensor,
        count: usize,
    ) -> bool,
>;

/// Layout A.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ggml_backend_buffer_i_a {
    pub free_buffer: ggml_buffer_free_buffer_t,
    pub get_base: ggml_buffer_get_base_t,
    pub init_tensor: ggml_buffer_init_tensor_t,
    pub memset_tensor: ggml_buffer_memset_tensor_t,
    pub set_tensor: ggml_buffer_set_tensor_t,
    pub get_tensor: ggml_buffer_get_tensor_t,
    pub cpy_tensor: ggml_buffer_cpy_tensor_t,
    pub clear: ggml_buffer_clear_t,
    pub reset: ggml_buffer_reset_t,
}

#[repr(C)]
pub struct ggml_backend_buffer_a {
    pub iface: ggml_backend_buffer_i_a,
    pub buft: *mut ggml_backend_buffer_type,
    pub context: *mut c_void,
    pub size: usize,
    pub usage: c_int,
}

/// Layouts B and C.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ggml_backend_buffer_i_b {
    pub free_buffer: ggml_buffer_free_buffer_t,
    pub get_base: ggml_buffer_get_base_t,
    pub init_tensor: ggml_buffer_init_tensor_t,
    pub memset_tensor: ggml_buffer_memset_tensor_t,
    pub set_tensor: ggml_buffer_set_tensor_t,
    pub get_tensor: ggml_buffer_get_tensor_t,
    pub set_tensor_2d: ggml_buffer_set_tensor_2d_t,
    pub get_tensor_2d: ggml_buffer_get_tensor_2d_t,
    pub cpy_tensor: ggml_buffer_cpy_tensor_t,
    pub clear: ggml_buffer_clear_t,
    pub reset: ggml_buffer_reset_t,
}

#[repr(C)]
pub struct ggml_backend_buffer_b {
    pub iface: ggml_backend_buffer_i_b,
    pub buft: *mut ggml_backend_buffer_type,
    pub context: *mut c_void,
    pub size: usize,
    pub usage: c_int,
}

/// Layout D.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ggml_backend_buffer_i_d {
    pub free_buffer: ggml_buffer_free_buffer_t,
    pub get_base: ggml_buffer_get_base_t,
    pub init_tensor: ggml_buffer_init_tensor_t,
    pub memset_tensor: ggml_buffer_memset_tensor_t,
    pub set_tensor: ggml_buffer_set_tensor_t,
    pub get_tensor: ggml_buffer_get_tensor_t,
    pub set_tensor_2d: ggml_buffer_set_tensor_2d_t,
    pub get_tensor_2d: ggml_buffer_get_tensor_2d_t,
    pub cpy_tensor: ggml_buffer_cpy_tensor_t,
    pub clear: ggml_buffer_clear_t,
    pub reset: ggml_buffer_reset_t,
    pub set_tensor_n: ggml_buffer_set_tensor_n_t,
    pub get_tensor_n: ggml_buffer_get_tensor_n_t,
    pub cpy_tensor_n: ggml_buffer_cpy_tensor_n_t,
}

#[repr(C)]
pub struct ggml_backend_buffer_d {
    pub iface: ggml_backend_buffer_i_d,
    pub buft: *mut ggml_backend_buffer_type,
    pub context: *mut c_void,
    pub size: usize,
    pub usage: c_int,
}
