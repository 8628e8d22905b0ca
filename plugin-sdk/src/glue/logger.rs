//! Sends a plugin's `log` records to the application's ggml log callback.

use super::c_string;
use ggml_plugin_abi::{Core, LogSink};
use log::{LevelFilter, Log, Metadata, Record};
use std::io::Write;
use std::sync::OnceLock;

const LEVEL_VARIABLE: &str = "GGML_PLUGIN_LOG";

static SINK: OnceLock<LogSink> = OnceLock::new();

struct Logger;

/// Installs the logger, at the level of `GGML_PLUGIN_LOG`. Call this only in a plugin file, which has its own copy of
/// the `log` crate. A statically linked backend uses the application's logger.
pub fn install() {
    // `Core::locate` also finds a core of unknown layout, so the application's log can show why the plugin refuses that
    // core.
    if SINK.get().is_none()
        && let Ok(core) = Core::locate()
        // SAFETY: `locate` returns a ggml core, and `keep_loaded` below pins it before the sink is used.
        && let Some(sink) = unsafe { LogSink::of(&core) }
    {
        core.keep_loaded();
        SINK.get_or_init(|| sink);
    }
    if log::set_logger(&Logger).is_err() {
        return;
    }
    log::set_max_level(LevelFilter::Warn);
    let setting = std::env::var_os(LEVEL_VARIABLE).unwrap_or_default();
    match setting.to_string_lossy().trim() {
        "" => {}
        level => match level.parse() {
            Ok(level) => log::set_max_level(level),
            Err(_) => log::warn!("{LEVEL_VARIABLE}={level:?} is ignored: use off, error, warn, info, debug or trace"),
        },
    }
}

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let line = format!("{}\n", record.args());
        match SINK.get() {
            Some(sink) => sink.write(record.level(), &c_string(&line)),
            None => drop(std::io::stderr().write_all(line.as_bytes())),
        }
    }

    fn flush(&self) {}
}
