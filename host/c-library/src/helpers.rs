//! Helpers for applications that run graphs without ggml's scheduler.

use crate::error::{ggml_host_error, guard, invalid};
use crate::marshal::{self, non_null};
use crate::{ggml_backend_buffer_t, ggml_backend_dev_t, ggml_backend_t};
use ggml_host::{BufferUsage, Core, Error, Graph, Result, Type};
use ggml_plugin_abi::sys::{ggml_backend_buffer_type, ggml_cgraph, ggml_context, ggml_tensor};
use std::ffi::c_int;

/// Returned instead of an enum ggml_type when the device supports none of the candidate types, or the call failed.
pub const GGML_HOST_TYPE_NONE: c_int = -1;

ggml_plugin_abi::function_table! {
    struct Functions {
        fn ggml_get_no_alloc(*mut ggml_context) -> bool;
        fn ggml_get_first_tensor(*const ggml_context) -> *mut ggml_tensor;
        fn ggml_get_next_tensor(*const ggml_context, *mut ggml_tensor) -> *mut ggml_tensor;
        fn ggml_backend_get_default_buffer_type(ggml_backend_t) -> *mut ggml_backend_buffer_type;
    }
}

/// Allocates a buffer on `backend` for all unallocated tensors of a no_alloc context, and marks it as holding weights.
///
/// Returns NULL on failure, which includes a context with nothing to allocate. Free the buffer with
/// ggml_backend_buffer_free.
///
/// # Safety
/// `context` and `backend` must each be NULL, which is an error, or a valid object of the process's ggml core. No other
/// thread may use the context during the call. `error` must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_alloc_weights(
    context: *mut ggml_context,
    backend: ggml_backend_t,
    error: *mut *mut ggml_host_error,
) -> ggml_backend_buffer_t {
    // SAFETY: the caller guarantees that `context` and `backend` are NULL or valid, that the context is not shared, and
    // that `error` is NULL or writable.
    unsafe { guard(error, || allocate_weights(context, backend)).unwrap_or_default() }
}

/// Makes a graph's node names unique, by appending "#" and a number to each name that an input or an earlier node
/// already has.
///
/// Returns the number of nodes renamed, or -1 on failure.
///
/// # Safety
/// `graph` must be NULL, which is an error, or a valid graph of the process's ggml core that no other thread is using.
/// `error` must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_make_names_unique(
    graph: *mut ggml_cgraph,
    error: *mut *mut ggml_host_error,
) -> c_int {
    // SAFETY: a NULL graph is rejected, and the caller guarantees that any other is valid and not shared, and that
    // `error` is NULL or writable.
    unsafe {
        let rename =
            || Graph::make_names_unique_raw(Core::current()?, non_null("ggml_host_make_names_unique", "graph", graph)?);
        guard(error, rename).map_or(-1, |renamed| renamed as c_int)
    }
}

/// Returns the first of BF16, F16 and F32 that the device supports for matmul weights, as an enum ggml_type, or
/// GGML_HOST_TYPE_NONE.
///
/// # Safety
/// `device` must be NULL, which is an error, or a device of the process's ggml core. `error` must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_best_weight_type(
    device: ggml_backend_dev_t,
    error: *mut *mut ggml_host_error,
) -> c_int {
    // SAFETY: the caller guarantees that `device` is NULL or valid, and that `error` is NULL or writable.
    raw_type(unsafe { guard(error, || marshal::device("ggml_host_best_weight_type", device)?.best_weight_type()) })
}

/// Returns the first of F16, BF16 and F32 that the device supports for the KV cache in flash attention with this head
/// size, as an enum ggml_type.
///
/// If the result is GGML_HOST_TYPE_NONE, build attention from matmuls instead.
///
/// # Safety
/// `device` must be NULL, which is an error, or a device of the process's ggml core. `error` must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_flash_attention_type(
    device: ggml_backend_dev_t,
    head_size: usize,
    error: *mut *mut ggml_host_error,
) -> c_int {
    const NAME: &str = "ggml_host_flash_attention_type";
    // SAFETY: the caller guarantees that `device` is NULL or valid, and that `error` is NULL or writable.
    raw_type(unsafe { guard(error, || marshal::device(NAME, device)?.flash_attention_type(head_size)) })
}

fn raw_type(answer: Option<Option<Type>>) -> c_int {
    answer.flatten().map_or(GGML_HOST_TYPE_NONE, |ty| ty.0)
}

/// # Safety
/// Each argument must be NULL or a valid object of the current core, and no other thread may be using the context.
unsafe fn allocate_weights(context: *mut ggml_context, backend: ggml_backend_t) -> Result<ggml_backend_buffer_t> {
    const NAME: &str = "ggml_host_alloc_weights";
    let (context, backend) = (non_null(NAME, "context", context)?, non_null(NAME, "backend", backend)?);
    let core = Core::current()?;
    let api = core.api();
    // SAFETY: neither pointer is NULL, so the caller guarantees that both are valid, and with them the context's
    // tensors. The signatures in `Functions` are the same in every ggml release.
    ggml_host::call("allocating weights", || unsafe {
        let lacking = |what: &str| Error::Unsupported { by: format!("ggml {}", core.version()), what: what.into() };
        let functions = Functions::load(core.module()).map_err(lacking)?;
        // ggml aborts when asked to allocate the tensors of a context without `no_alloc`.
        if !(functions.ggml_get_no_alloc)(context) {
            return Err(invalid(NAME, "the context must be made with no_alloc"));
        }
        let mut bytes = 0_usize;
        let mut tensor = (functions.ggml_get_first_tensor)(context);
        while !tensor.is_null() {
            if (*tensor).data.is_null() && (*tensor).view_src.is_null() {
                bytes = bytes.saturating_add((api.ggml_nbytes)(tensor));
            }
            tensor = (functions.ggml_get_next_tensor)(context, tensor);
        }
        if bytes == 0 {
            return Err(invalid(NAME, "no tensor of the context needs memory"));
        }
        let memory = (functions.ggml_backend_get_default_buffer_type)(backend);
        let buffer = (api.ggml_backend_alloc_ctx_tensors_from_buft)(context, memory);
        if buffer.is_null() {
            let name = (api.ggml_backend_buft_name)(memory);
            let buffer_type = marshal::text(name).unwrap_or_default();
            return Err(Error::OutOfMemory { buffer_type, what: format!("{bytes} bytes of weights") });
        }
        (api.ggml_backend_buffer_set_usage)(buffer, BufferUsage::Weights.to_raw());
        Ok(buffer)
    })?
}
