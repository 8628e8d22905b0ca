//! The fallback backend's buffers. Each is an accelerator buffer with a mirror in system memory, and tracks which byte
//! ranges are up to date on each side.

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
        // SAFETY: `ggml_backend_buffer_init_tensor` has the signature `InitTensorFn` in every release.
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
        // SAFETY: buffer types are never freed, and `tensor` is borrowed for the whole call.
        unsafe { query(self.accelerator.as_raw(), tensor.as_raw()) }
    }
}

/// An owned ggml buffer: either the accelerator's memory or its mirror.
struct Block {
    core: &'static Core,
    raw: *mut ggml_backend_buffer,
    base: *mut c_void,
}

// SAFETY: a `Block` owns its buffer, and ggml does not tie a buffer to the thread that allocated it.
unsafe impl Send for Block {}
// SAFETY: the fields never change, and ggml lets any thread call a buffer's functions.
unsafe impl Sync for Block {}

impl Block {
    fn allocate(buffer_type: &crate::BufferType, size: usize) -> Result<Self> {
        let buffer = buffer_type.allocate(size).map_err(|error| Error::OutOfMemory(error.to_string()))?;
        let core = buffer_type.core();
        // SAFETY: `buffer` was just allocated, and is alive during the call.
        let base = guarded(|| unsafe { (core.api().ggml_backend_buffer_get_base)(buffer.as_raw()) })?;
        Ok(Self { core, raw: buffer.into_raw(), base })
    }

    fn at(&self, offset: usize) -> *mut c_void {
        // A device's base address may be a placeholder that points to no memory, so `add` would be undefined behaviour.
        self.base.wrapping_byte_add(offset)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: this `Block` owns the buffer, and is being dropped, so the buffer is freed only once.
        if let Err(error) = guarded(|| unsafe { (self.core.api().ggml_backend_buffer_free)(self.raw) }) {
            log::warn!("{error}");
        }
    }
}

pub struct Mirrored {
    device: Block,
    /// Allocated when the CPU first needs the data. Pages that are never touched use no physical memory.
    mirror: OnceLock<Block>,
    host: crate::BufferType,
    size: usize,
    init_tensor: InitTensorFn,
    state: Mutex<Coherence>,
}

/// Tracks which side has current data. Every write to the buffer updates it, so stale bytes are never used.
#[derive(Default)]
struct Coherence {
    /// The byte ranges that are up to date in the mirror.
    mirrored: RangeSet<usize>,
    /// The subset of `mirrored` that is stale on the accelerator, because the CPU wrote it.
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

/// The tensor and byte range to transfer when `tensor` is needed. Devices repack quantized tensors on upload, so a view
/// of one is transferred as the whole underlying tensor.
fn unit(tensor: Tensor<'_>, start: usize) -> (Tensor<'_>, Range<usize>) {
    let owner = tensor.view_of().filter(|_| tensor.geometry().type_info().is_quantized());
    let (tensor, start) = owner.map_or((tensor, start), |(owner, offset)| (owner, start - offset));
    (tensor, start..start + tensor.byte_len())
}

impl Mirrored {
    /// The tensor's buffer and its offset in that buffer, or `None` if the tensor is not in a mirrored buffer.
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

    /// The `buffer` and `data` fields for `side`'s shadow of the tensor at offset `start`.
    pub fn place(
        &self,
        side: Side,
        start: usize,
        usage: BufferUsage,
    ) -> Result<(*mut ggml_backend_buffer, *mut c_void)> {
        let block = if side == Side::Cpu { self.mirror()? } else { &self.device };
        let api = self.core().api();
        // ggml does not notify a buffer when the application sets its usage, and devices read the usage, so copy it
        // here.
        // SAFETY: `block` owns the buffer, which lives as long as `self`.
        unsafe {
            if (api.ggml_backend_buffer_get_usage)(block.raw) != usage.to_raw() {
                (api.ggml_backend_buffer_set_usage)(block.raw, usage.to_raw());
            }
        }
        Ok((block.raw, block.at(start)))
    }

    /// Runs `call` on the accelerator's shadow of `tensor`, and turns a C++ exception into an error.
    fn on_device<T>(&self, tensor: Tensor<'_>, call: impl FnOnce(*mut ggml_tensor) -> T) -> Result<T> {
        let mut shadows = Shadows::new(self.core(), Some(Side::Accelerator));
        let shadow = shadows.leaf(tensor)?;
        guarded(|| call(shadow))
    }

    /// Brings the tensor at offset `start` up to date on `side`. Returns the number of bytes copied.
    pub fn bring(&self, side: Side, tensor: Tensor<'_>, start: usize) -> Result<usize> {
        let ((tensor, span), api) = (unit(tensor, start), self.core().api());
        let mut state = lock(&self.state);
        let mut moved = 0;
        for part in state.missing(side, &span) {
            let (bytes, offset, len) = (self.mirror()?.at(part.start), part.start - span.start, part.len());
            // SAFETY: `part` lies within the tensor's span, so it is in bounds of both the shadow and the mirror, which
            // has the buffer's size.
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

    /// Records that `side` writes a tensor. Unless the write covers all of the tensor's bytes, call
    /// [`bring`](Self::bring) first.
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
        // SAFETY: a `Region` lies within its tensor, and the SDK passes `data` with the region's length.
        self.on_device(tensor, |shadow| unsafe { set(shadow, data.as_ptr().cast(), offset, len) })
    }

    fn read(&self, region: Region<'_>, data: &mut [u8]) -> Result<()> {
        let Region { tensor, tensor_start, offset, len, .. } = region;
        if lock(&self.state).missing(Side::Cpu, &region.range()).is_empty() {
            let bytes = self.mirror()?.at(region.range().start);
            // SAFETY: the region lies within the buffer, whose size the mirror shares, and `data` has the region's
            // length.
            unsafe { data.as_mut_ptr().copy_from_nonoverlapping(bytes.cast(), len) };
            return Ok(());
        }
        self.bring(Side::Accelerator, tensor, tensor_start)?;
        let get = self.core().api().ggml_backend_tensor_get;
        // SAFETY: a `Region` lies within its tensor, and the SDK passes `data` with the region's length.
        self.on_device(tensor, |shadow| unsafe { get(shadow, data.as_mut_ptr().cast(), offset, len) })
    }

    fn clear(&self, value: u8) -> Result<()> {
        *lock(&self.state) = Coherence::default();
        // SAFETY: `self.device` owns the buffer, so it has not been freed.
        guarded(|| unsafe { (self.core().api().ggml_backend_buffer_clear)(self.device.raw, value) })
    }
}

impl InitTensor for Mirrored {
    fn init_tensor(&self, tensor: Tensor<'_>, _start: usize) -> Result<()> {
        let mut shadows = Shadows::new(self.core(), Some(Side::Accelerator));
        let shadow = shadows.link(tensor)?;
        // SAFETY: the shadow points into the accelerator's buffer, and nothing else uses a tensor while ggml
        // initializes it, as `adopt_extra` requires.
        unsafe {
            match guarded(|| (self.init_tensor)(self.device.raw, shadow))? {
                GGML_STATUS_SUCCESS => shadows.adopt_extra(tensor),
                status => Err(Error::Failed(format!("the accelerator refused {tensor:?} with status {status}"))),
            }
        }
    }

    fn reset(&self) -> Result<()> {
        // SAFETY: `self.device` owns the buffer, so it has not been freed.
        guarded(|| unsafe { (self.core().api().ggml_backend_buffer_reset)(self.device.raw) })
    }
}
