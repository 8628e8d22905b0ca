//! Collecting what the plugin logs through ggml, for the next reply.

use crate::lock;
use crate::protocol::{MAX_LOG_LINES, MAX_TEXT_BYTES};
use ggml_plugin_sdk::Core;
use ggml_plugin_sdk::abi::{c_text, sys};
use std::ffi::{c_char, c_void};
use std::io::Write;
use std::sync::Mutex;

static LINES: Mutex<Vec<(sys::ggml_log_level, String)>> = Mutex::new(Vec::new());

pub fn capture(core: &Core) {
    type Callback = unsafe extern "C" fn(sys::ggml_log_level, *const c_char, *mut c_void);
    // SAFETY: `ggml_log_set` has this signature in every release, and `collect` ignores its user data.
    unsafe {
        let set = core.module().function::<unsafe extern "C" fn(Callback, *mut c_void)>(c"ggml_log_set");
        set.into_iter().for_each(|set| set(collect, std::ptr::null_mut()));
    }
}

pub fn take() -> Vec<(sys::ggml_log_level, String)> {
    std::mem::take(&mut lock(&LINES))
}

/// # Safety
/// `text` must be NULL or a C string.
unsafe extern "C" fn collect(level: sys::ggml_log_level, text: *const c_char, _: *mut c_void) {
    // SAFETY: the core passes NULL or a C string.
    let text = unsafe { c_text(text) }.to_string_lossy();
    // If the plugin aborts next there is no reply, and only what it has printed explains why.
    if level > sys::GGML_LOG_LEVEL_INFO {
        let _ = std::io::stderr().write_all(text.as_bytes());
    }
    let mut lines = lock(&LINES);
    if lines.len() < MAX_LOG_LINES {
        lines.push((level, text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into()));
    }
}
