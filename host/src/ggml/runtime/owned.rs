//! An owning pointer to a ggml object.

use super::call;
use std::cell::Cell;
use std::ptr::NonNull;

/// Owns a ggml object, and frees it on drop unless [`release`](Self::release) was called.
pub(crate) struct Owned<T> {
    raw: NonNull<T>,
    free: Cell<Option<unsafe extern "C-unwind" fn(*mut T)>>,
}

impl<T> Owned<T> {
    /// Takes ownership of `raw`. Returns `None` for NULL.
    ///
    /// # Safety
    /// `raw` must be NULL or a live object that nothing else frees, and `free` must be its destructor.
    pub(crate) unsafe fn new(raw: *mut T, free: unsafe extern "C-unwind" fn(*mut T)) -> Option<Self> {
        NonNull::new(raw).map(|raw| Self { raw, free: Cell::new(Some(free)) })
    }

    pub(crate) fn get(&self) -> *mut T {
        self.raw.as_ptr()
    }

    /// Gives up ownership: the caller must free the returned object.
    pub(crate) fn release(&self) -> *mut T {
        self.free.set(None);
        self.get()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        let Some(free) = self.free.get() else { return };
        // SAFETY: the caller of `new` guaranteed that `free` is the object's destructor and that nothing else frees it.
        // The object was not released, or `free` would be `None`.
        if let Err(error) = call("freeing an object", || unsafe { free(self.get()) }) {
            log::warn!("{error}");
        }
    }
}
