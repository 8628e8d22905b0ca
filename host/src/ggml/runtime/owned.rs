//! An object of the core that is freed with its last handle.

use super::call;
use std::cell::Cell;
use std::ptr::NonNull;

pub(crate) struct Owned<T> {
    raw: NonNull<T>,
    free: Cell<Option<unsafe extern "C-unwind" fn(*mut T)>>,
}

impl<T> Owned<T> {
    /// `None` for NULL.
    ///
    /// # Safety
    /// Nothing else frees `raw`, and `free` is the function that does.
    pub(crate) unsafe fn new(raw: *mut T, free: unsafe extern "C-unwind" fn(*mut T)) -> Option<Self> {
        NonNull::new(raw).map(|raw| Self { raw, free: Cell::new(Some(free)) })
    }

    pub(crate) fn get(&self) -> *mut T {
        self.raw.as_ptr()
    }

    /// Leaves the freeing to the caller.
    pub(crate) fn release(&self) -> *mut T {
        self.free.set(None);
        self.get()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        let Some(free) = self.free.get() else { return };
        // SAFETY: `new`'s contract.
        if let Err(error) = call("freeing an object", || unsafe { free(self.get()) }) {
            log::warn!("{error}");
        }
    }
}
