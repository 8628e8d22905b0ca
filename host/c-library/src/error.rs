//! Owned errors, and the guard around every entry point.

use crate::marshal::c_string;
use ggml_host::Error;
use ggml_host::escape;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::thread::Thread;

/// What kind of failure an error is. Later releases may add kinds.
pub type ggml_host_error_kind = c_int;
/// There is no error.
pub const GGML_HOST_ERROR_NONE: ggml_host_error_kind = 0;
/// An argument, an option or an environment variable is wrong, or past a limit.
pub const GGML_HOST_ERROR_INVALID: ggml_host_error_kind = 1;
/// There is no usable ggml core.
pub const GGML_HOST_ERROR_CORE: ggml_host_error_kind = 2;
/// The probe helper that was asked for does not work.
pub const GGML_HOST_ERROR_PROBE: ggml_host_error_kind = 3;
/// No device matches, or none starts.
pub const GGML_HOST_ERROR_NO_DEVICE: ggml_host_error_kind = 4;
/// An RPC server is unreachable, or unusable.
pub const GGML_HOST_ERROR_RPC: ggml_host_error_kind = 5;
/// The core or the device does not offer what was asked for.
pub const GGML_HOST_ERROR_UNSUPPORTED: ggml_host_error_kind = 6;
/// A buffer could not be allocated.
pub const GGML_HOST_ERROR_OUT_OF_MEMORY: ggml_host_error_kind = 7;
/// A backend failed, or threw an exception.
pub const GGML_HOST_ERROR_BACKEND: ggml_host_error_kind = 8;
/// A fault in this library.
pub const GGML_HOST_ERROR_INTERNAL: ggml_host_error_kind = 9;

/// Why a call failed.
pub struct ggml_host_error {
    kind: ggml_host_error_kind,
    message: CString,
}

/// An error's kind. GGML_HOST_ERROR_NONE for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_error_get_kind(error: *const ggml_host_error) -> ggml_host_error_kind {
    // SAFETY: NULL or a live error.
    unsafe { error.as_ref() }.map_or(GGML_HOST_ERROR_NONE, |error| error.kind)
}

/// One line that names the cause, safe to print. It lives as long as the error. Empty for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_error_message(error: *const ggml_host_error) -> *const c_char {
    // SAFETY: NULL or a live error.
    unsafe { error.as_ref() }.map_or(c"".as_ptr(), |error| error.message.as_ptr())
}

/// Frees an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_error_free(error: *mut ggml_host_error) {
    // SAFETY: NULL or what `guard` boxed.
    unsafe { crate::marshal::free(error) }
}

pub fn invalid(operation: &'static str, reason: impl Into<String>) -> Error {
    Error::Invalid { operation, reason: reason.into() }
}

/// Runs an entry point's body. A failure or a panic goes to `*error`, or to the log if `error` is NULL.
///
/// # Safety
/// `error` is NULL or writable.
pub unsafe fn guard<T>(error: *mut *mut ggml_host_error, body: impl FnOnce() -> ggml_host::Result<T>) -> Option<T> {
    // std never frees the main thread's handle, and keeps only a pointer into it, which leak checkers report.
    static FIRST_CALLER: OnceLock<Thread> = OnceLock::new();
    FIRST_CALLER.get_or_init(std::thread::current);
    crate::logger::install();
    let outcome = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(outcome) => outcome.map_err(|failure| (kind_of(&failure), escape(failure))),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err((GGML_HOST_ERROR_INTERNAL, format!("a fault in libggml-host: {}", escape(text.unwrap_or("a panic")))))
        }
    };
    match (&outcome, error.is_null()) {
        (Ok(_), true) => {}
        (Err((_, message)), true) => log::error!("{message}"),
        (_, false) => {
            let boxed = |(kind, message): &(_, String)| {
                Box::into_raw(Box::new(ggml_host_error { kind: *kind, message: c_string(message) }))
            };
            // SAFETY: the caller's contract.
            unsafe { error.write(outcome.as_ref().err().map(boxed).unwrap_or_default()) };
        }
    }
    outcome.ok()
}

/// [`guard`] for an entry point that has no error to give. Its failure value is 0, false or NULL.
pub fn logged<T: Default>(body: impl FnOnce() -> ggml_host::Result<T>) -> T {
    // SAFETY: NULL is allowed.
    unsafe { guard(std::ptr::null_mut(), body) }.unwrap_or_default()
}

fn kind_of(error: &Error) -> ggml_host_error_kind {
    match error {
        Error::Setting { .. } | Error::Invalid { .. } | Error::Limit { .. } => GGML_HOST_ERROR_INVALID,
        Error::Core(_) | Error::UnusableCore { .. } | Error::NoCore(_) => GGML_HOST_ERROR_CORE,
        Error::Probe(_) => GGML_HOST_ERROR_PROBE,
        Error::NoDevice { .. } | Error::NoBackend { .. } => GGML_HOST_ERROR_NO_DEVICE,
        Error::Rpc { .. } => GGML_HOST_ERROR_RPC,
        Error::Unsupported { .. } => GGML_HOST_ERROR_UNSUPPORTED,
        Error::OutOfMemory { .. } => GGML_HOST_ERROR_OUT_OF_MEMORY,
        Error::Backend { .. } | Error::Thrown { .. } => GGML_HOST_ERROR_BACKEND,
        _ => GGML_HOST_ERROR_INTERNAL,
    }
}
