//! A pool of separate device allocations, which hands out the smallest idle block that is large enough. It is the
//! fallback for devices without virtual memory.

use super::Pool;
use crate::acl::{Address, DeviceMemory, Npu};
use crate::counters;
use ggml_plugin_sdk::Result;

const MIN_BLOCK_LEN: usize = 4096;

/// The source of the pool's blocks: an NPU, or a fake device in tests.
pub trait Allocator: Send {
    /// Owns a block, and frees it on drop.
    type Memory: Send;

    /// Allocates `len` usable bytes, followed by the padding that ACL requires.
    fn allocate(&mut self, len: usize) -> Result<(Address, Self::Memory)>;
}

impl Allocator for &'static Npu {
    type Memory = DeviceMemory;

    fn allocate(&mut self, len: usize) -> Result<(Address, DeviceMemory)> {
        let memory = DeviceMemory::new(self, len)?;
        counters::BEST_FIT_BYTES.add(len);
        Ok((memory.start(), memory))
    }
}

struct Block<M> {
    start: Address,
    len: usize,
    _memory: M,
}

pub struct BestFitPool<A: Allocator> {
    allocator: A,
    /// The blocks that are not in use, sorted by increasing size.
    idle: Vec<Block<A::Memory>>,
    taken: Vec<Block<A::Memory>>,
}

impl<A: Allocator> BestFitPool<A> {
    pub fn new(allocator: A) -> Self {
        Self { allocator, idle: Vec::new(), taken: Vec::new() }
    }

    fn first_fit(&self, len: usize) -> usize {
        self.idle.partition_point(|block| block.len < len)
    }

    fn insert_idle(&mut self, block: Block<A::Memory>) {
        self.idle.insert(self.first_fit(block.len), block);
    }
}

impl<A: Allocator> Pool for BestFitPool<A> {
    fn take(&mut self, len: usize) -> Option<Address> {
        let index = self.first_fit(len);
        let start = self.idle.get(index)?.start;
        self.taken.push(self.idle.remove(index));
        Some(start)
    }

    fn grow(&mut self, len: usize) -> Result<()> {
        // Round up by at most an eighth. Requests grow slowly as the KV cache fills, and would otherwise need a new
        // block each time.
        let len = len.max(MIN_BLOCK_LEN);
        let len = len.checked_next_multiple_of(1 << (len.ilog2() - 3)).unwrap_or(len);
        let (start, memory) = self.allocator.allocate(len)?;
        self.insert_idle(Block { start, len, _memory: memory });
        Ok(())
    }

    fn depth(&self) -> usize {
        self.taken.len()
    }

    fn rewind(&mut self, depth: usize) {
        self.taken.split_off(depth).into_iter().for_each(|block| self.insert_idle(block));
    }

    fn stranded_bytes(&self) -> usize {
        self.idle.iter().map(|block| block.len).sum()
    }

    fn trim(&mut self) {
        self.idle.clear();
    }
}
