//! The bridge from Rust's `log` crate to the log callback that the application has given to ggml.

use crate::{Module, sys};
use log::Level;
use std::ffi::{CStr, c_char};

/// A core's `ggml_log_internal`, which passes a message to the callback that was set with `ggml_log_set`.
#[derive(Clone, Copy, Debug)]
pub struct LogSink(unsafe extern "C" fn(sys::ggml_log_level, *const c_char, ...));

impl LogSink {
    /// Finds the function in a core. This works even if the core's layout is unknown.
    ///
    /// # Safety
    /// `core` is a ggml core, and stays loaded for as long as the sink is used.
    pub unsafe fn of(core: &Module) -> Option<Self> {
        // SAFETY: the function has this signature in every release, and the caller keeps the core loaded.
        unsafe { core.function(c"ggml_log_internal") }.map(Self)
    }

    /// Logs `line`, which should end with a newline. ggml has no trace level, so trace becomes debug.
    pub fn write(self, level: Level, line: &CStr) {
        let level = match level {
            Level::Error => sys::GGML_LOG_LEVEL_ERROR,
            Level::Warn => sys::GGML_LOG_LEVEL_WARN,
            Level::Info => sys::GGML_LOG_LEVEL_INFO,
            Level::Debug | Level::Trace => sys::GGML_LOG_LEVEL_DEBUG,
        };
        // SAFETY: `of` requires the core to stay loaded. The format consumes exactly one C string, so `line` is never
        // interpreted as a format.
        unsafe { (self.0)(level, c"%s".as_ptr(), line.as_ptr()) }
    }
}
