//! Safe handles for the objects of ggml's backend interface: backends, devices, buffer types, buffers, streams and
//! events.
//!
//! Backends, devices and buffer types live as long as the process, because an initialized plugin is never unloaded, and
//! any thread may use them. Streams, buffers and events are reference-counted, and stay on the thread that created
//! them.

mod backend;
mod buffer;
mod buffer_type;
pub(crate) mod busy;
mod device;
mod event;
mod owned;
mod stream;
#[cfg(feature = "cli")]
mod thread_pool;

pub use backend::Backend;
pub use buffer::Buffer;
pub use buffer_type::BufferType;
pub use device::{Caps, Device, Memory};
pub use event::Event;
pub(crate) use owned::Owned;
pub use stream::Stream;

use crate::{Error, Result};
use ggml_plugin_abi::Core;
use std::ffi::{CStr, CString, c_char};
use std::sync::atomic::{AtomicUsize, Ordering};

static CALLS: AtomicUsize = AtomicUsize::new(0);

/// Runs `body`, which may call into a plugin, and converts a C++ exception to [`Error::Thrown`].
///
/// `during` describes the call for the error message, for example `"computing a graph"`.
pub fn call<T>(during: &'static str, body: impl FnOnce() -> T) -> Result<T> {
    CALLS.fetch_add(1, Ordering::Relaxed);
    super::boundary::catch(body).map_err(|thrown| Error::Thrown { during, message: thrown.0 })
}

/// How many times [`call`] has been entered. In a process that makes one backend call at a time, a watchdog detects a
/// hang by this count no longer rising.
#[cfg(feature = "check")]
pub(crate) fn calls_made() -> usize {
    CALLS.load(Ordering::Relaxed)
}

/// Installs `handler` to receive the message when ggml aborts. By default ggml starts a debugger to print a backtrace,
/// which takes seconds and buries the message.
#[cfg(feature = "check")]
pub(crate) fn on_abort(core: &'static Core, handler: unsafe extern "C" fn(*const c_char)) {
    type Set = unsafe extern "C" fn(unsafe extern "C" fn(*const c_char)) -> *mut std::ffi::c_void;
    // SAFETY: `Set` is the signature of `ggml_set_abort_callback` in every supported release. The call only stores
    // `handler`.
    let _ = unsafe { core_function::<Set>(core, "ggml_set_abort_callback").map(|set| set(handler)) };
}

/// Looks up a function of the ggml core that is not in the [`Api`](ggml_plugin_abi::Api) table.
///
/// # Safety
/// `F` must be the function's pointer type in every ggml release that exports `name`.
pub(crate) unsafe fn core_function<F: Copy>(core: &'static Core, name: &str) -> Result<F> {
    // SAFETY: the caller guarantees that `F` is the function's type. The core is never unloaded, so the pointer stays
    // valid.
    let function = CString::new(name).ok().and_then(|name| unsafe { core.module().function(&name) });
    function.ok_or_else(|| Error::unsupported(format!("ggml {}", core.version()), name))
}

/// Copies a C string, replacing invalid UTF-8. Returns `None` for NULL.
///
/// # Safety
/// `text` must be NULL or point to a NUL-terminated string that stays valid during the call.
pub(crate) unsafe fn text(text: *const c_char) -> Option<String> {
    // SAFETY: `text` is not NULL here, so the caller guarantees that it is a valid C string.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}
