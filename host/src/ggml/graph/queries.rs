//! Queries that devices and buffer types answer about a tensor: op support, offloading and allocation size.

use super::Tensor;
use crate::ggml::runtime::{BufferType, Device, call};
use crate::{Error, Result};

impl Device {
    /// Whether the device can compute `node` with its sources in their current buffers (`supports_op`).
    pub fn supports(&self, node: &Tensor) -> Result<bool> {
        let query = self.core().api().ggml_backend_dev_supports_op;
        // SAFETY: devices are never freed, and the handle keeps the node, its sources and their buffers alive.
        call("judging an operation", || unsafe { query(self.as_raw(), node.as_raw()) })
    }

    /// Whether the device could compute `node` if `weights`, which must be unallocated, were stored in `buffer_type`.
    pub fn supports_with(&self, node: &Tensor, weights: &Tensor, buffer_type: &BufferType) -> Result<bool> {
        weights.as_if_in(&buffer_type.allocate(0)?, || self.supports(node))?
    }

    /// Whether the device wants to compute `node` even though its weights are in host memory (`offload_op`).
    pub fn offloads(&self, node: &Tensor) -> Result<bool> {
        let query = self.core().api().ggml_backend_dev_offload_op;
        // SAFETY: devices are never freed, and the handle keeps the node, its sources and their buffers alive.
        call("judging an operation", || unsafe { query(self.as_raw(), node.as_raw()) })
    }
}

impl BufferType {
    /// The bytes that `tensor` needs in a buffer of this type, including padding.
    pub fn size_of(&self, tensor: &Tensor) -> Result<usize> {
        let query = self.core().api().ggml_backend_buft_get_alloc_size;
        // SAFETY: buffer types are never freed, and the handle keeps the tensor alive.
        let size = call("sizing a tensor", || unsafe { query(self.as_raw(), tensor.as_raw()) })?;
        if size < tensor.bytes() {
            return Err(Error::backend(self.name(), format!("it reserves only {size} bytes for {tensor}")));
        }
        Ok(size)
    }
}
