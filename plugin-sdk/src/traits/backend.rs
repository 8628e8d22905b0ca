//! The top level: ggml's registry entry.

use crate::{Core, Device, Diagnostics, Result};
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

/// A plugin. It is made once, and lives until the process ends.
pub trait Backend: Sized + Send + Sync + 'static {
    /// Its devices' type.
    type Device: Device;

    /// Its name in ggml's registry, such as `CUDA`.
    const NAME: &'static str;

    /// Ranks this file among the variants of its family. An error scores 0 and is logged as the reason.
    ///
    /// The stock loader has no second choice when the winner fails, so refuse here what cannot work.
    /// It scores every variant, so start no thread and touch no device.
    fn score(core: &'static Core) -> Result<u32> {
        let _ = core;
        Ok(1)
    }

    /// Starts the backend. Only called after a positive score.
    fn new(core: &'static Core) -> Result<Self>;

    /// Its devices, asked for once. Having none is no error.
    fn devices(&self) -> Result<Vec<Self::Device>>;

    /// Names and values that applications print, such as `AVX2` and `1`. Asked for once.
    fn features(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// A function of your own for `get_proc_address`. The names that the SDK serves never get here.
    fn proc_address(&self, name: &CStr) -> Option<ProcAddress> {
        let _ = name;
        None
    }

    /// Adds kernels and counters to what `ggml-host inspect` shows.
    fn diagnose(&self, diagnostics: &mut Diagnostics) {
        let _ = diagnostics;
    }
}

/// A C function for [`Backend::proc_address`]. It runs outside the SDK's guard: a panic in it aborts the process.
///
/// Whoever asks for a name calls the answer with the signature that goes with that name, and nothing can check it.
/// So making one is `unsafe`:
///
/// ```
/// # use ggml_plugin_sdk::ProcAddress;
/// extern "C" fn is_numa() -> bool {
///     false
/// }
///
/// fn proc_address(name: &std::ffi::CStr) -> Option<ProcAddress> {
///     // SAFETY: ggml declares this name as `bool (void)`.
///     (name == c"ggml_backend_cpu_is_numa").then(|| unsafe { ProcAddress::new(is_numa as *const _) })
/// }
/// ```
///
/// Safe code can get one neither from a function of its own nor from another backend:
///
/// ```compile_fail,E0277
/// extern "C" fn anything() {}
/// let _: ggml_plugin_sdk::ProcAddress = (anything as extern "C" fn()).into();
/// ```
///
/// ```compile_fail,E0133
/// fn under_any_name(other: &ggml_plugin_sdk::ForeignDevice) -> Option<ggml_plugin_sdk::ProcAddress> {
///     other.proc_address(c"ggml_backend_set_n_threads")
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct ProcAddress(NonNull<c_void>);

impl ProcAddress {
    /// Wraps a function, given as `function as *const _`.
    ///
    /// # Safety
    /// As for [`from_raw`](Self::from_raw).
    ///
    /// # Panics
    /// For NULL.
    pub unsafe fn new(function: *const c_void) -> Self {
        Self(NonNull::new(function.cast_mut()).expect("a function is never NULL"))
    }

    /// `None` for NULL.
    ///
    /// # Safety
    /// The address is that of a C function that stays loaded. [`Backend::proc_address`] returns it only for names
    /// whose callers expect its signature, and it is sound for every argument that those callers may pass.
    pub unsafe fn from_raw(address: *mut c_void) -> Option<Self> {
        NonNull::new(address).map(Self)
    }

    /// The function's address.
    pub fn as_raw(self) -> *mut c_void {
        self.0.as_ptr()
    }
}
