//! The one guard that every call into a backend passes.

use super::lock;
use crate::{Error, Result};
use ggml_plugin_abi::sys;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock};

/// Catches and reports the failures of one backend or device.
pub struct Guard {
    owner: String,
    /// Set by a failure that ggml could not be told about. The device's memory can no longer be trusted.
    poison: OnceLock<String>,
    /// Shared by a backend and its devices.
    last_error: Arc<Mutex<Option<String>>>,
}

impl Guard {
    pub fn new(backend: &str) -> Self {
        Self { owner: backend.to_owned(), poison: OnceLock::new(), last_error: Arc::default() }
    }

    pub fn for_device(&self, device: &str) -> Self {
        Self { last_error: self.last_error.clone(), ..Self::new(device) }
    }

    pub fn last_error(&self) -> Option<String> {
        lock(&self.last_error).clone()
    }

    /// Runs a callback whose caller can tell ggml that it failed.
    pub fn call<T>(&self, callback: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
        // What a panic leaves half done is safe to touch, and at worst fails again.
        let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            let error = Error::Failed(format!("the plugin panicked: {}", text.unwrap_or("(no message)")));
            if text.is_none() {
                // An arbitrary payload may panic again when it is dropped.
                std::mem::forget(panic);
            }
            Err(error)
        });
        match &outcome {
            Ok(_) | Err(Error::Aborted) => {}
            Err(error) => {
                let message = format!("{}: {callback} failed: {error}", self.owner);
                // A logger is the application's code, and may panic too.
                let _ = catch_unwind(|| log::error!("{message}"));
                *lock(&self.last_error) = Some(message);
                if matches!(error, Error::DeviceLost(_)) {
                    self.poison(callback, error);
                }
            }
        }
        outcome
    }

    /// Runs a callback that cannot tell ggml of a failure, which therefore fails every later graph.
    pub fn call_or_poison<T>(&self, callback: &str, body: impl FnOnce() -> Result<T>) -> Option<T> {
        self.call(callback, body).inspect_err(|error| self.poison(callback, error)).ok()
    }

    /// Runs a graph, unless the device is poisoned.
    pub fn compute(&self, callback: &str, body: impl FnOnce() -> Result<()>) -> sys::ggml_status {
        let outcome = self.call(callback, || match self.poison.get() {
            Some(cause) => Err(Error::Failed(format!("the device is unusable since {cause}"))),
            None => body(),
        });
        outcome.map_or_else(|error| error.status(), |()| sys::GGML_STATUS_SUCCESS)
    }

    fn poison(&self, callback: &str, error: &Error) {
        self.poison.get_or_init(|| format!("{callback} failed: {error}"));
    }
}
