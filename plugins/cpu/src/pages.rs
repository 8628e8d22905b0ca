//! Zeroed memory straight from the system, which takes no room until it is touched.

use ggml_plugin_sdk::{Error, Result};
use memmap2::{MmapMut, MmapRaw};

const HUGE_PAGE: usize = 2 << 20;

pub struct Pages(MmapRaw);

impl Pages {
    pub fn new(size: usize) -> Result<Self> {
        let huge = size >= HUGE_PAGE;
        // Linux aligns a mapping to huge pages when its size is a multiple of one.
        let rounded = size.checked_next_multiple_of(if huge { HUGE_PAGE } else { 1 }).unwrap_or(size);
        let map = MmapMut::map_anon(rounded).map_err(|why| Error::OutOfMemory(format!("{size} bytes: {why}")))?;
        #[cfg(target_os = "linux")]
        if huge {
            // Only advice: a system without transparent huge pages refuses it.
            let _ = map.advise(memmap2::Advice::HugePage);
        }
        Ok(Self(map.into()))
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
            None => Pages::new(size.max(1))?,
        };
        Ok(self.0.insert(pages).start())
    }
}
