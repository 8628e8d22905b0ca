//! The `aclStandin*` functions with which tests configure and inspect the stand-in, and the report written at exit.

use crate::error::{Error, code};
use crate::state::{self, State};
use std::ffi::{CStr, CString, c_char};

/// Copies a C string. A null pointer gives an empty string.
///
/// # Safety
/// `pointer` must be null, or point to a NUL-terminated string that is valid during the call.
pub unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the pointer is not null here, so the caller guarantees a valid NUL-terminated string.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// Changes one setting. Returns 0, or an error code if the name or the value is invalid.
///
/// # Safety
/// `name` and `value` must each be null or a valid NUL-terminated string.
#[unsafe(export_name = "aclStandinSet")]
unsafe extern "C" fn set(name: *const c_char, value: *const c_char) -> i32 {
    // SAFETY: the caller guarantees that each pointer is null or a NUL-terminated string, as `text` requires.
    let (name, value) = unsafe { (text(name), text(value)) };
    let mut state = state::lock();
    match state.settings.set(&name, &value) {
        Ok(()) => 0,
        Err(complaint) => state.record("aclStandinSet", Error::blameless(code::INVALID_PARAM, complaint)),
    }
}

#[unsafe(export_name = "aclStandinReset")]
extern "C" fn reset() {
    *state::lock() = State::new();
}

#[unsafe(export_name = "aclStandinReport")]
extern "C" fn report() -> *const c_char {
    let mut state = state::lock();
    state.thread().lent_report = CString::new(state.report().to_string()).unwrap_or_default();
    state.thread().lent_report.as_ptr()
}

/// Returns the number at `path` in the report, such as `live/tensors`, or 0 if there is none.
///
/// # Safety
/// `path` must be null or a valid NUL-terminated string.
#[unsafe(export_name = "aclStandinCount")]
unsafe extern "C" fn count(path: *const c_char) -> i64 {
    // SAFETY: the caller guarantees that `path` is null or a NUL-terminated string, as `text` requires.
    let path = format!("/{}", unsafe { text(path) });
    state::lock().report().pointer(&path).and_then(|value| value.as_i64()).unwrap_or(0)
}

/// Writes the report at exit. `.fini_array` runs after `atexit` handlers and static destructors, so objects that those
/// free are not reported as leaks.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = write_report;

extern "C" fn write_report() {
    let state = state::lock();
    if let Some(path) = state.settings.report.as_ref().filter(|_| !state.counts.calls.is_empty()) {
        let path = path.replace("{pid}", &std::process::id().to_string());
        if let Err(error) = std::fs::write(&path, format!("{:#}\n", state.report())) {
            eprintln!("acl-standin: cannot write {path:?}: {error}");
        }
    }
}
