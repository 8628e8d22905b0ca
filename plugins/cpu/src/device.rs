//! The backend's only device: its description, its buffer types and the nodes that it supports.

use crate::buffer::{self, RepackBufferType};
use crate::{CpuStream, Shared, system};
use ggml_plugin_sdk::op::MulMat;
use ggml_plugin_sdk::{
    AnyBufferType, Device, DeviceInfo, DeviceType, ForeignDevice, Memory, Node, Op, Result, Slots, Type,
};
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
            || is_plain() && self.0.fallback.supports(node) && !breaks_stock_repack(node, &self.0.fallback)
    }

    fn open_stream(&self, _params: Option<&str>) -> Result<CpuStream> {
        Ok(CpuStream::new(self.0.clone()))
    }

    fn declare(&self, slots: &mut Slots<Self>) {
        slots.threads().abort_callback().use_host_memory();
        slots.extra_buffer_type(AnyBufferType::device(RepackBufferType { engine: self.0.engine.clone() }));
        // Offer the stock plugin's repack buffers too, for the weight types whose matmuls it computes.
        for buffer_type in self.0.fallback.extra_buffer_types() {
            // SAFETY: the type is offered only as an extra buffer type. Our kernels decline tensors in it, so
            // `supports` accepts a node with such weights only if the stock plugin, which owns the type, does.
            slots.extra_buffer_type(unsafe { AnyBufferType::foreign(buffer_type) });
        }
    }
}

/// Whether this is a matmul that the stock plugin accepts for weights that it repacked, and then computes wrongly.
///
/// The stock kernels abort if the activations have a fourth dimension, read each four activation rows as if they were
/// contiguous, and overflow on large activations for Q4_1 and Q5_1.
fn breaks_stock_repack(node: &Node<'_>, stock: &ForeignDevice) -> bool {
    let Op::MulMat(MulMat { weights, input, .. }) = *node.op() else { return false };
    let [_, rows, _, volumes] = input.shape();
    let may_overflow = matches!(weights.ty(), Type::Q4_1 | Type::Q5_1);
    (may_overflow || volumes > 1 || rows >= 4 && input.strides()[1] != input.geometry().row_bytes())
        && weights.buffer_type().is_some_and(|buffer_type| stock.extra_buffer_types().contains(&buffer_type))
}
