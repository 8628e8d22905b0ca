//! The errors that a backend can report.

use crate::Node;
use ggml_plugin_abi::sys;

/// The result of a backend's callback.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A backend's failure. The SDK logs the message, and returns the matching status to ggml.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An allocation failed. The application may try a smaller one.
    #[error("out of memory: {0}")]
    OutOfMemory(String),
    /// The application's abort callback asked to stop.
    #[error("aborted by the application")]
    Aborted,
    /// The device is permanently lost, so every later graph on it fails.
    #[error("device lost: {0}")]
    DeviceLost(String),
    /// Some buffers are lost, but the device can go on with new ones. This never fails later graphs, so the backend
    /// itself must fail every graph that uses a lost buffer.
    #[error("buffers lost: {0}")]
    BuffersLost(String),
    /// Any other failure.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// [`Error::Failed`] with a message.
    pub fn failed(message: impl ToString) -> Self {
        Self::Failed(message.to_string())
    }

    /// The error for a node that the application sent although the device does not support it.
    pub fn unsupported(node: &Node<'_>) -> Self {
        Self::Failed(format!("the application sent a node that this device does not support: {node}"))
    }

    pub(crate) fn status(&self) -> sys::ggml_status {
        match self {
            Self::OutOfMemory(_) => sys::GGML_STATUS_ALLOC_FAILED,
            Self::Aborted => sys::GGML_STATUS_ABORTED,
            Self::DeviceLost(_) | Self::BuffersLost(_) | Self::Failed(_) => sys::GGML_STATUS_FAILED,
        }
    }
}
