//! Anonymous memory mappings: zero-filled, and backed by physical memory only once they are touched.

use ggml_plugin_sdk::{Error, Result};
use memmap2::{MmapMut, MmapRaw};
use std::ops::Range;

const HUGE_PAGE: usize = 2 << 20;

pub struct Pages(MmapRaw);

impl Pages {
    pub fn new(size: usize) -> Result<Self> {
        MmapMut::map_anon(size)
            .map(|map| Self(map.into()))
            .map_err(|why| Error::OutOfMemory(format!("{size} bytes: {why}")))
    }

    /// Asks for huge pages, which suit scratch memory that is read many times. Weights do not use them: they gain
    /// little, and took twice as long to load in a virtual machine that returns free memory to its host.
    fn huge(size: usize) -> Result<Self> {
        if size < HUGE_PAGE {
            return Self::new(size);
        }
        // Linux aligns a mapping to huge pages when its size is a multiple of one.
        let pages = Self::new(size.checked_next_multiple_of(HUGE_PAGE).unwrap_or(size))?;
        // Errors are ignored: a kernel without transparent huge pages refuses the advice.
        #[cfg(target_os = "linux")]
        let _ = pages.0.advise(memmap2::Advice::HugePage);
        Ok(pages)
    }

    /// Pre-faults a range that is about to be written. One system call is cheaper than a fault for each page.
    pub fn populate(&self, bytes: Range<usize>) {
        // Errors are ignored: Linux before 5.14 refuses the advice, and the pages then fault in as usual.
        #[cfg(target_os = "linux")]
        let _ = self.0.advise_range(memmap2::Advice::PopulateWrite, bytes.start, bytes.len());
        #[cfg(not(target_os = "linux"))]
        let _ = bytes;
    }

    pub fn start(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

/// Scratch memory that only grows.
#[derive(Default)]
pub struct Scratch(Option<Pages>);

impl Scratch {
    /// Returns at least `size` page-aligned bytes with arbitrary contents. Invalidates pointers returned earlier.
    pub fn reserve(&mut self, size: usize) -> Result<*mut u8> {
        let pages = match self.0.take().filter(|pages| pages.len() >= size) {
            Some(pages) => pages,
            None => Pages::huge(size.max(1))?,
        };
        Ok(self.0.insert(pages).start())
    }
}
