//! Sends the host's log to the application's ggml log callback.

use crate::marshal::c_string;
use ggml_host::variable;
use ggml_plugin_abi::{Core, LogSink};
use log::{LevelFilter, Log, Metadata, Record};
use std::sync::Once;

const LEVEL_VARIABLE: &str = "GGML_HOST_LOG";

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
        let line = format!("ggml-host: {}\n", record.args());
        // SAFETY: the module of a `Core` is a ggml core, and is never unloaded.
        match Core::current().ok().and_then(|core| unsafe { LogSink::of(core.module()) }) {
            Some(sink) => sink.write(record.level(), &c_string(line)),
            None => crate::standard_error::write(&line),
        }
    }

    fn flush(&self) {}
}
