//! The one module of an Emscripten program, into which ggml is linked statically.
//!
//! There is no symbol table to search at run time. Instead the linker resolves the core's functions that are listed in
//! [`Api`] and here, all of which every supported release has. No other name is found.

#![allow(dead_code, reason = "of the table below only the addresses are used")]

use crate::sys::*;
use crate::{Api, function_table};
use std::ffi::{CStr, c_char, c_void};
use std::path::{Path, PathBuf};

const NAME: &str = "(this program)";

pub struct Library;

function_table! {
    /// The functions that this crate looks up by name.
    struct Others {
        fn ggml_backend_buffer_init(
            *mut ggml_backend_buffer_type, ggml_backend_buffer_i_d, *mut c_void, usize
        ) -> *mut ggml_backend_buffer;
        fn ggml_get_data(*const ggml_tensor) -> *mut c_void;
        fn ggml_set_input(*mut ggml_tensor);
    }
}

unsafe extern "C" {
    fn ggml_log_internal(level: ggml_log_level, format: *const c_char, ...);
}

/// # Safety
/// It has no precondition here, because nothing is opened.
pub unsafe fn open(path: &Path) -> Result<Library, String> {
    Err(format!("{}: a statically linked WebAssembly program cannot open a library", path.display()))
}

pub fn address(_: &Library, name: &CStr) -> Option<*mut c_void> {
    let variadic = (name == c"ggml_log_internal").then_some(ggml_log_internal as *mut c_void);
    variadic.or_else(|| Api::linked_address(name)).or_else(|| Others::linked_address(name))
}

pub fn reopen(name: &Path) -> Option<Library> {
    (name == Path::new(NAME)).then_some(Library)
}

pub fn loaded_names() -> Vec<PathBuf> {
    vec![NAME.into()]
}

pub fn name_of(_: *const c_void) -> Option<PathBuf> {
    Some(NAME.into())
}

/// WebAssembly cannot inspect its stack.
pub fn return_addresses() -> Vec<*const c_void> {
    Vec::new()
}
