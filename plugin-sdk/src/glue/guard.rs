//! The guard that wraps every call into a backend's code, so that no panic or error crosses into C unreported.

use super::lock;
use crate::{Error, Result};
use ggml_plugin_abi::sys;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock};

/// Catches and reports the failures of one backend or device.
pub struct Guard {
    owner: String,
    /// The first failure that could not be reported to ggml. Once it is set, the device's memory can no longer be
    /// trusted, and every graph fails.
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

    /// Runs `body`, turns a panic into an error, and logs any error under the name `callback`. Use this where the slot
    /// can report a failure to ggml.
    pub fn call<T>(&self, callback: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
        // A panic may leave the backend's state half updated. That state is still memory-safe to use, and at worst
        // causes another error.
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
                // The logger is the application's code, and may panic too.
                let _ = catch_unwind(|| log::error!("{message}"));
                *lock(&self.last_error) = Some(message);
                if matches!(error, Error::DeviceLost(_)) {
                    self.poison(callback, error);
                }
            }
        }
        outcome
    }

    /// Like [`call`](Self::call), for a slot that cannot report a failure to ggml. A failure poisons the device, so
    /// that every later graph fails, unless the backend keeps track of the loss itself.
    pub fn call_or_poison<T>(&self, callback: &str, body: impl FnOnce() -> Result<T>) -> Option<T> {
        match self.call(callback, body) {
            Ok(value) => return Some(value),
            Err(Error::BuffersLost(_)) => {}
            Err(error) => self.poison(callback, &error),
        }
        None
    }

    /// Computes a graph through `body` and returns its ggml status. Fails without calling `body` if the device is
    /// poisoned.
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
