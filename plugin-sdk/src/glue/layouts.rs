//! Builds and reads streams, buffer types and buffers in the core's layout.
//!
//! The rest of the SDK fills in only the newest vtables. This module copies their slots into an older core's structs.

use ggml_plugin_abi::sys::*;
use ggml_plugin_abi::{Core, Layout};
use std::ffi::c_void;

/// Builds an older vtable from the listed slots of a newer one.
macro_rules! narrow {
    ($from:ident => $older:ident { $($slot:ident),* }) => { $older { $($slot: $from.$slot),* } };
}

pub fn new_stream(
    core: &Core,
    guid: &'static ggml_guid,
    iface: ggml_backend_i_b,
    device: *mut ggml_backend_device,
    context: *mut c_void,
) -> *mut ggml_backend {
    if core.layout() >= Layout::B {
        return Box::into_raw(Box::new(ggml_backend_b { guid, iface, device, context })).cast();
    }
    let iface = narrow!(iface => ggml_backend_i_a {
        get_name, free, set_tensor_async, get_tensor_async, cpy_tensor_async, synchronize, graph_plan_create,
        graph_plan_free, graph_plan_update, graph_plan_compute, graph_compute, event_record, event_wait, graph_optimize
    });
    Box::into_raw(Box::new(ggml_backend_a { guid, iface, device, context })).cast()
}

/// # Safety
/// [`new_stream`] created the stream for this core, and the stream is not used again.
pub unsafe fn free_stream(core: &Core, stream: *mut ggml_backend) {
    // SAFETY: the caller guarantees that `new_stream` boxed the stream, and it chose the struct by the same layout
    // test.
    unsafe {
        if core.layout() >= Layout::B {
            drop(Box::from_raw(stream.cast::<ggml_backend_b>()));
        } else {
            drop(Box::from_raw(stream.cast::<ggml_backend_a>()));
        }
    }
}

/// Returns a stream's first slot, which tells whose stream it is, and its context.
///
/// # Safety
/// `stream` is live and has the layout of `core`.
pub unsafe fn stream_parts(core: &Core, stream: *mut ggml_backend) -> (ggml_stream_get_name_t, *mut c_void) {
    let (a, b) = (stream.cast::<ggml_backend_a>(), stream.cast::<ggml_backend_b>());
    // SAFETY: the caller passes a live stream in the core's layout, and `get_name` has the same offset in every layout.
    unsafe { ((*a).iface.get_name, if core.layout() >= Layout::B { (*b).context } else { (*a).context }) }
}

pub fn new_buffer_type(
    core: &Core,
    iface: ggml_backend_buffer_type_i_c,
    device: *mut ggml_backend_device,
    context: *mut c_void,
) -> *mut ggml_backend_buffer_type {
    if core.layout() >= Layout::C {
        return Box::into_raw(Box::new(ggml_backend_buffer_type_c { iface, device, context })).cast();
    }
    let iface = narrow!(iface => ggml_backend_buffer_type_i_a {
        get_name, alloc_buffer, get_alignment, get_max_size, get_alloc_size, is_host
    });
    Box::into_raw(Box::new(ggml_backend_buffer_type_a { iface, device, context })).cast()
}

/// Returns a buffer type's first slot, which tells whose buffer type it is, and its context.
///
/// # Safety
/// `buft` is live and has the layout of `core`.
pub unsafe fn buffer_type_parts(
    core: &Core,
    buft: *mut ggml_backend_buffer_type,
) -> (ggml_buft_get_name_t, *mut c_void) {
    let (a, c) = (buft.cast::<ggml_backend_buffer_type_a>(), buft.cast::<ggml_backend_buffer_type_c>());
    // SAFETY: the caller passes a live buffer type in the core's layout, and `get_name` has the same offset in every
    // layout.
    unsafe { ((*a).iface.get_name, if core.layout() >= Layout::C { (*c).context } else { (*a).context }) }
}

/// Creates a buffer through `ggml_backend_buffer_init`. The core frees buffers with C++ `delete`, so it must allocate
/// them too.
///
/// # Safety
/// `buft` is live, and the slots in `iface` expect `context`.
pub unsafe fn new_buffer(
    core: &Core,
    buft: *mut ggml_backend_buffer_type,
    iface: ggml_backend_buffer_i_d,
    context: *mut c_void,
    size: usize,
) -> *mut ggml_backend_buffer {
    type Init<I> =
        unsafe extern "C" fn(*mut ggml_backend_buffer_type, I, *mut c_void, usize) -> *mut ggml_backend_buffer;
    macro_rules! init {
        ($iface:expr) => {
            // SAFETY: `ggml_backend_buffer_init` takes the vtable by value, and the `match` below passes the struct of
            // the core's measured layout. The caller guarantees the other arguments.
            unsafe { std::mem::transmute::<*const c_void, Init<_>>(core.buffer_init())(buft, $iface, context, size) }
        };
    }
    let b = narrow!(iface => ggml_backend_buffer_i_b {
        free_buffer, get_base, init_tensor, memset_tensor, set_tensor, get_tensor, set_tensor_2d, get_tensor_2d,
        cpy_tensor, clear, reset
    });
    let a = narrow!(iface => ggml_backend_buffer_i_a {
        free_buffer, get_base, init_tensor, memset_tensor, set_tensor, get_tensor, cpy_tensor, clear, reset
    });
    match core.layout() {
        Layout::A => init!(a),
        Layout::B | Layout::C => init!(b),
        _ => init!(iface),
    }
}

/// Returns a buffer's first slot, which tells whose buffer it is, and its context.
///
/// # Safety
/// `buffer` is live, and `core` allocated it.
pub unsafe fn buffer_parts(core: &Core, buffer: *mut ggml_backend_buffer) -> (ggml_buffer_free_buffer_t, *mut c_void) {
    // SAFETY: the caller passes a live buffer in the core's layout, and `free_buffer` has the same offset in every
    // layout.
    unsafe {
        let context = match core.layout() {
            Layout::A => (*buffer.cast::<ggml_backend_buffer_a>()).context,
            Layout::B | Layout::C => (*buffer.cast::<ggml_backend_buffer_b>()).context,
            _ => (*buffer.cast::<ggml_backend_buffer_d>()).context,
        };
        ((*buffer.cast::<ggml_backend_buffer_a>()).iface.free_buffer, context)
    }
}

/// The core, for use inside a slot. This cannot fail: our objects exist only after a core was chosen, and that choice
/// is final.
pub fn core() -> &'static Core {
    Core::current().expect("a core was chosen before any callback")
}

// A new layout in the ABI crate needs its own cases in the functions above.
const _: () = assert!(Layout::ALL.len() == 4);
