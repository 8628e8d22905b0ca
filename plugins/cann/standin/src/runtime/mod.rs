//! The runtime library: `aclInit`, `aclrt*` and `aclmdlRI*`.

mod capture;
mod device;
mod event;
mod memory;
mod queue;
mod transfer;
mod virtual_memory;

pub use capture::Graph;
pub use device::Device;
pub use event::Event;
pub use memory::{JUNK, Memory, overlap};
pub use queue::{Access, Stream, Task};
