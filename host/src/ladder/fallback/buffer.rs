//! The accelerator's buffers, each with a mirror in system memory, and which bytes are current where.

use super::shadows::{Shadows, Side};
use super::{guarded, lock};
use crate::ggml::runtime::core_function;
use ggml_plugin_abi::sys::{GGML_STATUS_SUCCESS, ggml_backend_buffer, ggml_status, ggml_tensor};
use ggml_plugin_sdk::{
    AllocSize, Buffer, BufferSlots, BufferType, BufferUsage, Core, Error, InitTensor, Region, Result, Tensor,
};
use rangemap::RangeSet;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Mutex, OnceLock};

type InitTensorFn = unsafe extern "C-unwind" fn(*mut ggml_backend_buffer, *mut ggml_tensor) -> ggml_status;

#[derive(Clone)]
pub struct MirroredType {
    name: String,
    pub accelerator: crate::BufferType,
    host: crate::BufferType,
    init_tensor: InitTensorFn,
}

impl MirroredType {
    pub fn new(name: String, accelerator: crate::BufferType) -> crate::Result<Self> {
        let core = accelerator.core();
        // SAFETY: the signature is the same in every release.
        let init_tensor = unsafe { core_function(core, "ggml_backend_buffer_init_tensor") }?;
        Ok(Self { name, accelerator, host: crate::BufferType::host(core)?, init_tensor })
    }
}

impl BufferType for MirroredType {
    type Buffer = Mirrored;

    fn name(&self) -> String {
        self.name.clone()
    }

    fn alignment(&self) -> usize {
        self.accelerator.alignment().max(self.host.alignment())
    }

    fn allocate(&self, size: usize) -> Result<Mirrored> {
        Ok(Mirrored {
            device: Block::allocate(&self.accelerator, size)?,
            mirror: OnceLock::new(),
            host: self.host.clone(),
            size,
            init_tensor: self.init_tensor,
            state: Mutex::default(),
        })
    }

    fn declare(&self, slots: &mut BufferSlots<Self>) {
        slots.max_size(self.accelerator.max_size()).alloc_size().init_tensor();
    }
}

impl AllocSize for MirroredType {
    fn alloc_size(&self, tensor: Tensor<'_>) -> usize {
        let query = self.accelerator.core().api().ggml_backend_buft_get_alloc_size;
        // SAFETY: both are live.
        unsafe { query(self.accelerator.as_raw(), tensor.as_raw()) }
    }
}

/// One side's buffer.
struct Block {
    core: &'static Core,
    raw: *mut ggml_backend_buffer,
    base: *mut c_void,
}

// SAFETY: ggml lets any thread call a buffer.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    fn allocate(buffer_type: &crate::BufferType, size: usize) -> Result<Self> {
        let buffer = buffer_type.allocate(size).map_err(|error| Error::OutOfMemory(error.to_string()))?;
        let core = buffer_type.core();
        // SAFETY: the buffer is live.
        let base = guarded(|| unsafe { (core.api().ggml_backend_buffer_get_base)(buffer.as_raw()) })?;
        Ok(Self { core, raw: buffer.into_raw(), base })
    }

    fn at(&self, offset: usize) -> *mut c_void {
        // A device's addresses may be fake.
        self.base.wrapping_byte_add(offset)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the buffer is ours, and not used again.
        if let Err(error) = guarded(|| unsafe { (self.core.api().ggml_backend_buffer_free)(self.raw) }) {
            log::warn!("{error}");
        }
    }
}

pub struct Mirrored {
    device: Block,
    /// Allocated when the CPU first needs it. Pages that it never touches cost nothing.
    mirror: OnceLock<Block>,
    host: crate::BufferType,
    size: usize,
    init_tensor: InitTensorFn,
    state: Mutex<Coherence>,
}

/// Every write to the buffer passes through here, so a mirrored byte is never used after it has changed.
#[derive(Default)]
struct Coherence {
    /// The bytes that are current in the mirror.
    mirrored: RangeSet<usize>,
    /// Those of them that the device lacks.
    only_mirrored: RangeSet<usize>,
}

impl Coherence {
    fn missing(&self, side: Side, span: &Range<usize>) -> Vec<Range<usize>> {
        let clip = |part: &Range<usize>| part.start.max(span.start)..part.end.min(span.end);
        match side {
            Side::Cpu => self.mirrored.gaps(span).collect(),
            Side::Accelerator => self.only_mirrored.overlapping(span).map(clip).collect(),
        }
    }

    fn written(&mut self, side: Side, span: Range<usize>) {
        for set in [&mut self.mirrored, &mut self.only_mirrored] {
            match side {
                Side::Cpu => set.insert(span.clone()),
                Side::Accelerator => set.remove(span.clone()),
            }
        }
    }
}

/// What is copied when a tensor is needed. Devices rearrange quantized tensors as they are stored, so those go whole.
fn unit(tensor: Tensor<'_>, start: usize) -> (Tensor<'_>, Range<usize>) {
    let owner = tensor.view_of().filter(|_| tensor.geometry().type_info().is_quantized());
    let (tensor, start) = owner.map_or((tensor, start), |(owner, offset)| (owner, start - offset));
    (tensor, start..start + tensor.byte_len())
}

impl Mirrored {
    /// A tensor's buffer and its offset there, if that is one of these.
    pub fn of(tensor: Tensor<'_>) -> Option<(&Self, usize)> {
        tensor.locate().ok()
    }

