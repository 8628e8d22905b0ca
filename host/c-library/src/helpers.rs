//! Small jobs that every application without a scheduler has.

use crate::error::{ggml_host_error, guard, invalid};
use crate::marshal::{self, non_null};
use crate::{ggml_backend_buffer_t, ggml_backend_dev_t, ggml_backend_t};
use ggml_host::{BufferUsage, Core, Error, Graph, Result, Type};
use ggml_plugin_abi::sys::{ggml_backend_buffer_type, ggml_cgraph, ggml_context, ggml_tensor};
use std::ffi::c_int;

/// In place of an enum ggml_type: the device takes none of the types, or the call failed.
pub const GGML_HOST_TYPE_NONE: c_int = -1;

ggml_plugin_abi::function_table! {
    struct Functions {
        fn ggml_get_no_alloc(*mut ggml_context) -> bool;
        fn ggml_get_first_tensor(*const ggml_context) -> *mut ggml_tensor;
        fn ggml_get_next_tensor(*const ggml_context, *mut ggml_tensor) -> *mut ggml_tensor;
        fn ggml_backend_get_default_buffer_type(ggml_backend_t) -> *mut ggml_backend_buffer_type;
    }
}

/// Gives the backend's memory to every tensor of a no_alloc context that has none, and tags it as weights.
///
/// Free it with ggml_backend_buffer_free. NULL on failure, which includes a context with nothing to allocate.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_alloc_weights(
    context: *mut ggml_context,
    backend: ggml_backend_t,
    error: *mut *mut ggml_host_error,
) -> ggml_backend_buffer_t {
    // SAFETY: the header's contract.
    unsafe { guard(error, || allocate_weights(context, backend)).unwrap_or_default() }
}

/// Appends "#" and a number to each node's name that an input or an earlier node has too.
///
/// Returns how many were renamed, or -1 on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_make_names_unique(
    graph: *mut ggml_cgraph,
    error: *mut *mut ggml_host_error,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe {
        let rename =
            || Graph::make_names_unique_raw(Core::current()?, non_null("ggml_host_make_names_unique", "graph", graph)?);
        guard(error, rename).map_or(-1, |renamed| renamed as c_int)
    }
}

/// The first of BF16, F16 and F32 in which a device can multiply by a matrix of weights, as an enum ggml_type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_best_weight_type(
    device: ggml_backend_dev_t,
    error: *mut *mut ggml_host_error,
) -> c_int {
    // SAFETY: the header's contract.
    raw_type(unsafe { guard(error, || marshal::device("ggml_host_best_weight_type", device)?.best_weight_type()) })
}

/// The first of F16, BF16 and F32 that a device takes for the keys and values of flash attention, as an enum ggml_type.
///
/// With GGML_HOST_TYPE_NONE, attention has to be built from matrix products.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_flash_attention_type(
    device: ggml_backend_dev_t,
    head_size: usize,
    error: *mut *mut ggml_host_error,
) -> c_int {
    const NAME: &str = "ggml_host_flash_attention_type";
    // SAFETY: the header's contract.
    raw_type(unsafe { guard(error, || marshal::device(NAME, device)?.flash_attention_type(head_size)) })
}

fn raw_type(answer: Option<Option<Type>>) -> c_int {
    answer.flatten().map_or(GGML_HOST_TYPE_NONE, |ty| ty.0)
}

/// # Safety
/// Each argument is NULL or live.
unsafe fn allocate_weights(context: *mut ggml_context, backend: ggml_backend_t) -> Result<ggml_backend_buffer_t> {
    const NAME: &str = "ggml_host_alloc_weights";
    let (context, backend) = (non_null(NAME, "context", context)?, non_null(NAME, "backend", backend)?);
    let core = Core::current()?;
    let api = core.api();
    // SAFETY: the caller's contract, and the signatures are the same in every release.
    ggml_host::call("allocating weights", || unsafe {
        let lacking = |what: &str| Error::Unsupported { by: format!("ggml {}", core.version()), what: what.into() };
        let functions = Functions::load(core.module()).map_err(lacking)?;
        // ggml would abort.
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
