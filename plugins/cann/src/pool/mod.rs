//! Pools of device memory for workspaces and intermediate results.
//!
//! A pool serves one queue. Work on a queue runs in order, so a piece can be handed out again as soon as its last
//! user is queued. Pieces are given back in reverse order.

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
    /// A piece that starts on 64 bytes and has ACL's spare bytes, or `None` if the pool must grow first.
    fn take(&mut self, len: usize) -> Option<Address>;

    /// Gets memory from the device, so that [`take`](Self::take) succeeds for `len`.
    fn grow(&mut self, len: usize) -> Result<()>;

    /// How many pieces are out.
    fn depth(&self) -> usize;

    /// Takes back all but the first `depth` pieces.
    fn rewind(&mut self, depth: usize);

    /// Idle bytes that cannot become part of a larger piece.
    fn stranded_bytes(&self) -> usize;

    /// Returns idle memory to the device. No queued or recorded work may still use it.
    fn trim(&mut self);
}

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
