//! The functions that tests call, and the report at exit.

use crate::error::{Error, code};
use crate::state::{self, State};
use std::ffi::{CStr, CString, c_char};

/// # Safety
/// `pointer` is null or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

#[unsafe(export_name = "aclStandinSet")]
unsafe extern "C" fn set(name: *const c_char, value: *const c_char) -> i32 {
    // SAFETY: both are C strings by this function's contract.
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

#[unsafe(export_name = "aclStandinCount")]
unsafe extern "C" fn count(path: *const c_char) -> i64 {
    // SAFETY: a C string by this function's contract.
    let path = format!("/{}", unsafe { text(path) });
    state::lock().report().pointer(&path).and_then(|value| value.as_i64()).unwrap_or(0)
}

/// Runs after every `atexit` handler and static destructor, so what those free is not reported as a leak.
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
