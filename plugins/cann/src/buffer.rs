//! Device buffers and pinned host buffers.
//!
//! ACL's blocking copies and fills do not wait for queued work, so each buffer operation synchronizes the device first.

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

/// A quantized tensor gets zeroed padding, as if its last row had a multiple of this many elements. ggml's own CANN
/// backend pads in the same way.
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
        padded_size(tensor)
    }
}

/// The bytes to allocate for a tensor: its size, plus padding if it is Q4_0 or Q8_0.
fn padded_size(tensor: Tensor<'_>) -> usize {
    let (len, width) = (tensor.byte_len(), tensor.shape()[0]);
    let Some(format) = Format::of(tensor.ty()).filter(|_| len > 0) else { return len };
    let missing_blocks = (width.next_multiple_of(QUANTIZED_ROW_MULTIPLE) - width) / BLOCK_LEN;
    padded((len.div_ceil(format.block_bytes()) + missing_blocks) * format.block_bytes()).unwrap_or(len)
}

pub struct DeviceBuffer {
    device: Arc<Shared>,
    memory: DeviceMemory,
    /// The Q4_0 tensors in this buffer, excluding views. Their quants are re-encoded on upload, so after its memset
    /// `clear` must rewrite these tensors for them to read back as the fill value.
    q4_tensors: Mutex<Vec<Planes>>,
}

impl DeviceBuffer {
    /// Returns the buffer that holds `tensor`, and the tensor's byte offset in it. Fails if the tensor is not on `npu`.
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

    /// The device address of `region`, for a plain copy. `None` if its tensor is quantized and so needs repacking.
    pub fn plain_address(&self, region: Region<'_>) -> Result<Option<Address>> {
        let address = self.memory.at(region.range().start, region.len)?;
        Ok(planes_of(region).is_none().then_some(address))
    }
}

/// The repacked tensor that contains `region`, and the region's byte offset in that tensor as ggml lays it out. `None`
/// for types that are not repacked.
fn planes_of(region: Region<'_>) -> Option<(Planes, usize)> {
    Planes::holding(region.tensor, region.tensor_start).map(|(planes, offset)| (planes, offset + region.offset))
}

/// The byte ranges that a tensor occupies in its buffer: one range, or the quants and the scales of a repacked tensor.
/// `None` for a view that starts or ends inside a quantization block.
fn spans(tensor: Tensor<'_>, start: usize) -> Option<Vec<Range<usize>>> {
    let len = tensor.byte_len();
    let Some((planes, offset)) = Planes::holding(tensor, start) else {
        return Some(std::iter::once(start..start + len).collect());
    };
    let block_bytes = planes.format.block_bytes();
    let whole_blocks = offset.is_multiple_of(block_bytes) && len.is_multiple_of(block_bytes);
    whole_blocks.then(|| planes.spans(offset / block_bytes..(offset + len) / block_bytes).into())
}

/// A tensor copy that can be done as plain device-to-device copies, without repacking.
pub struct DirectCopy<'a> {
    pub source: &'a DeviceBuffer,
    pub target: &'a DeviceBuffer,
    /// Each copy, as a byte range in the source buffer and an offset in the target buffer.
    pub moves: Vec<(Range<usize>, usize)>,
}

impl<'a> DirectCopy<'a> {
    /// Plans the copy. `None` unless both tensors are in this plugin's device buffers, have the same device layout, and
    /// do not overlap.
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
        // Compute buffers are skipped because their tensors reuse each other's memory, which would overwrite the zeroed
        // padding.
        if tensor.is_empty() || tensor.view_of().is_some() || tensor.usage() == BufferUsage::Compute {
            return Ok(());
        }
        let end = start + padded_size(tensor);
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
            if !self.device.chip.has_peer_copies() || !here.connect(there)? {
                return Ok(false);
            }
            there.drain();
            there.check_health()?;
        }
        // Use `drain`, which remembers a fault of earlier work. An error returned from here would only make ggml fall
        // back to copying through host memory, and the fault would be lost.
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
