//! The backend's only device, which computes in system memory.

use crate::{ReferenceBackend, ReferenceStream, ops};
use ggml_plugin_sdk::{AnyBufferType, Backend, Device, DeviceInfo, DeviceType, Node, Result, Slots};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

/// The device `CPU-ref`.
#[derive(Debug)]
pub struct ReferenceDevice {
    pub(crate) computed_nodes: Arc<AtomicU64>,
}

impl Device for ReferenceDevice {
    type Stream = ReferenceStream;

    fn info(&self) -> DeviceInfo {
        DeviceInfo::new(ReferenceBackend::NAME, "Reference kernels in plain Rust", DeviceType::Cpu)
    }

    fn buffer_type(&self) -> AnyBufferType {
        AnyBufferType::system()
    }

    fn supports(&self, node: &Node<'_>) -> bool {
        ops::supports(node)
    }

    fn open_stream(&self, _params: Option<&str>) -> Result<ReferenceStream> {
        Ok(ReferenceStream::new(self.computed_nodes.clone()))
    }

    fn declare(&self, slots: &mut Slots<Self>) {
        slots.use_host_memory().threads().abort_callback();
    }
}
