//! Names and signatures of the functions that a backend may offer through `get_proc_address`.

use crate::sys::{
    ggml_abort_callback, ggml_backend, ggml_backend_buffer_type, ggml_backend_device, ggml_backend_feature,
    ggml_backend_reg, ggml_threadpool, ggml_threadpool_params,
};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;

/// The name of a function that `get_proc_address` may return, paired with its pointer type `F`.
pub struct Proc<F> {
    /// The name to pass to `get_proc_address`.
    pub name: &'static CStr,
    signature: PhantomData<F>,
}

impl<F: Copy> Proc<F> {
    /// Pairs a name with a function pointer type.
    pub const fn new(name: &'static CStr) -> Self {
        assert!(size_of::<F>() == size_of::<*mut c_void>());
        Self { name, signature: PhantomData }
    }

    /// Asks a backend for the function. Returns `None` if the backend does not offer it.
    ///
    /// # Safety
    /// `reg` is a live registry entry, and any function that it offers under this name has type `F`.
    pub unsafe fn lookup(&self, reg: *mut ggml_backend_reg) -> Option<F> {
        // SAFETY: the caller guarantees a live entry and the function's type, and `new` checked that `F` has a
        // pointer's size.
        unsafe {
            let address = (*reg).iface.get_proc_address?(reg, self.name.as_ptr());
            (!address.is_null()).then(|| std::mem::transmute_copy(&address))
        }
    }
}

/// Sets a stream's thread count.
pub const SET_N_THREADS: Proc<unsafe extern "C" fn(*mut ggml_backend, c_int)> =
    Proc::new(c"ggml_backend_set_n_threads");

/// Sets the callback that a stream polls to learn whether it should abort the graph.
pub const SET_ABORT_CALLBACK: Proc<unsafe extern "C" fn(*mut ggml_backend, ggml_abort_callback, *mut c_void)> =
    Proc::new(c"ggml_backend_set_abort_callback");

/// Makes a thread pool. llama.cpp calls this on its CPU backend without a null check.
pub const THREADPOOL_NEW: Proc<unsafe extern "C" fn(*mut ggml_threadpool_params) -> *mut ggml_threadpool> =
    Proc::new(c"ggml_threadpool_new");

/// Frees a thread pool.
pub const THREADPOOL_FREE: Proc<unsafe extern "C" fn(*mut ggml_threadpool)> = Proc::new(c"ggml_threadpool_free");

/// Attaches a thread pool to a stream. NULL detaches the current pool.
pub const SET_THREADPOOL: Proc<unsafe extern "C" fn(*mut ggml_backend, *mut ggml_threadpool)> =
    Proc::new(c"ggml_backend_cpu_set_threadpool");

/// Returns a device's extra (repack) buffer types, as a NULL-terminated list.
pub const EXTRA_BUFFER_TYPES: Proc<
    unsafe extern "C" fn(*mut ggml_backend_device) -> *mut *mut ggml_backend_buffer_type,
> = Proc::new(c"ggml_backend_dev_get_extra_bufts");

/// Returns a backend's features, as a list that ends with an entry whose name is NULL.
pub const FEATURES: Proc<unsafe extern "C" fn(*mut ggml_backend_reg) -> *mut ggml_backend_feature> =
    Proc::new(c"ggml_backend_get_features");

/// An operation and a weight type that an extra buffer type supports.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct BufferTypeUse {
    /// The operation's name, such as `MUL_MAT`. NULL ends a list.
    pub op: *const c_char,
    /// The weights' `ggml_type`.
    pub weight_type: c_int,
}

/// An extension of this project's: lists the operations and weight types that an extra buffer type supports. Returns
/// NULL if the buffer type declares none.
pub const BUFFER_TYPE_USES: Proc<unsafe extern "C" fn(*mut ggml_backend_buffer_type) -> *const BufferTypeUse> =
    Proc::new(c"ggml_backend_buft_get_uses");

/// An extension of this project's: tells a device whether another device of the same type was registered before it.
///
/// A host calls this before it reads the device's name, so that the device can avoid a name clash. For example, the CPU
/// plugin is named `CPU` when it comes first and `CPU-rs` otherwise.
pub const SET_REGISTERED_SECOND: Proc<unsafe extern "C" fn(*mut ggml_backend_device, bool)> =
    Proc::new(c"ggml_backend_dev_set_registered_second");
