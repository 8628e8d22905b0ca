//! The crate's one error type.

use ggml_plugin_abi::CoreError;

/// The result of everything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no usable ggml core.
    #[error(transparent)]
    Core(#[from] CoreError),
    /// The file that was to be the core cannot be.
    #[error("cannot use the ggml core {}: {reason}", path.display())]
    UnusableCore {
        /// The file.
        path: std::path::PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// No core was found, and the bundled one cannot stand in.
    #[error("no ggml core (libggml-base) was found beside the plugins, and {0}; name one with --core")]
    NoCore(String),
    /// The probe helper that was asked for does not work.
    #[error("{0}")]
    Probe(String),
    /// An option or an environment variable cannot be understood.
    #[error("{name}: {reason}")]
    Setting {
        /// The option or variable.
        name: String,
        /// What is wrong with its value.
        reason: String,
    },
    /// There is more of something than the host takes.
    #[error("there are more than the limit of {limit} {what}")]
    Limit {
        /// What there is too much of.
        what: String,
        /// The most that is taken.
        limit: usize,
    },
    /// No device matches a choice or a requirement.
    #[error("there is no device {wanted:?}; {}", choices(available))]
    NoDevice {
        /// What was asked for.
        wanted: String,
        /// Each device that there is, with its index and type.
        available: Vec<String>,
    },
    /// An RPC server's devices could not be added.
    #[error("cannot use the RPC server {server}: {reason}")]
    Rpc {
        /// Its host and port.
        server: String,
        /// What went wrong.
        reason: String,
    },
    /// No rung of a [`Ladder`](crate::Ladder) held.
    #[error("no backend could be started: {}", failures.join("; "))]
    NoBackend {
        /// What was wrong with each.
        failures: Vec<String>,
    },
    /// The caller passed something that does not fit: a shape, a type, a range, a tensor without memory.
    #[error("{operation}: {reason}")]
    Invalid {
        /// What was asked for, such as `mul_mat`.
        operation: &'static str,
        /// What is wrong with it.
        reason: String,
    },
    /// The request is well formed, but this core or device does not offer it.
    #[error("{by} does not support {what}")]
    Unsupported {
        /// The core, device or buffer type.
        by: String,
        /// What it lacks.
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
    /// A backend reported a failure, or broke the interface's contract.
    #[error("{backend} failed: {reason}")]
    Backend {
        /// The device, buffer type or backend at fault.
        backend: String,
        /// What happened, with the backend's own words where it has any.
        reason: String,
    },
    /// A C++ exception left a backend.
    #[error("a backend threw an exception while {during}: {message}")]
    Thrown {
        /// What it was doing.
        during: &'static str,
        /// The exception's text.
        message: String,
    },
}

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

/// Returns [`Error::Invalid`] unless a condition holds.
macro_rules! require {
    ($operation:expr, $condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::invalid($operation, format!($($reason)+)));
        }
    };
}
pub(crate) use require;
