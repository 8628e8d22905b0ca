//! A backend that is linked in, in the form that a plugin file exports.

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
    /// They behave as a ggml plugin's exports do, for the process's core, and stay loaded.
    pub const unsafe fn new(init: ggml_backend_init_t, score: Option<ggml_backend_score_t>) -> Self {
        Self { init, score }
    }

    /// The function that returns the registry entry, or NULL on failure.
    pub const fn init(&self) -> ggml_backend_init_t {
        self.init
    }

    /// The function that ranks the backend, where it has one. 0 means that it cannot run here.
    pub const fn score(&self) -> Option<ggml_backend_score_t> {
        self.score
    }
}

/// Plugins built with the Rust SDK export this symbol. They adapt to the core, where a C plugin has to fit it.
pub const SDK_MARKER: &std::ffi::CStr = c"ggml_backend_rs_sdk";
