//! The error objects that C callers receive, and the guard that turns failures and panics into them.

use crate::marshal::c_string;
use ggml_host::Error;
use ggml_host::escape;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::thread::Thread;

/// The category of an error: one of the GGML_HOST_ERROR_* constants. Later releases may add more.
pub type ggml_host_error_kind = c_int;
/// There is no error.
pub const GGML_HOST_ERROR_NONE: ggml_host_error_kind = 0;
/// An argument, an option or an environment variable is invalid or exceeds a limit.
pub const GGML_HOST_ERROR_INVALID: ggml_host_error_kind = 1;
/// No usable ggml core (libggml-base) was found.
pub const GGML_HOST_ERROR_CORE: ggml_host_error_kind = 2;
/// The requested probe helper, the program that tests plugins in a child process, does not work.
pub const GGML_HOST_ERROR_PROBE: ggml_host_error_kind = 3;
/// No device matches the request, or no backend could be initialized.
pub const GGML_HOST_ERROR_NO_DEVICE: ggml_host_error_kind = 4;
/// An RPC server is unreachable, or unusable.
pub const GGML_HOST_ERROR_RPC: ggml_host_error_kind = 5;
/// The ggml core or the device does not support the request.
pub const GGML_HOST_ERROR_UNSUPPORTED: ggml_host_error_kind = 6;
/// A buffer could not be allocated.
pub const GGML_HOST_ERROR_OUT_OF_MEMORY: ggml_host_error_kind = 7;
/// A backend failed, or threw an exception.
pub const GGML_HOST_ERROR_BACKEND: ggml_host_error_kind = 8;
/// A bug in libggml-host.
pub const GGML_HOST_ERROR_INTERNAL: ggml_host_error_kind = 9;

/// The category and message of a failed call. Free it with ggml_host_error_free.
pub struct ggml_host_error {
    kind: ggml_host_error_kind,
    message: CString,
}

/// Returns the error's category, or GGML_HOST_ERROR_NONE if `error` is NULL.
///
/// # Safety
/// `error` must be NULL or an error that has not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_error_get_kind(error: *const ggml_host_error) -> ggml_host_error_kind {
    // SAFETY: the caller guarantees that `error` is NULL or not yet freed.
    unsafe { error.as_ref() }.map_or(GGML_HOST_ERROR_NONE, |error| error.kind)
}

/// Returns a one-line description of the error with control characters escaped, or "" if `error` is NULL. The string is
/// valid until the error is freed.
///
/// # Safety
/// `error` must be NULL or an error that has not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_error_message(error: *const ggml_host_error) -> *const c_char {
    // SAFETY: the caller guarantees that `error` is NULL or not yet freed.
    unsafe { error.as_ref() }.map_or(c"".as_ptr(), |error| error.message.as_ptr())
}

/// Frees an error.
///
/// # Safety
/// `error` must be NULL or an error from this library, and must not be used afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_error_free(error: *mut ggml_host_error) {
    // SAFETY: every error is boxed by `guard`, and the caller gives this one up.
    unsafe { crate::marshal::free(error) }
}

pub fn invalid(operation: &'static str, reason: impl Into<String>) -> Error {
    Error::Invalid { operation, reason: reason.into() }
}

/// Runs the body of an exported function. A failure or a panic is stored in `*error`, or logged if `error` is NULL.
///
/// # Safety
/// `error` must be NULL or valid for writing a pointer.
pub unsafe fn guard<T>(error: *mut *mut ggml_host_error, body: impl FnOnce() -> ggml_host::Result<T>) -> Option<T> {
    // std never frees the main thread's handle and keeps only an interior pointer to it, which leak checkers report.
    // Holding the handle in a static keeps it reachable.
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
            // SAFETY: `error` is not NULL in this arm, so the caller guarantees that it is writable.
            unsafe { error.write(outcome.as_ref().err().map(boxed).unwrap_or_default()) };
        }
    }
    outcome.ok()
}

/// [`guard`] for a function without an `error` parameter: logs a failure, and returns 0, false or NULL.
pub fn logged<T: Default>(body: impl FnOnce() -> ggml_host::Result<T>) -> T {
    // SAFETY: `guard` accepts a NULL `error`.
    unsafe { guard(std::ptr::null_mut(), body) }.unwrap_or_default()
}

fn kind_of(error: &Error) -> ggml_host_error_kind {
    match error {
        Error::Setting { .. } | Error::Invalid { .. } | Error::Limit { .. } => GGML_HOST_ERROR_INVALID,
        Error::Core(_) | Error::UnusableCore { .. } | Error::NoCore(_) => GGML_HOST_ERROR_CORE,
        Error::Probe(_) => GGML_HOST_ERROR_PROBE,
        Error::NoDevice { .. } | Error::AmbiguousDevice { .. } | Error::NoBackend { .. } => GGML_HOST_ERROR_NO_DEVICE,
        Error::Rpc { .. } => GGML_HOST_ERROR_RPC,
        Error::Unsupported { .. } => GGML_HOST_ERROR_UNSUPPORTED,
        Error::OutOfMemory { .. } => GGML_HOST_ERROR_OUT_OF_MEMORY,
        Error::Backend { .. } | Error::Thrown { .. } => GGML_HOST_ERROR_BACKEND,
        _ => GGML_HOST_ERROR_INTERNAL,
    }
}
