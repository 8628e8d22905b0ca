//! Tensors, graphs and their types.

use super::ggml_backend_buffer;
use std::ffi::{c_char, c_int, c_void};

pub const GGML_MAX_DIMS: usize = 4;
pub const GGML_MAX_SRC: usize = 10;
pub const GGML_MAX_OP_PARAM_WORDS: usize = 16;

pub const GGML_TENSOR_FLAG_INPUT: i32 = 1;
pub const GGML_TENSOR_FLAG_OUTPUT: i32 = 2;
pub const GGML_TENSOR_FLAG_COMPUTE: i32 = 16;

/// The leading fields of a tensor. The offsets of the fields after `data` depend on the build option `GGML_MAX_NAME`,
/// so never copy or allocate a tensor through this type.
#[repr(C)]
// With 32-bit pointers ggml aligns its objects to only 4 bytes, and the tensor's name follows `data` without padding.
#[cfg_attr(target_pointer_width = "32", repr(packed(4)))]
pub struct ggml_tensor {
    pub r#type: c_int,
    pub buffer: *mut ggml_backend_buffer,
    pub ne: [i64; GGML_MAX_DIMS],
    pub nb: [usize; GGML_MAX_DIMS],
    pub op: c_int,
    pub op_params: [i32; GGML_MAX_OP_PARAM_WORDS],
    pub flags: i32,
    pub src: [*mut ggml_tensor; GGML_MAX_SRC],
    pub view_src: *mut ggml_tensor,
    pub view_offs: usize,
    pub data: *mut c_void,
}

#[repr(C)]
pub struct ggml_context {
    _opaque: [u8; 0],
}

#[repr(C)]
pub struct ggml_cgraph {
    _opaque: [u8; 0],
}

#[repr(C)]
pub struct ggml_hash_set {
    pub size: usize,
    pub used: *mut u32,
    pub keys: *mut *mut ggml_tensor,
}

/// Private to ggml: read it only where [`Quirks::use_counts`](crate::Quirks::use_counts) holds.
#[repr(C)]
pub struct ggml_cgraph_a {
    pub size: c_int,
    pub n_nodes: c_int,
    pub n_leafs: c_int,
    pub nodes: *mut *mut ggml_tensor,
    pub grads: *mut *mut ggml_tensor,
    pub grad_accs: *mut *mut ggml_tensor,
    pub leafs: *mut *mut ggml_tensor,
    pub use_counts: *mut i32,
    pub visited_hash_set: ggml_hash_set,
    pub order: c_int,
}

/// Private to ggml: read it only where [`Quirks::graph_uid`](crate::Quirks::graph_uid) holds.
#[repr(C)]
#[cfg_attr(target_pointer_width = "32", repr(packed(4)))]
pub struct ggml_cgraph_b {
    pub start: ggml_cgraph_a,
    pub uid: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ggml_init_params {
    pub mem_size: usize,
    pub mem_buffer: *mut c_void,
    pub no_alloc: bool,
}

#[repr(C)]
pub struct ggml_type_traits {
    pub type_name: *const c_char,
    pub blck_size: i64,
    pub blck_size_interleave: i64,
    pub type_size: usize,
    pub is_quantized: bool,
    pub to_float: Option<unsafe extern "C" fn(blocks: *const c_void, values: *mut f32, count: i64)>,
    pub from_float_ref: Option<unsafe extern "C" fn(values: *const f32, blocks: *mut c_void, count: i64)>,
}
