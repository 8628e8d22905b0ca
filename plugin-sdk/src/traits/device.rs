//! The [`Device`] trait and its optional extensions.

use crate::{AnyBufferType, Buffer, BufferTypeRef, DeviceType, Node, Result, Slots, Stream};
use std::ptr::NonNull;

/// One piece of hardware. Any thread may call these methods.
pub trait Device: Sized + Send + Sync + 'static {
    /// The type of the device's streams.
    type Stream: Stream;

    /// The device's name and type. Called once.
    fn info(&self) -> DeviceInfo;

    /// The device's free and total memory at this moment. The default, all zeros, means that there is nothing to
    /// report.
    fn memory(&self) -> Memory {
        Memory::default()
    }

    /// The buffer type in which the device's tensors are allocated. Called once.
    fn buffer_type(&self) -> AnyBufferType;

    /// Whether the device can also compute on tensors in another backend's buffer type.
    ///
    /// Not called for the device's own buffer types, which are always accessible. Nor is it called for system memory if
    /// the device's main buffer type is system memory too.
    fn can_access(&self, buffer_type: BufferTypeRef) -> bool {
        let _ = buffer_type;
        false
    }

    /// Whether the device's streams can compute this node. Not called for views and leaves, which are always supported.
    ///
    /// The node's tensors may not be allocated yet.
    fn supports(&self, node: &Node<'_>) -> bool;

    /// Opens a new stream. `params` is a free-form string from the application, which few applications pass.
    fn open_stream(&self, params: Option<&str>) -> Result<Self::Stream>;

    /// Enables optional slots. A slot that is not enabled stays NULL, so the core uses its default behaviour.
    fn declare(&self, slots: &mut Slots<Self>) {
        let _ = slots;
    }
}

/// A device's fixed properties.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The name by which users select the device, such as `CUDA0`.
    pub name: String,
    /// The name to use instead if another device of the same type was registered first, which avoids a name clash.
    pub second_name: Option<String>,
    /// The hardware's model name.
    pub description: String,
    /// What kind of hardware it is.
    pub device_type: DeviceType,
    /// An ID that every backend reports alike for the same hardware: a lower-case PCI address such as `0000:c1:00.0`.
    pub id: Option<String>,
}

impl DeviceInfo {
    /// Describes a device that has no ID and no second name.
    pub fn new(name: impl Into<String>, description: impl Into<String>, device_type: DeviceType) -> Self {
        Self { name: name.into(), second_name: None, description: description.into(), device_type, id: None }
    }
}

/// A device's memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// The bytes that can still be allocated.
    pub free: usize,
    /// The total capacity.
    pub total: usize,
}

/// A device that takes over nodes whose weights are in system memory. Enable it with [`Slots::offload`].
pub trait Offload: Device {
    /// Whether the node is worth computing on this device even though its weights must be copied here first.
    fn wants(&self, node: &Node<'_>) -> bool;
}

/// A device with events: markers in a stream's queue that the application and other streams can wait for. Enable it
/// with [`Slots::events`].
pub trait Events: Device {
    /// One event. It may be recorded many times, and counts as reached until it is first recorded.
    type Event: Send + Sync + 'static;

    /// Creates an event.
    fn new_event(&self) -> Result<Self::Event>;

    /// Moves the event to the end of the stream's queue.
    fn record(&self, stream: &mut Self::Stream, event: &Self::Event) -> Result<()>;

    /// Makes the stream's later work wait for the event, which always belongs to this device.
    fn wait_in_stream(&self, stream: &mut Self::Stream, event: &Self::Event) -> Result<()>;

    /// Blocks until the event is reached.
    fn wait(&self, event: &Self::Event) -> Result<()>;
}

/// A device that computes on the application's memory, such as a memory-mapped model, without copying it. Enable it
/// with [`Slots::import_host_memory`].
pub trait ImportHostMemory: Device {
    /// The type of a buffer that wraps such memory.
    type Buffer: Buffer;

    /// Wraps memory that stays valid until the buffer is dropped. It may be read-only.
    fn import(&self, memory: NonNull<[u8]>, max_tensor_size: usize) -> Result<Self::Buffer>;
}
