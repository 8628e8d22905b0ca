//! Buffer types, and what is optional for one.

use crate::{Buffer, BufferSlots, Core, HostMemory, Result, Tensor, glue};
use ggml_plugin_abi::sys::ggml_backend_buffer_type;
use std::borrow::Cow;
use std::ptr::NonNull;

/// An allocator of a device's memory. ggml sees fake addresses, which the SDK turns into offsets.
pub trait BufferType: Sized + Send + Sync + 'static {
    /// What it allocates.
    type Buffer: Buffer;

    /// Its name in logs. By custom a device's main type bears the device's name.
    fn name(&self) -> String;

    /// The power of two that every tensor's offset is a multiple of. Views may start anywhere.
    fn alignment(&self) -> usize {
        64
    }

    /// A buffer of `size` bytes, never 0.
    fn allocate(&self, size: usize) -> Result<Self::Buffer>;

    /// Switches optional slots on, for the type and its buffers.
    fn declare(&self, slots: &mut BufferSlots<Self>) {
        let _ = slots;
    }
}

/// For [`BufferSlots::alloc_size`]: tensors that take more room than in ggml's layout.
pub trait AllocSize: BufferType {
    /// At least `tensor.byte_len()`. ggml allows more only for leaves and quantized tensors.
    fn alloc_size(&self, tensor: Tensor<'_>) -> usize;
}

/// An allocator of system memory in ggml's plain layout, which every CPU backend can compute on.
pub trait HostBufferType: Send + Sync + 'static {
    /// What it allocates.
    type Memory: HostMemory;

    /// Its name in logs.
    fn name(&self) -> String;

    /// At least `size` bytes, never 0, aligned to 32.
    fn allocate(&self, size: usize) -> Result<Self::Memory>;
}

/// A buffer type of any kind, for a [`Device`](crate::Device) to offer.
pub struct AnyBufferType(pub(crate) glue::BufferTypeSource);

impl AnyBufferType {
    /// The device's own memory.
    pub fn device<T: BufferType>(buffer_type: T) -> Self {
        Self(glue::BufferTypeSource::device(buffer_type))
    }

    /// System memory that the backend allocates.
    pub fn host<T: HostBufferType>(buffer_type: T) -> Self {
        Self(glue::BufferTypeSource::host(buffer_type))
    }

    /// The core's ordinary system memory.
    pub fn system() -> Self {
        Self(glue::BufferTypeSource::System)
    }

    /// Another backend's type, such as the repack buffers of a [`ForeignDevice`](crate::ForeignDevice).
    ///
    /// # Safety
    /// A C backend's extra buffer type crashes on a tensor that it does not expect. Such a type is offered only through
    /// [`Slots::extra_buffer_type`](crate::Slots::extra_buffer_type), and the device supports a node with weights in it
    /// only if its owner does. An ordinary buffer type, which holds any tensor, may be offered anywhere.
    ///
    /// ```compile_fail,E0133
    /// # use ggml_plugin_sdk::{AnyBufferType, BufferTypeRef};
    /// fn for_any_tensor(repack: BufferTypeRef) -> AnyBufferType {
    ///     AnyBufferType::foreign(repack)
    /// }
    /// ```
    pub unsafe fn foreign(buffer_type: BufferTypeRef) -> Self {
        Self(glue::BufferTypeSource::Foreign(buffer_type))
    }
}

/// A registered buffer type: yours, the core's or another backend's.
#[derive(Clone, Copy)]
pub struct BufferTypeRef {
    core: &'static Core,
    raw: NonNull<ggml_backend_buffer_type>,
}

// SAFETY: a buffer type never changes, and ggml lets any thread call it.
unsafe impl Send for BufferTypeRef {}
// SAFETY: as above.
unsafe impl Sync for BufferTypeRef {}

impl BufferTypeRef {
    /// `None` for NULL.
    ///
    /// # Safety
    /// The buffer type fits this core and is never freed.
    pub unsafe fn from_raw(core: &'static Core, raw: *mut ggml_backend_buffer_type) -> Option<Self> {
        NonNull::new(raw).map(|raw| Self { core, raw })
    }

    /// The core's pointer.
    pub fn as_raw(&self) -> *mut ggml_backend_buffer_type {
        self.raw.as_ptr()
    }

    /// Its name.
    pub fn name(&self) -> Cow<'_, str> {
        // SAFETY: the type is live, and owns its name.
        unsafe { ggml_plugin_abi::c_text((self.core.api().ggml_backend_buft_name)(self.as_raw())) }.to_string_lossy()
    }

    /// Whether its tensors lie in system memory, in ggml's plain layout.
    pub fn is_host(&self) -> bool {
        // SAFETY: the type is live.
        unsafe { (self.core.api().ggml_backend_buft_is_host)(self.as_raw()) }
    }

    /// The value behind it, if it is one of this plugin's and a `T`.
    pub fn downcast<T: 'static>(&self) -> Option<&'static T> {
        // SAFETY: the type is live.
        unsafe { glue::BufferTypeState::of(self.core, self.as_raw()) }?.downcast()
    }
}

impl PartialEq for BufferTypeRef {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw
    }
}

impl Eq for BufferTypeRef {}

impl std::fmt::Debug for BufferTypeRef {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name().fmt(formatter)
    }
}
