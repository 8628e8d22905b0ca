//! Pools of device memory for workspaces and intermediate results.
//!
//! A pool serves one queue. A queue runs its work in order, so a piece of memory can be reused as soon as the last
//! operator that uses it has been enqueued. Pieces are released in stack order: last taken, first released.

mod best_fit;
#[cfg(test)]
mod tests;
mod virtual_memory;

use crate::acl::{Address, AddressRange, Npu};
use crate::settings::PoolChoice;
use best_fit::BestFitPool;
use ggml_plugin_sdk::Result;
use virtual_memory::VirtualPool;

pub trait Pool: Send {
    /// Takes `len` bytes, aligned to 64 and padded as ACL requires, or returns `None` if the pool must grow first. It
    /// never allocates device memory, so it can be called during a graph capture.
    fn take(&mut self, len: usize) -> Option<Address>;

    /// Allocates enough device memory for the next [`take`](Self::take) of `len` bytes to succeed.
    fn grow(&mut self, len: usize) -> Result<()>;

    /// The number of pieces in use.
    fn depth(&self) -> usize;

    /// Releases the most recently taken pieces, until `depth` remain in use.
    fn rewind(&mut self, depth: usize);

    /// The bytes lost to fragmentation: idle memory that cannot be merged to serve a larger request.
    fn stranded_bytes(&self) -> usize;

    /// Frees the pool's idle device memory. No queued work or captured graph may still refer to that memory.
    fn trim(&mut self);
}

/// Creates a virtual memory pool, or a best-fit pool if the user chose that or the device has no virtual memory.
pub fn open(npu: &'static Npu, choice: PoolChoice) -> Box<dyn Pool> {
    if choice != PoolChoice::BestFit {
        match AddressRange::reserve(npu) {
            Ok(range) => return Box::new(VirtualPool::new(range)),
            Err(why) => {
                let level = if choice == PoolChoice::Virtual { log::Level::Warn } else { log::Level::Info };
                log::log!(level, "CANN{}: using the best-fit pool, for want of virtual memory: {why}", npu.id());
            }
        }
    }
    Box::new(BestFitPool::new(npu))
}
