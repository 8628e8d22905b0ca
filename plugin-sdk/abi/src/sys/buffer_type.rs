//! Buffer types: the allocators of buffers.

use super::{ggml_backend_buffer, ggml_backend_device, ggml_tensor};
use std::ffi::{c_char, c_int, c_void};

#[repr(C)]
pub struct ggml_backend_buffer_type {
    _opaque: [u8; 0],
}

pub type ggml_buft_get_name_t = Option<unsafe extern "C" fn(buft: *mut ggml_backend_buffer_type) -> *const c_char>;
pub type ggml_buft_alloc_buffer_t =
    Option<unsafe extern "C" fn(buft: *mut ggml_backend_buffer_type, size: usize) -> *mut ggml_backend_buffer>;
pub type ggml_buft_alloc_buffer_n_t = Option<
    unsafe extern "C" fn(
        buft: *mut ggml_backend_buffer_type,
        tensors: *mut *mut ggml_tensor,
        count: c_int,
    ) -> *mut ggml_backend_buffer,
>;
pub type ggml_buft_get_alignment_t = Option<unsafe extern "C" fn(buft: *mut ggml_backend_buffer_type) -> usize>;
pub type ggml_buft_get_max_size_t = Option<unsafe extern "C" fn(buft: *mut ggml_backend_buffer_type) -> usize>;
pub type ggml_buft_get_alloc_size_t =
    Option<unsafe extern "C" fn(buft: *mut ggml_backend_buffer_type, tensor: *const ggml_tensor) -> usize>;
pub type ggml_buft_get_alloc_size_n_t = Option<
    unsafe extern "C" fn(buft: *mut ggml_backend_buffer_type, tensors: *mut *mut ggml_tensor, count: c_int) -> usize,
>;
pub type ggml_buft_is_host_t = Option<unsafe extern "C" fn(buft: *mut ggml_backend_buffer_type) -> bool>;

/// Layouts A and B.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ggml_backend_buffer_type_i_a {
    pub get_name: ggml_buft_get_name_t,
    pub alloc_buffer: ggml_buft_alloc_buffer_t,
    pub get_alignment: ggml_buft_get_alignment_t,
    pub get_max_size: ggml_buft_get_max_size_t,
    pub get_alloc_size: ggml_buft_get_alloc_size_t,
    pub is_host: ggml_buft_is_host_t,
}

#[repr(C)]
pub struct ggml_backend_buffer_type_a {
    pub iface: ggml_backend_buffer_type_i_a,
    pub device: *mut ggml_backend_device,
    pub context: *mut c_void,
}

/// Layouts C and D.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ggml_backend_buffer_type_i_c {
    pub get_name: ggml_buft_get_name_t,
    pub alloc_buffer: ggml_buft_alloc_buffer_t,
    pub alloc_buffer_n: ggml_buft_alloc_buffer_n_t,
    pub get_alignment: ggml_buft_get_alignment_t,
    pub get_max_size: ggml_buft_get_max_size_t,
    pub get_alloc_size: ggml_buft_get_alloc_size_t,
    pub get_alloc_size_n: ggml_buft_get_alloc_size_n_t,
    pub is_host: ggml_buft_is_host_t,
}

#[repr(C)]
pub struct ggml_backend_buffer_type_c {
    pub iface: ggml_backend_buffer_type_i_c,
    pub device: *mut ggml_backend_device,
    pub context: *mut c_void,
}
