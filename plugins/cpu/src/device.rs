//! The one device.

use crate::buffer::{self, RepackBufferType};
use crate::{CpuStream, Shared, system};
use ggml_plugin_sdk::op::MulMat;
use ggml_plugin_sdk::{
    AnyBufferType, Device, DeviceInfo, DeviceType, ForeignDevice, Memory, Node, Op, Result, Slots, Type,
};
use std::sync::Arc;

/// The processor, as the device of [`CpuBackend`](crate::CpuBackend).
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
        // The fallback cannot read our repacked weights, but does not know that.
        let is_plain = || node.tensors().all(|tensor| buffer::repacked(tensor).is_none());
        // An empty result takes no work. llama.cpp has some in every part of a long prompt but the last.
        node.output().is_empty()
            || self.0.engine.accepts(node, &self.0.fallback)
            || is_plain() && self.0.fallback.supports(node) && !trips_stock_repack(node, &self.0.fallback)
    }

    fn open_stream(&self, _params: Option<&str>) -> Result<CpuStream> {
        Ok(CpuStream::new(self.0.clone()))
    }

    fn declare(&self, slots: &mut Slots<Self>) {
        slots.threads().abort_callback().use_host_memory();
        slots.extra_buffer_type(AnyBufferType::device(RepackBufferType { engine: self.0.engine.clone() }));
        // For the types that we hand over and the stock plugin repacks.
        for buffer_type in self.0.fallback.extra_buffer_types() {
            // SAFETY: it is an extra buffer type here too, and `supports` leaves nodes that read it to its owner.
            slots.extra_buffer_type(unsafe { AnyBufferType::foreign(buffer_type) });
        }
    }
}

/// Products that the stock plugin accepts for the weights that it repacked, and then gets wrong: it aborts on a fourth
/// dimension, reads each four rows of the input as if there were no gap between them, and for Q4_1 and Q5_1 overflows
/// on large activations.
fn trips_stock_repack(node: &Node<'_>, stock: &ForeignDevice) -> bool {
    let Op::MulMat(MulMat { weights, input, .. }) = *node.op() else { return false };
    let [_, rows, _, volumes] = input.shape();
    let may_overflow = matches!(weights.ty(), Type::Q4_1 | Type::Q5_1);
    (may_overflow || volumes > 1 || rows >= 4 && input.strides()[1] != input.geometry().row_bytes())
        && weights.buffer_type().is_some_and(|buffer_type| stock.extra_buffer_types().contains(&buffer_type))
}
