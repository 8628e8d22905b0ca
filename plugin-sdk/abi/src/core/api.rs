//! The functions of the ggml core that every supported release exports.

use crate::sys::*;
use std::ffi::{c_char, c_int, c_void};

/// Declares a struct of C function pointers, with a `load` function that finds each one by name in a
/// [`Module`](crate::Module).
///
/// The pointers are `C-unwind` because the core and its plugins are C++: an exception must be able to unwind to the
/// host, which catches it.
#[macro_export]
macro_rules! function_table {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $table:ident { $(fn $name:ident($($argument:ty),* $(,)?) $(-> $result:ty)?;)* }
    ) => {
        $(#[$attribute])*
        $visibility struct $table {
            $(#[doc = concat!("`", stringify!($name), "`")]
            pub $name: unsafe extern "C-unwind" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            /// Finds every function, or returns the name of the first one that is missing.
            ///
            /// # Safety
            /// The module's functions have the declared signatures, and the module stays loaded while the table is
            /// used.
            $visibility unsafe fn load(module: &$crate::Module) -> ::std::result::Result<Self, &'static str> {
                Ok(Self {$($name: {
                    let name = ::std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes());
                    // SAFETY: the caller guarantees the declared signature, and keeps the module loaded.
                    name.ok().and_then(|name| unsafe { module.function(name) }).ok_or(stringify!($name))?
                },)*})
            }

            /// The address of one of these functions in a program that links ggml statically.
            #[cfg(target_os = "emscripten")]
            #[allow(dead_code, reason = "only the tables that stand in for a symbol table need it")]
            pub(crate) fn linked_address(name: &::std::ffi::CStr) -> Option<*mut ::std::ffi::c_void> {
                unsafe extern "C-unwind" {
                    $(fn $name($(_: $argument),*) $(-> $result)?;)*
                }
                let functions = [$((stringify!($name), $name as *mut ::std::ffi::c_void)),*];
                functions.into_iter().find(|(own, _)| own.as_bytes() == name.to_bytes()).map(|(_, address)| address)
            }
        }
    };
}

type Context = *mut ggml_context;
type Tensor = *mut ggml_tensor;
type ConstTensor = *const ggml_tensor;
type Graph = *mut ggml_cgraph;
type Device = *mut ggml_backend_device;
type Stream = *mut ggml_backend;
type BufferType = *mut ggml_backend_buffer_type;
type Buffer = *mut ggml_backend_buffer;
type Event = *mut ggml_backend_event;

