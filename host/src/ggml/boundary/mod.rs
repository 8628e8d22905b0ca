//! Catches the C++ exceptions that ggml and its backends throw, through the shim in `catch.cpp`.
//!
//! Rust cannot catch a C++ exception, and an uncaught one terminates the process.

use std::ffi::{CStr, c_char, c_void};

/// The message of a C++ exception that a plugin or the ggml core threw.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a C++ exception was thrown: {0}")]
pub struct Thrown(pub String);

unsafe extern "C-unwind" {
    fn ggml_host_boundary_catch(
        body: unsafe extern "C-unwind" fn(*mut c_void),
        body_data: *mut c_void,
        report: unsafe extern "C" fn(*mut c_void, *const c_char),
        report_data: *mut c_void,
    );
}

/// Runs `body`, and returns any C++ exception as an error. Rust panics keep unwinding.
///
/// Every foreign function in `body` that may throw must be declared `extern "C-unwind"`.
pub fn catch<T>(body: impl FnOnce() -> T) -> Result<T, Thrown> {
    /// # Safety
    /// `body` must point to a live `&mut dyn FnMut()` that nothing else uses during the call.
    unsafe extern "C-unwind" fn run(body: *mut c_void) {
        // SAFETY: `body` points to `once` below, which `catch` does not touch until the shim returns.
        unsafe { (*body.cast::<&mut dyn FnMut()>())() }
    }

    /// # Safety
    /// `message` must point to a `String` that nothing else uses during the call. `text` must be NULL or a C string.
    unsafe extern "C" fn report(message: *mut c_void, text: *const c_char) {
        if !text.is_null() {
            // SAFETY: `message` points to the local `String` below. The shim calls this function inside its catch
            // block, where the exception and its NUL-terminated message are still alive.
            unsafe { *message.cast::<String>() = CStr::from_ptr(text).to_string_lossy().into_owned() };
        }
    }

    let (mut body, mut result) = (Some(body), None);
    let mut once: &mut dyn FnMut() = &mut || result = body.take().map(|body| body());
    let mut message = String::from("it is not a std::exception");
    // SAFETY: `once` and `message` outlive the call, and have the types that `run` and `report` cast them back to.
    unsafe { ggml_host_boundary_catch(run, (&raw mut once).cast(), report, (&raw mut message).cast()) };
    result.ok_or(Thrown(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_comes_back() {
        assert_eq!(catch(|| 7), Ok(7));
    }

    #[test]
    fn a_panic_passes_through() {
        let panic = std::panic::catch_unwind(|| catch(|| panic!("ours"))).unwrap_err();
        assert_eq!(panic.downcast_ref::<&str>(), Some(&"ours"));
    }
}
