//! The top level of a plugin, which ggml calls its registry entry.

use crate::{Core, Device, Diagnostics, Result};
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

/// A plugin. The SDK creates one value of this type, which lives until the process ends.
pub trait Backend: Sized + Send + Sync + 'static {
    /// The type of the backend's devices.
    type Device: Device;

    /// The backend's name in ggml's registry, such as `CUDA`.
    const NAME: &'static str;

    /// Scores this plugin file against the other variants of the same backend: the highest score is loaded, and 0 means
    /// that it cannot run here. An error scores 0, and is logged as the reason.
    ///
    /// ggml's own loader does not try the runner-up if the winner fails to start, so refuse here whatever cannot work.
    /// The loader scores every variant, so do not start threads or touch a device.
    fn score(core: &'static Core) -> Result<u32> {
        let _ = core;
        Ok(1)
    }

    /// Starts the backend. Only called after a positive score.
    fn new(core: &'static Core) -> Result<Self>;

    /// The name to register under, for a backend that learns it only as it starts. Called once.
    fn name(&self) -> String {
        Self::NAME.into()
    }

    /// Lists the backend's devices. Called once. An empty list is not an error.
    fn devices(&self) -> Result<Vec<Self::Device>>;

    /// Feature names and values for applications to print, such as `AVX2` and `1`. Called once.
    fn features(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// Looks up a function of your own for `get_proc_address`. Not called for the names that the SDK implements itself.
    fn proc_address(&self, name: &CStr) -> Option<ProcAddress> {
        let _ = name;
        None
    }

    /// Adds the backend's kernel choices and counters to what `ggml-host inspect` shows.
    fn diagnose(&self, diagnostics: &mut Diagnostics) {
        let _ = diagnostics;
    }
}

/// A C function for [`Backend::proc_address`]. The SDK does not catch panics in it, so a panic aborts the process.
///
/// An application that looks up a name calls the result with the signature that it expects for that name, and nothing
/// can check that signature. So creating a `ProcAddress` is `unsafe`:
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
/// Safe code cannot create a `ProcAddress`, whether from its own function or from another backend's:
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
    /// `function` is a C function that stays loaded. [`Backend::proc_address`] returns it only for names whose callers
    /// expect its signature, and it is sound for every argument that those callers may pass.
    ///
    /// # Panics
    /// If `function` is NULL.
    pub unsafe fn new(function: *const c_void) -> Self {
        Self(NonNull::new(function.cast_mut()).expect("a function is never NULL"))
    }

    /// Wraps a function's address. Returns `None` for NULL.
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
