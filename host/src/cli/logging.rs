//! Logging to standard error, for the command's own messages and for those that plugins send through the core.

use crate::text::escape;
use ggml_plugin_abi::{Core, sys};
use std::ffi::{c_char, c_void};
use std::io::Write;

/// Starts the logger. `RUST_LOG` sets the level, which is `warn` by default. `is_quiet` hides the loader's warnings,
/// for a subcommand whose results repeat them.
pub fn start(is_quiet: bool) {
    let mut logger = env_logger::Builder::new();
    logger.filter_level(log::LevelFilter::Warn);
    if is_quiet {
        logger.filter_module("ggml_host::loader", log::LevelFilter::Error);
    }
    logger.parse_default_env().format(|line, record| {
        let level = if record.level() == log::Level::Warn { "warning" } else { record.level().as_str() };
        writeln!(line, "{}: {}", level.to_ascii_lowercase(), escape(record.args()))
    });
    logger.init();
}

/// Escapes what plugins log through the core, and drops their debug messages unless ours are on.
pub fn take_over(core: &'static Core) {
    type Callback = unsafe extern "C" fn(sys::ggml_log_level, *const c_char, *mut c_void);

    /// # Safety
    /// `text` must be NULL or a C string.
    unsafe extern "C" fn forward(level: sys::ggml_log_level, text: *const c_char, _: *mut c_void) {
        if level != sys::GGML_LOG_LEVEL_DEBUG || log::log_enabled!(log::Level::Debug) {
            // SAFETY: this is only installed as the core's log callback, which is called with a C string.
            let text = unsafe { crate::ggml::runtime::text(text) }.unwrap_or_default();
            let lines: Vec<_> = text.split('\n').map(escape).collect();
            let _ = std::io::stderr().write_all(lines.join("\n").as_bytes());
        }
    }

    // SAFETY: `ggml_log_set` has this signature in every release, and `forward` does not use the NULL user data.
    unsafe {
        if let Some(set) = core.module().function::<unsafe extern "C" fn(Callback, *mut c_void)>(c"ggml_log_set") {
            set(forward, std::ptr::null_mut());
        }
    }
}
