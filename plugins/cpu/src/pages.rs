//! Zeroed memory straight from the system, which takes no room until it is touched.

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

    /// For memory that is read again and again. Weights gain little by it, and in a virtual machine that hands its free
    /// memory back they took twice as long to load.
    fn huge(size: usize) -> Result<Self> {
        if size < HUGE_PAGE {
            return Self::new(size);
        }
        // Linux aligns a mapping to huge pages when its size is a multiple of one.
        let pages = Self::new(size.checked_next_multiple_of(HUGE_PAGE).unwrap_or(size))?;
        // Only advice: a system without transparent huge pages refuses it.
        #[cfg(target_os = "linux")]
        let _ = pages.0.advise(memmap2::Advice::HugePage);
        Ok(pages)
    }

    /// Maps some bytes that are about to be written in one call, in place of a fault for each page.
    pub fn populate(&self, bytes: Range<usize>) {
        // Only advice, which Linux takes from 5.14 on.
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
    /// At least `size` bytes that start a page. What they hold is left over, and earlier pointers are void.
    pub fn reserve(&mut self, size: usize) -> Result<*mut u8> {
        let pages = match self.0.take().filter(|pages| pages.len() >= size) {
            Some(pages) => pages,
            None => Pages::huge(size.max(1))?,
        };
        Ok(self.0.insert(pages).start())
    }
}
