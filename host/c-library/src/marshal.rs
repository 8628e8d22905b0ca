//! Strings, lists and size-prefixed structs, from C and to it.

use crate::error::invalid;
use crate::ggml_backend_dev_t;
use ggml_host::{Core, Device, Result};
use std::ffi::{CStr, CString, c_char};
use std::path::{Path, PathBuf};

/// No release's struct will be larger, so a size beyond this was never set.
const LARGEST_STRUCT: usize = 4096;

/// Reads a struct that starts with its size. An older caller's is filled up with zeros, and NULL is all zeros.
///
/// # Safety
/// All zeros are a valid `T`. `given` is NULL or has as many bytes as it says.
pub unsafe fn sized<T>(name: &'static str, given: *const T) -> Result<T> {
    // SAFETY: the caller's contract.
    unsafe {
        let mut known: T = std::mem::zeroed();
        let Some(&size) = given.cast::<usize>().as_ref() else { return Ok(known) };
        if size == 0 || size > LARGEST_STRUCT || !size.is_multiple_of(align_of::<T>()) {
            return Err(invalid(name, format!("its struct_size is {size}; set it to sizeof({name})")));
        }
        let shared = size.min(size_of::<T>());
        if std::slice::from_raw_parts(given.cast::<u8>().add(shared), size - shared).iter().any(|&byte| byte != 0) {
            let version = env!("CARGO_PKG_VERSION");
            return Err(invalid(name, format!("it sets a field that libggml-host {version} does not have")));
        }
        std::ptr::copy_nonoverlapping(given.cast::<u8>(), (&raw mut known).cast(), shared);
        Ok(known)
    }
}

/// The entries before the NULL that ends a list.
///
/// # Safety
/// `list` is NULL or ends with NULL.
pub unsafe fn entries<T>(list: *const *const T) -> Vec<*const T> {
    // SAFETY: the caller's contract.
    (0..).map_while(|index| (!list.is_null()).then(|| unsafe { *list.add(index) }).filter(|e| !e.is_null())).collect()
}

/// `None` for NULL and for an empty string.
///
/// # Safety
/// `text` is NULL or ends with a NUL, and outlives the result.
unsafe fn given<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's contract.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }).filter(|text| !text.is_empty())
}

/// # Safety
/// `text` is NULL or ends with a NUL.
pub unsafe fn text(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's contract.
    unsafe { given(text) }.map(|text| text.to_string_lossy().into_owned())
}

/// # Safety
/// `list` is NULL, or strings that end with NULL.
pub unsafe fn texts(list: *const *const c_char) -> Vec<String> {
    // SAFETY: the caller's contract.
    unsafe { entries(list).into_iter().filter_map(|entry| text(entry)).collect() }
}

/// Any bytes on Unix, and UTF-8 on Windows, as in ggml.
///
/// # Safety
/// `path` is NULL or ends with a NUL.
pub unsafe fn path(path: *const c_char) -> Option<PathBuf> {
    // SAFETY: the caller's contract.
    let path = unsafe { given(path) }?;
    #[cfg(target_os = "linux")]
    return Some(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path.to_bytes()).into());
    #[cfg(windows)]
    return Some(path.to_string_lossy().into_owned().into());
}

/// # Safety
/// `raw` is NULL or a device of the process's core.
pub unsafe fn device(operation: &'static str, raw: ggml_backend_dev_t) -> Result<Device> {
    // SAFETY: the caller's contract.
    unsafe { Device::from_raw(Core::current()?, non_null(operation, "device", raw)?) }
}

pub fn non_null<T>(operation: &'static str, what: &str, pointer: *mut T) -> Result<*mut T> {
    if pointer.is_null() { Err(invalid(operation, format!("the {what} is NULL"))) } else { Ok(pointer) }
}

pub fn c_string(text: impl AsRef<[u8]>) -> CString {
    CString::new(Vec::from_iter(text.as_ref().iter().copied().filter(|&byte| byte != 0))).unwrap_or_default()
}

/// # Safety
/// `boxed` is NULL or came from `Box::into_raw`, and is not used again.
pub unsafe fn free<T>(boxed: *mut T) {
    if !boxed.is_null() {
        // SAFETY: the caller's contract.
        drop(unsafe { Box::from_raw(boxed) });
    }
}

/// Keeps the strings that a struct for C points to.
#[derive(Default)]
pub struct Strings(Vec<CString>);

impl Strings {
    pub fn keep(&mut self, text: impl AsRef<[u8]>) -> *const c_char {
        self.0.push(c_string(text));
        self.0[self.0.len() - 1].as_ptr()
    }

    pub fn keep_if_any(&mut self, text: Option<impl AsRef<[u8]>>) -> *const c_char {
        text.map(|text| self.keep(text)).unwrap_or_default()
    }

    pub fn keep_path(&mut self, path: &Path) -> *const c_char {
        self.keep(path.as_os_str().as_encoded_bytes())
    }
}
