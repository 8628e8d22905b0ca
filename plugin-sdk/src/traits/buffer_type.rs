//! The traits for buffer types, which are ggml's allocators.

use crate::{Buffer, BufferSlots, Core, HostMemory, Result, Tensor, glue};
use ggml_plugin_abi::sys::ggml_backend_buffer_type;
use std::borrow::Cow;
use std::ptr::NonNull;

/// An allocator of a device's memory. ggml sees fake addresses in its buffers, which the SDK converts back to offsets.
pub trait BufferType: Sized + Send + Sync + 'static {
    /// The type of the allocations.
    type Buffer: Buffer;

    /// The name to show in logs. By convention, a device's main buffer type has the device's name.
    fn name(&self) -> String;

    /// The alignment of each tensor's offset, which must be a power of two. Views may still start at any offset.
    fn alignment(&self) -> usize {
        64
    }

    /// Allocates a buffer of `size` bytes. `size` is never 0.
    fn allocate(&self, size: usize) -> Result<Self::Buffer>;

    /// Enables optional slots of this buffer type and its buffers.
    fn declare(&self, slots: &mut BufferSlots<Self>) {
        let _ = slots;
    }
}

/// A buffer type whose tensors need more room than in ggml's layout. Enable it with [`BufferSlots::alloc_size`].
pub trait AllocSize: BufferType {
    /// The bytes to reserve for a tensor, at least `tensor.byte_len()`. ggml allows more only for leaves and quantized
    /// tensors.
    fn alloc_size(&self, tensor: Tensor<'_>) -> usize;
}

/// An allocator of system memory in ggml's plain layout, which every CPU backend can compute on.
pub trait HostBufferType: Send + Sync + 'static {
    /// The type of the allocations.
    type Memory: HostMemory;

    /// The name to show in logs.
    fn name(&self) -> String;

    /// Allocates at least `size` bytes, aligned to 32 bytes. `size` is never 0.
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

    /// Another backend's buffer type, such as the repack buffers of a [`ForeignDevice`](crate::ForeignDevice).
    ///
    /// # Safety
    /// A C backend's extra buffer type crashes on a tensor that it does not expect. So offer such a type only through
    /// [`Slots::extra_buffer_type`](crate::Slots::extra_buffer_type), and support a node whose weights are in it only
    /// if the owning backend supports that node. An ordinary buffer type can hold any tensor, and may be offered
    /// anywhere.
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

// SAFETY: a buffer type is never freed, and ggml does not tie it to a thread.
unsafe impl Send for BufferTypeRef {}
// SAFETY: a buffer type never changes, and ggml allows any thread to call its functions.
unsafe impl Sync for BufferTypeRef {}

impl BufferTypeRef {
    /// Wraps a ggml buffer type. Returns `None` for NULL.
    ///
    /// # Safety
    /// `raw` is NULL, or a buffer type that has this core's layout and is never freed.
    pub unsafe fn from_raw(core: &'static Core, raw: *mut ggml_backend_buffer_type) -> Option<Self> {
        NonNull::new(raw).map(|raw| Self { core, raw })
    }

    /// The underlying ggml pointer.
    pub fn as_raw(&self) -> *mut ggml_backend_buffer_type {
        self.raw.as_ptr()
    }

    /// The buffer type's name.
    pub fn name(&self) -> Cow<'_, str> {
        // SAFETY: `from_raw` requires that the buffer type is never freed, and the type owns the name that it returns.
        unsafe { ggml_plugin_abi::c_text((self.core.api().ggml_backend_buft_name)(self.as_raw())) }.to_string_lossy()
    }

    /// Whether tensors of this buffer type are in system memory, in ggml's plain layout.
    pub fn is_host(&self) -> bool {
        // SAFETY: `from_raw` requires a buffer type that has this core's layout and is never freed.
        unsafe { (self.core.api().ggml_backend_buft_is_host)(self.as_raw()) }
    }

    /// The Rust value behind the buffer type, if this plugin created the type from a `T`.
    pub fn downcast<T: 'static>(&self) -> Option<&'static T> {
        // SAFETY: `from_raw` requires a buffer type that has this core's layout and is never freed.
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
