//! The error type that the whole crate uses.

use ggml_plugin_abi::CoreError;

/// The result of everything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The ggml core (`libggml-base`) could not be found, opened or recognised.
    #[error(transparent)]
    Core(#[from] CoreError),
    /// The file chosen as the ggml core cannot be used.
    #[error("cannot use the ggml core {}: {reason}", path.display())]
    UnusableCore {
        /// The path of the chosen file.
        path: std::path::PathBuf,
        /// Why the file cannot be used.
        reason: String,
    },
    /// No ggml core was found, and the bundled core cannot be used instead. The string says why not.
    #[error("no ggml core (libggml-base) was found beside the plugins, and {0}; name one with --core")]
    NoCore(String),
    /// The requested probe helper, the program that tests plugins in a child process, does not work.
    #[error("{0}")]
    Probe(String),
    /// An option or an environment variable has an invalid value.
    #[error("{name}: {reason}")]
    Setting {
        /// The name of the option or variable.
        name: String,
        /// What is wrong with its value.
        reason: String,
    },
    /// An input exceeds one of the host's fixed limits.
    #[error("there are more than the limit of {limit} {what}")]
    Limit {
        /// What was counted.
        what: String,
        /// The largest count allowed.
        limit: usize,
    },
    /// No device matches the requested name, index or requirement.
    #[error("there is no device {wanted:?}; {}", choices(available))]
    NoDevice {
        /// The device that was requested.
        wanted: String,
        /// The available devices, each with its index and type.
        available: Vec<String>,
    },
    /// The requested text is part of the descriptions of several devices.
    #[error("{wanted:?} describes more than one device: {}", matching.join(", "))]
    AmbiguousDevice {
        /// The device that was requested.
        wanted: String,
        /// The devices that match, each with its description.
        matching: Vec<String>,
    },
    /// An RPC server's devices could not be added.
    #[error("cannot use the RPC server {server}: {reason}")]
    Rpc {
        /// The server's host and port.
        server: String,
        /// What went wrong.
        reason: String,
    },
    /// Every device that a [`Ladder`](crate::Ladder) tried failed to start.
    #[error("no backend could be started: {}", failures.join("; "))]
    NoBackend {
        /// Why each attempt failed.
        failures: Vec<String>,
    },
    /// An argument is invalid, such as a mismatched shape or type, an out-of-range offset or an unallocated tensor.
    #[error("{operation}: {reason}")]
    Invalid {
        /// The operation that was called, such as `mul_mat`.
        operation: &'static str,
        /// What is wrong with the arguments.
        reason: String,
    },
    /// The request is valid, but this ggml version, device or buffer type does not support it.
    #[error("{by} does not support {what}")]
    Unsupported {
        /// The ggml core, device or buffer type that lacks support.
        by: String,
        /// The unsupported feature or operation.
        what: String,
    },
    /// A buffer could not be allocated.
    #[error("{buffer_type} cannot allocate {what}")]
    OutOfMemory {
        /// The buffer type's name.
        buffer_type: String,
        /// The size, or what the memory was for.
        what: String,
    },
    /// A backend reported a failure, or violated ggml's backend interface.
    #[error("{backend} failed: {reason}")]
    Backend {
        /// The device, buffer type or backend at fault.
        backend: String,
        /// What happened, including the backend's own error message if it provides one.
        reason: String,
    },
    /// A backend threw a C++ exception, which the host caught.
    #[error("a backend threw an exception while {during}: {message}")]
    Thrown {
        /// What the backend was doing, such as `computing a graph`.
        during: &'static str,
        /// The exception's message.
        message: String,
    },
}

/// Lists the available devices for the message of [`Error::NoDevice`].
fn choices(available: &[String]) -> String {
    if available.is_empty() {
        "there are no devices".into()
    } else {
        format!("the devices are {}", available.join(", "))
    }
}

impl Error {
    pub(crate) fn invalid(operation: &'static str, reason: impl Into<String>) -> Self {
        Self::Invalid { operation, reason: reason.into() }
    }

    pub(crate) fn unsupported(by: impl Into<String>, what: impl Into<String>) -> Self {
        Self::Unsupported { by: by.into(), what: what.into() }
    }

    pub(crate) fn backend(backend: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::Backend { backend: backend.into(), reason: reason.into() }
    }
}

/// Returns [`Error::Invalid`] from the enclosing function unless a condition holds.
macro_rules! require {
    ($operation:expr, $condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::invalid($operation, format!($($reason)+)));
        }
    };
}
pub(crate) use require;
