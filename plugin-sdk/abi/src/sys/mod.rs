//! The `#[repr(C)]` structs of ggml's backend interface, under ggml's own names.
//!
//! A struct that differs between releases has the letter of the first [`Layout`](crate::Layout) that uses it as a
//! suffix: `ggml_backend_i_b` serves layouts B, C and D. The name without a suffix is the opaque type for pointers. C
//! enums are plain integers, because a newer core may pass an unknown value.

// Names and fields mirror ggml's headers, which document them.
#![allow(non_camel_case_types, missing_docs)]

mod buffer;
mod buffer_type;
mod device;
mod registry;
mod stream;
mod tensor;

pub use buffer::*;
pub use buffer_type::*;
pub use device::*;
pub use registry::*;
pub use stream::*;
pub use tensor::*;

use std::ffi::{c_int, c_void};

pub type ggml_status = c_int;
pub const GGML_STATUS_ALLOC_FAILED: ggml_status = -2;
pub const GGML_STATUS_FAILED: ggml_status = -1;
pub const GGML_STATUS_SUCCESS: ggml_status = 0;
pub const GGML_STATUS_ABORTED: ggml_status = 1;

pub type ggml_log_level = c_int;
pub const GGML_LOG_LEVEL_DEBUG: ggml_log_level = 1;
pub const GGML_LOG_LEVEL_INFO: ggml_log_level = 2;
pub const GGML_LOG_LEVEL_WARN: ggml_log_level = 3;
pub const GGML_LOG_LEVEL_ERROR: ggml_log_level = 4;
pub const GGML_LOG_LEVEL_CONT: ggml_log_level = 5;

pub type ggml_abort_callback = Option<unsafe extern "C" fn(data: *mut c_void) -> bool>;

pub const GGML_MAX_N_THREADS: usize = 512;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ggml_threadpool_params {
    pub cpumask: [bool; GGML_MAX_N_THREADS],
    pub n_threads: c_int,
    pub prio: c_int,
    pub poll: u32,
    pub strict_cpu: bool,
    pub paused: bool,
}

#[repr(C)]
pub struct ggml_threadpool {
    _opaque: [u8; 0],
}
