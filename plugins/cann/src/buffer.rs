//! Device buffers and pinned host buffers.
//!
//! ACL's blocking transfers do not wait for queued work, so each one here first waits for the device.

use crate::acl::{Address, DeviceMemory, Npu, PinnedMemory, padded};
use crate::device::Shared;
use crate::planes::{BLOCK_LEN, Format, Planes};
use crate::{counters, lock};
use ggml_plugin_sdk::{
    AllocSize, Buffer, BufferSlots, BufferType, BufferUsage, CopyTensor, Error, HostBufferType, InitTensor, Region,
    Result, Tensor,
};
use std::ops::Range;
use std::sync::{Arc, Mutex};

/// Quantized tensors get zeroed room as if their last row were a multiple of this, as in ggml's own CANN backend.
const QUANTIZED_ROW_MULTIPLE: usize = 512;

pub struct DeviceBufferType(pub Arc<Shared>);

impl BufferType for DeviceBufferType {
    type Buffer = DeviceBuffer;

    fn name(&self) -> String {
        self.0.name()
    }

    fn alignment(&self) -> usize {
        128
    }

    fn allocate(&self, size: usize) -> Result<DeviceBuffer> {
        let memory = DeviceMemory::new(self.0.npu, size)?;
        Ok(DeviceBuffer { device: self.0.clone(), memory, q4_tensors: Mutex::default() })
    }

    fn declare(&self, slots: &mut BufferSlots<Self>) {
        slots.alloc_size().init_tensor().copy_tensor();
    }
}

impl AllocSize for DeviceBufferType {
    fn alloc_size(&self, tensor: Tensor<'_>) -> usize {
        room_for(tensor)
    }
}

fn room_for(tensor: Tensor<'_>) -> usize {
    let (len, width) = (tensor.byte_len(), tensor.shape()[0]);
    let Some(format) = Format::of(tensor.ty()).filter(|_| len > 0) else { return len };
    let missing_blocks = (width.next_multiple_of(QUANTIZED_ROW_MULTIPLE) - width) / BLOCK_LEN;
    padded((len.div_ceil(format.block_bytes()) + missing_blocks) * format.block_bytes()).unwrap_or(len)
}

pub struct DeviceBuffer {
    device: Arc<Shared>,
    memory: DeviceMemory,
    /// Those that own their memory. Equal bytes are not equal in their planes, so `clear` has to know them.
    q4_tensors: Mutex<Vec<Planes>>,
}

impl DeviceBuffer {
    /// A tensor's buffer and its offset there, if it lies on this device.
    pub fn holding<'a>(tensor: Tensor<'a>, npu: &Npu) -> Result<(&'a Self, usize)> {
        let (buffer, start) = tensor.locate::<Self>()?;
        if !buffer.is_on(npu) {
            return Err(Error::Failed(format!("{tensor:?} lies in {}, not in CANN{}", buffer.device.name(), npu.id())));
        }
        Ok((buffer, start))
    }

    pub fn is_on(&self, npu: &Npu) -> bool {
        self.device.npu.id() == npu.id()
    }

    pub fn memory(&self) -> &DeviceMemory {
        &self.memory
    }

    /// A region's address, unless it has to be transformed on the way.
    pub fn plain_address(&self, region: Region<'_>) -> Result<Option<Address>> {
        let address = self.memory.at(region.range().start, region.len)?;
        Ok(planes_of(region).is_none().then_some(address))
    }
}

/// The planes that hold a region, and its offset into them.
fn planes_of(region: Region<'_>) -> Option<(Planes, usize)> {
    Planes::holding(region.tensor, region.tensor_start).map(|(planes, offset)| (planes, offset + region.offset))
}

/// Where a tensor's bytes lie in its buffer. `None` for a view that cuts through a block.
fn spans(tensor: Tensor<'_>, start: usize) -> Option<Vec<Range<usize>>> {
    let len = tensor.byte_len();
    let Some((planes, offset)) = Planes::holding(tensor, start) else {
        return Some(std::iter::once(start..start + len).collect());
    };
    let block_bytes = planes.format.block_bytes();
    let whole_blocks = offset.is_multiple_of(block_bytes) && len.is_multiple_of(block_bytes);
    whole_blocks.then(|| planes.spans(offset / block_bytes..(offset + len) / block_bytes).into())
}

