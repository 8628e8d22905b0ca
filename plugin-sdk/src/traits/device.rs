//! Devices, and what is optional for one.

use crate::{AnyBufferType, Buffer, BufferTypeRef, DeviceType, Node, Result, Slots, Stream};
use std::ptr::NonNull;

/// One piece of hardware. Any thread may call it.
pub trait Device: Sized + Send + Sync + 'static {
    /// Its streams' type.
    type Stream: Stream;

    /// Its name and type, asked for once.
    fn info(&self) -> DeviceInfo;

    /// Its memory now. The default, zero, means nothing to report.
    fn memory(&self) -> Memory {
        Memory::default()
    }

    /// Where its tensors go, asked for once.
    fn buffer_type(&self) -> AnyBufferType;

    /// Whether it can also compute on tensors in someone else's buffer type.
    ///
    /// Its own types count without asking, and so does all system memory if its main type lies there.
    fn can_access(&self, buffer_type: BufferTypeRef) -> bool {
        let _ = buffer_type;
        false
    }

    /// Whether its streams can compute this node. Views and leaves never get here: they are always supported.
    ///
    /// The tensors may have no memory yet.
    fn supports(&self, node: &Node<'_>) -> bool;

    /// A new stream. `params` is the application's own text, which few pass.
    fn open_stream(&self, params: Option<&str>) -> Result<Self::Stream>;

    /// Switches optional slots on. Those left out stay NULL, so that the core's fallback runs.
    fn declare(&self, slots: &mut Slots<Self>) {
        let _ = slots;
    }
}

/// What never changes about a device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// What users select it by, such as `CUDA0`.
    pub name: String,
    /// Its name when a device of the same type was registered before it.
    pub second_name: Option<String>,
    /// The model of hardware.
    pub description: String,
    /// What kind of hardware it is.
    pub device_type: DeviceType,
    /// The same for one piece of hardware in every backend: a lower-case PCI address such as `0000:c1:00.0`.
    pub id: Option<String>,
}

impl DeviceInfo {
    /// With no id and no second name.
    pub fn new(name: impl Into<String>, description: impl Into<String>, device_type: DeviceType) -> Self {
        Self { name: name.into(), second_name: None, description: description.into(), device_type, id: None }
    }
}

/// A device's memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// What can still be allocated.
    pub free: usize,
    /// All of it.
    pub total: usize,
}

/// For [`Slots::offload`].
pub trait Offload: Device {
    /// Whether the node is worth running here although its weights must first be copied over.
    fn wants(&self, node: &Node<'_>) -> bool;
}

/// For [`Slots::events`]: marks in a stream's queue that the application and other streams can wait for.
pub trait Events: Device {
    /// One mark. It is recorded many times, and counts as reached before the first.
    type Event: Send + Sync + 'static;

    /// A new event.
    fn new_event(&self) -> Result<Self::Event>;

    /// Moves the event to the end of the stream's queue.
    fn record(&self, stream: &mut Self::Stream, event: &Self::Event) -> Result<()>;

    /// Makes the stream's later work wait for the event, which is this device's.
    fn wait_in_stream(&self, stream: &mut Self::Stream, event: &Self::Event) -> Result<()>;

    /// Blocks until the event is reached.
    fn wait(&self, event: &Self::Event) -> Result<()>;
}

/// For [`Slots::import_host_memory`]: computing on the application's memory, such as a mapped model, without a copy.
pub trait ImportHostMemory: Device {
    /// The buffer that stands for such memory.
    type Buffer: Buffer;

    /// Wraps memory that stays valid until the buffer is dropped. It may be read-only.
    fn import(&self, memory: NonNull<[u8]>, max_tensor_size: usize) -> Result<Self::Buffer>;
}
