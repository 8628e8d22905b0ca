//! Streams, which ggml calls backends.

use super::{ggml_backend_device, ggml_backend_event, ggml_cgraph, ggml_status, ggml_tensor};
use std::ffi::{c_char, c_void};

#[repr(C)]
pub struct ggml_backend {
    _opaque: [u8; 0],
}

pub type ggml_guid = [u8; 16];

#[repr(C)]
pub struct ggml_backend_graph_optimize_params {
    pub add_alloc_dep:
        Option<unsafe extern "C" fn(user_data: *mut c_void, tensor: *mut ggml_tensor, until: *mut ggml_tensor)>,
    pub user_data: *mut c_void,
}

pub type ggml_stream_get_name_t = Option<unsafe extern "C" fn(backend: *mut ggml_backend) -> *const c_char>;
pub type ggml_stream_free_t = Option<unsafe extern "C" fn(backend: *mut ggml_backend)>;
pub type ggml_stream_set_tensor_async_t = Option<
    unsafe extern "C" fn(
        backend: *mut ggml_backend,
        tensor: *mut ggml_tensor,
        data: *const c_void,
        offset: usize,
        size: usize,
    ),
>;
pub type ggml_stream_get_tensor_async_t = Option<
    unsafe extern "C" fn(
        backend: *mut ggml_backend,
        tensor: *const ggml_tensor,
        data: *mut c_void,
        offset: usize,
        size: usize,
    ),
>;
pub type ggml_stream_set_tensor_2d_async_t = Option<
    unsafe extern "C" fn(
        backend: *mut ggml_backend,
        tensor: *mut ggml_tensor,
        data: *const c_void,
        offset: usize,
        size: usize,
        copies: usize,
        tensor_stride: usize,
        data_stride: usize,
    ),
>;
pub type ggml_stream_get_tensor_2d_async_t = Option<
    unsafe extern "C" fn(
        backend: *mut ggml_backend,
        tensor: *const ggml_tensor,
        data: *mut c_void,
        offset: usize,
        size: usize,
        copies: usize,
        tensor_stride: usize,
        data_stride: usize,
    ),
>;
pub type ggml_stream_cpy_tensor_async_t = Option<
    unsafe extern "C" fn(
        backend: *mut ggml_backend,
        dst_backend: *mut ggml_backend,
        src: *const ggml_tensor,
        dst: *mut ggml_tensor,
    ) -> bool,
>;
pub type ggml_stream_synchronize_t = Option<unsafe extern "C" fn(backend: *mut ggml_backend)>;
pub type ggml_stream_graph_plan_create_t =
    Option<unsafe extern "C" fn(backend: *mut ggml_backend, graph: *const ggml_cgraph) -> *mut c_void>;
pub type ggml_stream_graph_plan_free_t = Option<unsafe extern "C" fn(backend: *mut ggml_backend, plan: *mut c_void)>;
pub type ggml_stream_graph_plan_update_t =
    Option<unsafe extern "C" fn(backend: *mut ggml_backend, plan: *mut c_void, graph: *const ggml_cgraph)>;
pub type ggml_stream_graph_plan_compute_t =
    Option<unsafe extern "C" fn(backend: *mut ggml_backend, plan: *mut c_void) -> ggml_status>;
pub type ggml_stream_graph_compute_t =
    Option<unsafe extern "C" fn(backend: *mut ggml_backend, graph: *mut ggml_cgraph) -> ggml_status>;
pub type ggml_stream_event_record_t =
    Option<unsafe extern "C" fn(backend: *mut ggml_backend, event: *mut ggml_backend_event)>;
pub type ggml_stream_event_wait_t =
    Option<unsafe extern "C" fn(backend: *mut ggml_backend, event: *mut ggml_backend_event)>;
/// Cores of layouts A and B pass no `params`, so there the argument holds garbage and must not be read.
pub type ggml_stream_graph_optimize_t = Option<
    unsafe extern "C" fn(
        backend: *mut ggml_backend,
        graph: *mut ggml_cgraph,
        params: *mut ggml_backend_graph_optimize_params,
    ),
>;

/// Layout A.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ggml_backend_i_a {
    pub get_name: ggml_stream_get_name_t,
    pub free: ggml_stream_free_t,
    pub set_tensor_async: ggml_stream_set_tensor_async_t,
    pub get_tensor_async: ggml_stream_get_tensor_async_t,
    pub cpy_tensor_async: ggml_stream_cpy_tensor_async_t,
    pub synchronize: ggml_stream_synchronize_t,
    pub graph_plan_create: ggml_stream_graph_plan_create_t,
    pub graph_plan_free: ggml_stream_graph_plan_free_t,
    pub graph_plan_update: ggml_stream_graph_plan_update_t,
    pub graph_plan_compute: ggml_stream_graph_plan_compute_t,
    pub graph_compute: ggml_stream_graph_compute_t,
    pub event_record: ggml_stream_event_record_t,
    pub event_wait: ggml_stream_event_wait_t,
    pub graph_optimize: ggml_stream_graph_optimize_t,
}

#[repr(C)]
pub struct ggml_backend_a {
    pub guid: *const ggml_guid,
    pub iface: ggml_backend_i_a,
    pub device: *mut ggml_backend_device,
    pub context: *mut c_void,
}

/// Layouts B to D.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ggml_backend_i_b {
    pub get_name: ggml_stream_get_name_t,
    pub free: ggml_stream_free_t,
    pub set_tensor_async: ggml_stream_set_tensor_async_t,
    pub get_tensor_async: ggml_stream_get_tensor_async_t,
    pub set_tensor_2d_async: ggml_stream_set_tensor_2d_async_t,
    pub get_tensor_2d_async: ggml_stream_get_tensor_2d_async_t,
    pub cpy_tensor_async: ggml_stream_cpy_tensor_async_t,
    pub synchronize: ggml_stream_synchronize_t,
    pub graph_plan_create: ggml_stream_graph_plan_create_t,
    pub graph_plan_free: ggml_stream_graph_plan_free_t,
    pub graph_plan_update: ggml_stream_graph_plan_update_t,
    pub graph_plan_compute: ggml_stream_graph_plan_compute_t,
    pub graph_compute: ggml_stream_graph_compute_t,
    pub event_record: ggml_stream_event_record_t,
    pub event_wait: ggml_stream_event_wait_t,
    pub graph_optimize: ggml_stream_graph_optimize_t,
}

#[repr(C)]
pub struct ggml_backend_b {
    pub guid: *const ggml_guid,
    pub iface: ggml_backend_i_b,
    pub device: *mut ggml_backend_device,
    pub context: *mut c_void,
}