/// A copy between two tensors that needs no transformation.
pub struct DirectCopy<'a> {
    pub source: &'a DeviceBuffer,
    pub target: &'a DeviceBuffer,
    /// Bytes of the source's buffer, and where they go in the target's.
    pub moves: Vec<(Range<usize>, usize)>,
}

impl<'a> DirectCopy<'a> {
    /// `None` unless both lie apart on some NPU, stored in the same way.
    pub fn between(source: Tensor<'a>, target: Tensor<'a>) -> Option<Self> {
        let ((from_buffer, from), (to_buffer, to)) = (source.locate().ok()?, target.locate().ok()?);
        let (from, to) = (spans(source, from)?, spans(target, to)?);
        let alike = from.iter().map(Range::len).eq(to.iter().map(Range::len));
        let moves = from.into_iter().zip(to.iter().map(|span| span.start)).collect();
        (alike && !source.overlaps(&target)).then_some(Self { source: from_buffer, target: to_buffer, moves })
    }
}

impl Buffer for DeviceBuffer {
    fn write(&self, region: Region<'_>, data: &[u8]) -> Result<()> {
        self.device.npu.synchronize()?;
        match planes_of(region) {
            Some((planes, offset)) => planes.write(&self.memory, offset, data),
            None => self.memory.write(region.range().start, data),
        }
    }

    fn read(&self, region: Region<'_>, data: &mut [u8]) -> Result<()> {
        self.device.npu.synchronize()?;
        self.device.npu.check_health()?;
        match planes_of(region) {
            Some((planes, offset)) => planes.read(&self.memory, offset, data),
            None => self.memory.read(region.range().start, data),
        }
    }

    fn fill(&self, region: Region<'_>, value: u8) -> Result<()> {
        self.device.npu.synchronize()?;
        match planes_of(region) {
            Some((planes, offset)) => planes.fill(&self.memory, offset, region.len, value),
            None => self.memory.fill(region.range(), value),
        }
    }

    fn clear(&self, value: u8) -> Result<()> {
        self.device.npu.synchronize()?;
        self.memory.fill(0..self.memory.len(), value)?;
        lock(&self.q4_tensors).iter().try_for_each(|planes| planes.fill(&self.memory, 0, planes.range().len(), value))
    }
}

impl InitTensor for DeviceBuffer {
    fn init_tensor(&self, tensor: Tensor<'_>, start: usize) -> Result<()> {
        // A graph's tensors take turns in their memory, so nothing written now would last.
        if tensor.is_empty() || tensor.view_of().is_some() || tensor.usage() == BufferUsage::Compute {
            return Ok(());
        }
        let end = start + room_for(tensor);
        let mut q4_tensors = lock(&self.q4_tensors);
        q4_tensors.retain(|planes| planes.range().end <= start || end <= planes.range().start);
        let Some((planes, _)) = Planes::holding(tensor, start) else { return Ok(()) };
        if planes.format == Format::Q4 {
            q4_tensors.push(planes);
        }
        self.device.npu.synchronize()?;
        self.memory.fill(planes.range().end..end, 0)
    }

    fn reset(&self) -> Result<()> {
        lock(&self.q4_tensors).clear();
        Ok(())
    }
}

impl CopyTensor for DeviceBuffer {
    fn copy_tensor(&self, source: Tensor<'_>, target: Region<'_>) -> Result<bool> {
        let Some(copy) = DirectCopy::between(source, target.tensor) else { return Ok(false) };
        let (here, there) = (self.device.npu, copy.source.device.npu);
        let from_peer = !copy.source.is_on(here);
        if from_peer {
            if !here.connect(there)? {
                return Ok(false);
            }
            there.drain();
            there.check_health()?;
        }
        // An error here only makes the core copy the slow way, so a fault of earlier work has to be kept.
        here.drain();
        copy.moves.into_iter().try_for_each(|(from, to)| self.memory.copy_from(to, &copy.source.memory, from))?;
        counters::PEER_COPIES.add(from_peer.into());
        Ok(true)
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        self.device.prepare_to_free();
    }
}

pub struct PinnedBufferType(pub &'static Npu);

impl HostBufferType for PinnedBufferType {
    type Memory = PinnedMemory;

    fn name(&self) -> String {
        "CANN_Host".into()
    }

    fn allocate(&self, size: usize) -> Result<PinnedMemory> {
        PinnedMemory::new(self.0, size)
    }
}
