//! The traits that a backend implements.

mod backend;
mod buffer;
mod buffer_type;
mod device;
mod stream;

pub use backend::{Backend, ProcAddress};
pub use buffer::{Buffer, CopyTensor, HostMemory, InitTensor, Region};
pub use buffer_type::{AllocSize, AnyBufferType, BufferType, BufferTypeRef, HostBufferType};
pub use device::{Device, DeviceInfo, Events, ImportHostMemory, Memory, Offload};
pub use stream::{
    AsyncCopy, AsyncTransfers, Optimize, Plans, Stream, Synchronize, ThreadPoolSettings, Threaded, default_thread_count,
};
