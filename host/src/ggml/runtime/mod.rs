//! Safe handles for the five levels of ggml's backend interface, and events.
//!
//! Backends, devices and buffer types live as long as the process, since a started plugin is never unmapped, and any
//! thread may use them. Streams, buffers and events are counted references that stay on the thread that made them.

mod backend;
mod buffer;
mod buffer_type;
pub(crate) mod busy;
mod device;
mod event;
mod owned;
mod stream;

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

/// Makes a call that can reach a plugin, and stops what it throws.
pub fn call<T>(during: &'static str, body: impl FnOnce() -> T) -> Result<T> {
    CALLS.fetch_add(1, Ordering::Relaxed);
    super::boundary::catch(body).map_err(|thrown| Error::Thrown { during, message: thrown.0 })
}

/// How many such calls have begun. While one hangs, a process that makes them one at a time counts no further.
#[cfg(feature = "check")]
pub(crate) fn calls_made() -> usize {
    CALLS.load(Ordering::Relaxed)
}

/// Gives `handler` the message of an abort in ggml. Left alone, ggml starts a debugger for a backtrace, which buries
/// the message and takes seconds.
#[cfg(feature = "check")]
pub(crate) fn on_abort(core: &'static Core, handler: unsafe extern "C" fn(*const c_char)) {
    type Set = unsafe extern "C" fn(unsafe extern "C" fn(*const c_char)) -> *mut std::ffi::c_void;
    // SAFETY: the signature in every release.
    let _ = unsafe { core_function::<Set>(core, "ggml_set_abort_callback").map(|set| set(handler)) };
}

/// One of the core's functions that [`Api`](ggml_plugin_abi::Api) lacks.
///
/// # Safety
/// `F` is the function's pointer type in every release that exports it.
pub(crate) unsafe fn core_function<F: Copy>(core: &'static Core, name: &str) -> Result<F> {
    // SAFETY: the caller's contract; a core is never closed.
    let function = CString::new(name).ok().and_then(|name| unsafe { core.module().function(&name) });
    function.ok_or_else(|| Error::unsupported(format!("ggml {}", core.version()), name))
}

/// Copies a backend's string.
///
/// # Safety
/// `text` is NULL or ends with a NUL.
pub(crate) unsafe fn text(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's contract.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}
