//! The entry points of a statically linked backend, which correspond to a plugin file's exports.

use crate::sys::{ggml_backend_init_t, ggml_backend_score_t};

/// The `ggml_backend_init` and `ggml_backend_score` of a statically linked backend.
#[derive(Clone, Copy, Debug)]
pub struct EntryPoints {
    init: ggml_backend_init_t,
    score: Option<ggml_backend_score_t>,
}

impl EntryPoints {
    /// Wraps the two functions.
    ///
    /// # Safety
    /// Both functions behave as a ggml plugin's exports do, work with the process's core, and stay loaded.
    pub const unsafe fn new(init: ggml_backend_init_t, score: Option<ggml_backend_score_t>) -> Self {
        Self { init, score }
    }

    /// The function that returns the registry entry, or NULL on failure.
    pub const fn init(&self) -> ggml_backend_init_t {
        self.init
    }

    /// The function that scores the backend, if it has one. A score of 0 means that it cannot run on this machine.
    pub const fn score(&self) -> Option<ggml_backend_score_t> {
        self.score
    }
}

/// A symbol that every plugin built with the Rust SDK exports. Such a plugin adapts to any core, whereas a C plugin
/// must have been built for the core's release.
pub const SDK_MARKER: &std::ffi::CStr = c"ggml_backend_rs_sdk";