    fn core(&self) -> &'static Core {
        self.device.core
    }

    fn mirror(&self) -> Result<&Block> {
        if let Some(mirror) = self.mirror.get() {
            return Ok(mirror);
        }
        let mirror = Block::allocate(&self.host, self.size)?;
        Ok(self.mirror.get_or_init(|| mirror))
    }

    /// The `buffer` and `data` of a shadow.
    pub fn place(
        &self,
        side: Side,
        start: usize,
        usage: BufferUsage,
    ) -> Result<(*mut ggml_backend_buffer, *mut c_void)> {
        let block = if side == Side::Cpu { self.mirror()? } else { &self.device };
        let api = self.core().api();
        // SAFETY: the buffer is live. Nothing tells us when the application tags ours, and devices look at the tag.
        unsafe {
            if (api.ggml_backend_buffer_get_usage)(block.raw) != usage.to_raw() {
                (api.ggml_backend_buffer_set_usage)(block.raw, usage.to_raw());
            }
        }
        Ok((block.raw, block.at(start)))
    }

    /// Calls the accelerator with its shadow of a tensor.
    fn on_device<T>(&self, tensor: Tensor<'_>, call: impl FnOnce(*mut ggml_tensor) -> T) -> Result<T> {
        let mut shadows = Shadows::new(self.core(), Some(Side::Accelerator));
        let shadow = shadows.leaf(tensor)?;
        guarded(|| call(shadow))
    }

    /// Makes a tensor that starts at `start` current on one side, and says how many bytes that took.
    pub fn bring(&self, side: Side, tensor: Tensor<'_>, start: usize) -> Result<usize> {
        let ((tensor, span), api) = (unit(tensor, start), self.core().api());
        let mut state = lock(&self.state);
        let mut moved = 0;
        for part in state.missing(side, &span) {
            let (bytes, offset, len) = (self.mirror()?.at(part.start), part.start - span.start, part.len());
            // SAFETY: the part lies inside the tensor, and so inside the mirror.
            self.on_device(tensor, |shadow| unsafe {
                match side {
                    Side::Cpu => (api.ggml_backend_tensor_get)(shadow, bytes, offset, len),
                    Side::Accelerator => (api.ggml_backend_tensor_set)(shadow, bytes, offset, len),
                }
            })?;
            state.only_mirrored.remove(part.clone());
            state.mirrored.insert(part);
            moved += len;
        }
        Ok(moved)
    }

    /// Notes that one side writes a tensor. Unless all of its memory is overwritten, [`bring`](Self::bring) it first.
    pub fn written(&self, side: Side, tensor: Tensor<'_>, start: usize) {
        lock(&self.state).written(side, unit(tensor, start).1);
    }
}

impl Buffer for Mirrored {
    fn write(&self, region: Region<'_>, data: &[u8]) -> Result<()> {
        let Region { tensor, tensor_start, offset, len, .. } = region;
        let quantized = tensor.geometry().type_info().is_quantized();
        let changed = if quantized { unit(tensor, tensor_start).1 } else { region.range() };
        if changed != region.range() {
            self.bring(Side::Accelerator, tensor, tensor_start)?;
        }
        lock(&self.state).written(Side::Accelerator, changed);
        let set = self.core().api().ggml_backend_tensor_set;
        // SAFETY: the region lies inside the tensor, and `data` is as long.
        self.on_device(tensor, |shadow| unsafe { set(shadow, data.as_ptr().cast(), offset, len) })
    }

    fn read(&self, region: Region<'_>, data: &mut [u8]) -> Result<()> {
        let Region { tensor, tensor_start, offset, len, .. } = region;
        if lock(&self.state).missing(Side::Cpu, &region.range()).is_empty() {
            let bytes = self.mirror()?.at(region.range().start);
            // SAFETY: the region lies inside the mirror, and `data` is as long.
            unsafe { data.as_mut_ptr().copy_from_nonoverlapping(bytes.cast(), len) };
            return Ok(());
        }
        self.bring(Side::Accelerator, tensor, tensor_start)?;
        let get = self.core().api().ggml_backend_tensor_get;
        // SAFETY: the region lies inside the tensor, and `data` is as long.
        self.on_device(tensor, |shadow| unsafe { get(shadow, data.as_mut_ptr().cast(), offset, len) })
    }

    fn clear(&self, value: u8) -> Result<()> {
        *lock(&self.state) = Coherence::default();
        // SAFETY: the buffer is live.
        guarded(|| unsafe { (self.core().api().ggml_backend_buffer_clear)(self.device.raw, value) })
    }
}

impl InitTensor for Mirrored {
    fn init_tensor(&self, tensor: Tensor<'_>, _start: usize) -> Result<()> {
        let mut shadows = Shadows::new(self.core(), Some(Side::Accelerator));
        let shadow = shadows.link(tensor)?;
        // SAFETY: the shadow lies in that buffer, and a tensor that is being placed is not in use.
        unsafe {
            match guarded(|| (self.init_tensor)(self.device.raw, shadow))? {
                GGML_STATUS_SUCCESS => shadows.adopt_extra(tensor),
                status => Err(Error::Failed(format!("the accelerator refused {tensor:?} with status {status}"))),
            }
        }
    }

    fn reset(&self) -> Result<()> {
        // SAFETY: the buffer is live.
        guarded(|| unsafe { (self.core().api().ggml_backend_buffer_reset)(self.device.raw) })
    }
}
