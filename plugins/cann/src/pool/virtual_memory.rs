//! A pool that is a stack allocator in a reserved address range. It grows by mapping more pages at the end, so it never
//! fragments.

use super::Pool;
use crate::acl::{Address, AddressRange, padded};
use crate::counters;
use ggml_plugin_sdk::{Error, Result};

/// The operations of [`AddressRange`] that the pool needs, as a trait so that tests can use a fake device.
pub trait Pages: Send {
    fn start(&self) -> Address;
    fn len(&self) -> usize;
    fn granularity(&self) -> usize;
    fn map(&mut self, offset: usize, len: usize) -> Result<()>;
    fn unmap_last(&mut self);
}

impl Pages for AddressRange {
    fn start(&self) -> Address {
        self.start()
    }

    fn len(&self) -> usize {
        self.len()
    }

    fn granularity(&self) -> usize {
        self.granularity()
    }

    fn map(&mut self, offset: usize, len: usize) -> Result<()> {
        self.map(offset, len).inspect(|()| counters::VIRTUAL_BYTES.add(len))
    }

    fn unmap_last(&mut self) {
        self.unmap_last();
    }
}

/// The end offsets of a stack of adjacent byte ranges, the first of which starts at 0.
#[derive(Default)]
struct Ends(Vec<usize>);

impl Ends {
    fn total(&self) -> usize {
        self.0.last().copied().unwrap_or(0)
    }
}

pub struct VirtualPool<P> {
    pages: P,
    mappings: Ends,
    pieces: Ends,
}

impl<P: Pages> VirtualPool<P> {
    pub fn new(pages: P) -> Self {
        Self { pages, mappings: Ends::default(), pieces: Ends::default() }
    }

    fn end_of_next(&self, len: usize) -> Option<usize> {
        self.pieces.total().checked_add(padded(len).ok()?)
    }
}

impl<P: Pages> Pool for VirtualPool<P> {
    fn take(&mut self, len: usize) -> Option<Address> {
        let start = self.pages.start() + self.pieces.total();
        self.pieces.0.push(self.end_of_next(len).filter(|&end| end <= self.mappings.total())?);
        Some(start)
    }

    fn grow(&mut self, len: usize) -> Result<()> {
        let end = self.end_of_next(len).filter(|&end| end <= self.pages.len());
        let end =
            end.ok_or_else(|| Error::OutOfMemory(format!("{len} bytes of workspace are more than the device has")))?;
        let (mapped, end) = (self.mappings.total(), end.next_multiple_of(self.pages.granularity()));
        if end > mapped {
            self.pages.map(mapped, end - mapped)?;
            self.mappings.0.push(end);
        }
        Ok(())
    }

    fn depth(&self) -> usize {
        self.pieces.0.len()
    }

    fn rewind(&mut self, depth: usize) {
        self.pieces.0.truncate(depth);
    }

    fn stranded_bytes(&self) -> usize {
        0
    }

    fn trim(&mut self) {
        while let Some((_, earlier)) = self.mappings.0.split_last()
            && earlier.last().copied().unwrap_or(0) >= self.pieces.total()
        {
            self.mappings.0.pop();
            self.pages.unmap_last();
        }
    }
}
