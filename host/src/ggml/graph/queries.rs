//! What devices and buffer types answer about a tensor.

use super::Tensor;
use crate::ggml::runtime::{BufferType, Device, call};
use crate::{Error, Result};

impl Device {
    /// Whether it can compute a node, with the sources where they lie now.
    pub fn supports(&self, node: &Tensor) -> Result<bool> {
        let query = self.core().api().ggml_backend_dev_supports_op;
        // SAFETY: a live device, and the handle keeps the node's sources and their buffers alive.
        call("judging an operation", || unsafe { query(self.as_raw(), node.as_raw()) })
    }

    /// Whether it could compute a node if `weights`, which have no memory yet, lay in a buffer type.
    pub fn supports_with(&self, node: &Tensor, weights: &Tensor, buffer_type: &BufferType) -> Result<bool> {
        weights.as_if_in(&buffer_type.allocate(0)?, || self.supports(node))?
    }

    /// Whether it wants a node even though the weights lie in host memory.
    pub fn offloads(&self, node: &Tensor) -> Result<bool> {
        let query = self.core().api().ggml_backend_dev_offload_op;
        // SAFETY: as in `supports`.
        call("judging an operation", || unsafe { query(self.as_raw(), node.as_raw()) })
    }
}

impl BufferType {
    /// The bytes that a tensor takes here, padding included.
    pub fn size_of(&self, tensor: &Tensor) -> Result<usize> {
        let query = self.core().api().ggml_backend_buft_get_alloc_size;
        // SAFETY: both are alive.
        let size = call("sizing a tensor", || unsafe { query(self.as_raw(), tensor.as_raw()) })?;
        if size < tensor.bytes() {
            return Err(Error::backend(self.name(), format!("it reserves only {size} bytes for {tensor}")));
        }
        Ok(size)
    }
}