function_table! {
    /// The core's functions that both plugins and hosts need. Find any other function through
    /// [`Core::module`](crate::Core::module).
    #[non_exhaustive]
    pub struct Api {
        fn ggml_version() -> *const c_char;
        fn ggml_op_name(c_int) -> *const c_char;
        fn ggml_unary_op_name(c_int) -> *const c_char;
        fn ggml_glu_op_name(c_int) -> *const c_char;
        fn ggml_get_type_traits(c_int) -> *const ggml_type_traits;
        fn ggml_quantize_init(c_int);

        fn ggml_init(ggml_init_params) -> Context;
        fn ggml_free(Context);
        fn ggml_tensor_overhead() -> usize;
        fn ggml_new_tensor(Context, c_int, c_int, *const i64) -> Tensor;
        fn ggml_get_name(ConstTensor) -> *const c_char;
        fn ggml_nbytes(ConstTensor) -> usize;
        fn ggml_add(Context, Tensor, Tensor) -> Tensor;
        fn ggml_view_1d(Context, Tensor, i64, usize) -> Tensor;

        fn ggml_graph_overhead_custom(usize, bool) -> usize;
        fn ggml_new_graph_custom(Context, usize, bool) -> Graph;
        fn ggml_build_forward_expand(Graph, Tensor);
        fn ggml_graph_clear(Graph);
        fn ggml_graph_add_node(Graph, Tensor);
        fn ggml_graph_n_nodes(Graph) -> c_int;
        fn ggml_graph_node(Graph, c_int) -> Tensor;
        fn ggml_graph_nodes(Graph) -> *mut Tensor;

        fn ggml_backend_dev_name(Device) -> *const c_char;
        fn ggml_backend_dev_description(Device) -> *const c_char;
        fn ggml_backend_dev_memory(Device, *mut usize, *mut usize);
        fn ggml_backend_dev_type(Device) -> c_int;
        fn ggml_backend_dev_get_props(Device, *mut ggml_backend_dev_props);
        fn ggml_backend_dev_backend_reg(Device) -> *mut ggml_backend_reg;
        fn ggml_backend_dev_init(Device, *const c_char) -> Stream;
        fn ggml_backend_dev_buffer_type(Device) -> BufferType;
        fn ggml_backend_dev_host_buffer_type(Device) -> BufferType;
        fn ggml_backend_dev_buffer_from_host_ptr(Device, *mut c_void, usize, usize) -> Buffer;
        fn ggml_backend_dev_supports_op(Device, ConstTensor) -> bool;
        fn ggml_backend_dev_supports_buft(Device, BufferType) -> bool;
        fn ggml_backend_dev_offload_op(Device, ConstTensor) -> bool;

        fn ggml_backend_name(Stream) -> *const c_char;
        fn ggml_backend_free(Stream);
        fn ggml_backend_get_device(Stream) -> Device;
        fn ggml_backend_synchronize(Stream);
        fn ggml_backend_graph_compute(Stream, Graph) -> ggml_status;
        fn ggml_backend_graph_compute_async(Stream, Graph) -> ggml_status;

        fn ggml_backend_event_new(Device) -> Event;
        fn ggml_backend_event_free(Event);
        fn ggml_backend_event_record(Event, Stream);
        fn ggml_backend_event_synchronize(Event);
        fn ggml_backend_event_wait(Stream, Event);

        fn ggml_backend_buft_name(BufferType) -> *const c_char;
        fn ggml_backend_buft_alloc_buffer(BufferType, usize) -> Buffer;
        fn ggml_backend_buft_get_alignment(BufferType) -> usize;
        fn ggml_backend_buft_get_max_size(BufferType) -> usize;
        fn ggml_backend_buft_get_alloc_size(BufferType, ConstTensor) -> usize;
        fn ggml_backend_buft_get_device(BufferType) -> Device;
        fn ggml_backend_buft_is_host(BufferType) -> bool;
        fn ggml_backend_cpu_buffer_type() -> BufferType;
        fn ggml_backend_cpu_buffer_from_ptr(*mut c_void, usize) -> Buffer;

        fn ggml_backend_buffer_free(Buffer);
        fn ggml_backend_buffer_get_type(Buffer) -> BufferType;
        fn ggml_backend_buffer_get_base(Buffer) -> *mut c_void;
        fn ggml_backend_buffer_get_size(Buffer) -> usize;
        fn ggml_backend_buffer_get_usage(Buffer) -> c_int;
        fn ggml_backend_buffer_set_usage(Buffer, c_int);
        fn ggml_backend_buffer_is_host(Buffer) -> bool;
        fn ggml_backend_buffer_clear(Buffer, u8);
        fn ggml_backend_buffer_reset(Buffer);
        fn ggml_backend_alloc_ctx_tensors_from_buft(Context, BufferType) -> Buffer;

        fn ggml_backend_tensor_set(Tensor, *const c_void, usize, usize);
        fn ggml_backend_tensor_get(ConstTensor, *mut c_void, usize, usize);
        fn ggml_backend_tensor_memset(Tensor, u8, usize, usize);
        fn ggml_backend_tensor_copy(Tensor, Tensor);
        fn ggml_backend_tensor_set_async(Stream, Tensor, *const c_void, usize, usize);
        fn ggml_backend_tensor_get_async(Stream, ConstTensor, *mut c_void, usize, usize);
        fn ggml_backend_tensor_copy_async(Stream, Stream, Tensor, Tensor);
    }
}
