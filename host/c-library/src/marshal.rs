//! Converts strings, lists and size-prefixed structs between C and Rust.

use crate::error::invalid;
use crate::ggml_backend_dev_t;
use ggml_host::{Core, Device, Result};
use std::ffi::{CStr, CString, c_char};
use std::path::{Path, PathBuf};

/// An upper bound on any future `struct_size`. A larger value means that the caller left the field uninitialized.
const LARGEST_STRUCT: usize = 4096;

/// Reads a struct whose first field is its size. Fields that an older caller's struct lacks are zero, and NULL gives
/// all zeros. A newer caller's struct is rejected if it sets a field that this release does not know.
///
/// # Safety
/// All zeros must be a valid `T`. `given` must be NULL, or aligned and readable for as many bytes as its size field
/// says.
pub unsafe fn sized<T>(name: &'static str, given: *const T) -> Result<T> {
    // SAFETY: the caller guarantees that zeros are a valid `T` and that `given` has `size` bytes. Nothing past `size`
    // is read, and at most `size_of::<T>()` bytes are written to `known`.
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

/// The entries of a NULL-terminated list. A NULL list is empty.
///
/// # Safety
/// `list` must be NULL or point to an array that ends with a NULL entry.
pub unsafe fn entries<T>(list: *const *const T) -> Vec<*const T> {
    // SAFETY: the caller guarantees a terminating NULL entry, and the iteration stops there.
    (0..).map_while(|index| (!list.is_null()).then(|| unsafe { *list.add(index) }).filter(|e| !e.is_null())).collect()
}

/// Borrows a C string. Returns `None` for NULL and for an empty string.
///
/// # Safety
/// `text` must be NULL or a NUL-terminated string that is valid for `'a`.
unsafe fn given<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: `text` is not NULL here, so the caller guarantees that it is terminated and valid for `'a`.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }).filter(|text| !text.is_empty())
}

/// Copies a C string, replacing invalid UTF-8. Returns `None` for NULL and for an empty string.
///
/// # Safety
/// `text` must be NULL or a NUL-terminated string.
pub unsafe fn text(text: *const c_char) -> Option<String> {
    // SAFETY: the caller guarantees that `text` is NULL or terminated, and it is copied before this function returns.
    unsafe { given(text) }.map(|text| text.to_string_lossy().into_owned())
}

/// Copies a list of C strings, leaving out the empty ones.
///
/// # Safety
/// `list` must be NULL or a NULL-terminated array of NUL-terminated strings.
pub unsafe fn texts(list: *const *const c_char) -> Vec<String> {
    // SAFETY: the caller guarantees that the list and each string in it are terminated.
    unsafe { entries(list).into_iter().filter_map(|entry| text(entry)).collect() }
}

/// Copies a path, which is arbitrary bytes on Linux and UTF-8 on Windows, as in ggml.
///
/// # Safety
/// `path` must be NULL or a NUL-terminated string.
pub unsafe fn path(path: *const c_char) -> Option<PathBuf> {
    // SAFETY: the caller guarantees that `path` is NULL or terminated, and it is copied before this function returns.
    let path = unsafe { given(path) }?;
    #[cfg(target_os = "linux")]
    return Some(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path.to_bytes()).into());
    #[cfg(windows)]
    return Some(path.to_string_lossy().into_owned().into());
}

/// Wraps a device pointer. NULL is an error that names `operation`.
///
/// # Safety
/// `raw` must be NULL or a device of the process's core that stays loaded.
pub unsafe fn device(operation: &'static str, raw: ggml_backend_dev_t) -> Result<Device> {
    // SAFETY: NULL is rejected, and the caller guarantees that any other `raw` is a device of the current core.
    unsafe { Device::from_raw(Core::current()?, non_null(operation, "device", raw)?) }
}

pub fn non_null<T>(operation: &'static str, what: &str, pointer: *mut T) -> Result<*mut T> {
    if pointer.is_null() { Err(invalid(operation, format!("the {what} is NULL"))) } else { Ok(pointer) }
}

pub fn c_string(text: impl AsRef<[u8]>) -> CString {
    CString::new(Vec::from_iter(text.as_ref().iter().copied().filter(|&byte| byte != 0))).unwrap_or_default()
}

/// # Safety
/// `boxed` must be NULL or come from `Box::into_raw`, and must not be used again.
pub unsafe fn free<T>(boxed: *mut T) {
    if !boxed.is_null() {
        // SAFETY: `boxed` is not NULL, so the caller guarantees that it is a box that nothing else will use.
        drop(unsafe { Box::from_raw(boxed) });
    }
}

/// Owns the strings that a struct returned to C points to.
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
