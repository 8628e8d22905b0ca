//! The backend's only device: its description, its buffer types and the nodes that it supports.

use crate::buffer::{self, RepackBufferType};
use crate::{CpuStream, Shared, system};
use ggml_plugin_sdk::{AnyBufferType, Device, DeviceInfo, DeviceType, Memory, Node, Result, Slots};
use std::sync::Arc;

/// The CPU, as the device of [`CpuBackend`](crate::CpuBackend).
pub struct CpuDevice(pub(crate) Arc<Shared>);

impl Device for CpuDevice {
    type Stream = CpuStream;

    fn info(&self) -> DeviceInfo {
        let mut info = DeviceInfo::new("CPU", system::processor_name(), DeviceType::Cpu);
        info.second_name = Some("CPU-rs".into());
        info
    }

    fn memory(&self) -> Memory {
        system::memory()
    }

    fn buffer_type(&self) -> AnyBufferType {
        AnyBufferType::system()
    }

    fn supports(&self, node: &Node<'_>) -> bool {
        // The fallback backend would claim nodes with our repacked weights, although it cannot read that layout.
        let is_plain = || node.tensors().all(|tensor| buffer::repacked(tensor).is_none());
        // An empty result needs no kernel. llama.cpp builds such nodes in every batch of a long prompt but the last.
        node.output().is_empty()
            || self.0.engine.accepts(node, &self.0.fallback)
            || is_plain() && self.0.fallback.supports(node)
    }

    fn open_stream(&self, _params: Option<&str>) -> Result<CpuStream> {
        Ok(CpuStream::new(self.0.clone()))
    }

    fn declare(&self, slots: &mut Slots<Self>) {
        slots.threads().abort_callback().use_host_memory();
        slots.extra_buffer_type(AnyBufferType::device(RepackBufferType { engine: self.0.engine.clone() }));
    }
}
