//! C++ exceptions stop here. Rust cannot catch them, and one that reaches the top of a thread ends the process.

use std::ffi::{CStr, c_char, c_void};

/// A C++ exception that a plugin or the core threw, with its text.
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

/// Runs `body` and stops any C++ exception. The calls in it that may throw must be `C-unwind`. A panic passes through.
pub fn catch<T>(body: impl FnOnce() -> T) -> Result<T, Thrown> {
    unsafe extern "C-unwind" fn run(body: *mut c_void) {
        // SAFETY: `body` is the closure below.
        unsafe { (*body.cast::<&mut dyn FnMut()>())() }
    }

    unsafe extern "C" fn report(message: *mut c_void, text: *const c_char) {
        if !text.is_null() {
            // SAFETY: `message` is the string below, and an exception's text lives as long as its handler.
            unsafe { *message.cast::<String>() = CStr::from_ptr(text).to_string_lossy().into_owned() };
        }
    }

    let (mut body, mut result) = (Some(body), None);
    let mut once: &mut dyn FnMut() = &mut || result = body.take().map(|body| body());
    let mut message = String::from("it is not a std::exception");
    // SAFETY: both pointers outlive the call, and each goes to the function that knows its type.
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
