//! A pool of separate allocations, which hands out the smallest idle one that is large enough.

use super::Pool;
use crate::acl::{Address, DeviceMemory, Npu};
use crate::counters;
use ggml_plugin_sdk::Result;

const MIN_BLOCK_LEN: usize = 4096;

/// Where blocks come from.
pub trait Allocator: Send {
    /// It frees itself when dropped.
    type Memory: Send;

    /// `len` bytes and the spare ones.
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
    /// Shortest first.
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

    fn shelve(&mut self, block: Block<A::Memory>) {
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
        // Up to an eighth more, since requests creep upwards as a context fills.
        let len = len.max(MIN_BLOCK_LEN);
        let len = len.checked_next_multiple_of(1 << (len.ilog2() - 3)).unwrap_or(len);
        let (start, memory) = self.allocator.allocate(len)?;
        self.shelve(Block { start, len, _memory: memory });
        Ok(())
    }

    fn depth(&self) -> usize {
        self.taken.len()
    }

    fn rewind(&mut self, depth: usize) {
        self.taken.split_off(depth).into_iter().for_each(|block| self.shelve(block));
    }

    fn stranded_bytes(&self) -> usize {
        self.idle.iter().map(|block| block.len).sum()
    }

    fn trim(&mut self) {
        self.idle.clear();
    }
}
