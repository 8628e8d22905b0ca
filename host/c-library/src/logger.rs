//! Sends the host's log to the application's ggml log callback.

use crate::marshal::c_string;
use ggml_host::variable;
use ggml_plugin_abi::{Core, sys};
use log::{Level, LevelFilter, Log, Metadata, Record};
use std::ffi::c_char;
use std::sync::Once;

const LEVEL_VARIABLE: &str = "GGML_HOST_LOG";

type LogInternal = unsafe extern "C" fn(sys::ggml_log_level, *const c_char, ...);

struct Logger;

pub fn install() {
    static INSTALLED: Once = Once::new();
    let mut junk = None;
    INSTALLED.call_once(|| {
        let _ = log::set_logger(&Logger);
        let level = variable(LEVEL_VARIABLE).and_then(|setting| {
            setting.to_string_lossy().trim().parse().inspect_err(|_| junk = Some(setting.clone())).ok()
        });
        // The default is `Info` because ggml's own registry also logs each backend that it loads.
        log::set_max_level(level.unwrap_or(LevelFilter::Info));
    });
    if let Some(junk) = junk {
        log::warn!("{LEVEL_VARIABLE}={junk:?} is ignored: use off, error, warn, info, debug or trace");
    }
}

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let level = match record.level() {
            Level::Error => sys::GGML_LOG_LEVEL_ERROR,
            Level::Warn => sys::GGML_LOG_LEVEL_WARN,
            Level::Info => sys::GGML_LOG_LEVEL_INFO,
            Level::Debug | Level::Trace => sys::GGML_LOG_LEVEL_DEBUG,
        };
        let line = format!("ggml-host: {}\n", record.args());
        // SAFETY: `ggml_log_internal` has the signature `LogInternal` in every release. The message is passed as the
        // argument of "%s", so it is never parsed as a format.
        unsafe {
            match Core::current().ok().and_then(|core| core.module().function::<LogInternal>(c"ggml_log_internal")) {
                Some(sink) => sink(level, c"%s".as_ptr(), c_string(line).as_ptr()),
                None => crate::standard_error::write(&line),
            }
        }
    }

    fn flush(&self) {}
}
