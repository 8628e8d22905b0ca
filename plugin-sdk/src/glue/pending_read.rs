//! Asynchronous reads. The application lends the target memory to a stream, and the loan ends when the application
//! waits for the stream or for a later event.

use super::buffer::FAILED_READ;
use super::lock;
use crate::{Error, Result};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy)]
struct Target {
    memory: NonNull<[u8]>,
    /// The device writes the memory itself, so the read is complete if the wait succeeds.
    direct: bool,
}

// SAFETY: the application does not touch the memory until it has waited, so any thread may write it until then.
unsafe impl Send for Target {}

/// The lent memory, or `None` once the read is complete or the loan has ended.
type Loan = Arc<Mutex<Option<Target>>>;

/// The target of a queued read. A read that is not complete when the application's wait ends counts as failed.
pub struct PendingRead(Loan);

impl PendingRead {
    /// Copies `data` to the application's memory, from any thread. Does nothing if the application's wait has already
    /// ended.
    ///
    /// # Panics
    /// If `data` is not as long as the region that was read.
    pub fn complete(self, data: &[u8]) {
        let mut loan = lock(&self.0);
        if let Some(Target { mut memory, .. }) = *loan {
            // SAFETY: the memory is valid and ours to write while the loan holds it, and the loan cannot end while we
            // hold its lock.
            unsafe { memory.as_mut() }.copy_from_slice(data);
            *loan = None;
        }
    }

    /// Passes the target memory to `queue`, for a device that writes it directly, as by DMA. If the application's wait
    /// fails, the SDK overwrites the memory with `0xFF` bytes.
    ///
    /// # Safety
    /// The device has written all the bytes by the time the application's wait returns, and writes none afterwards.
    pub unsafe fn write_directly(self, queue: impl FnOnce(NonNull<[u8]>) -> Result<()>) -> Result<()> {
        if let Some(target) = &mut *lock(&self.0) {
            queue(target.memory)?;
            target.direct = true;
        }
        Ok(())
    }
}

/// The pending reads that a wait on one stream or event covers.
#[derive(Default)]
pub struct Reads(Mutex<Vec<Loan>>);

impl Reads {
    /// Adds a read into `memory`.
    ///
    /// # Safety
    /// The memory stays writable, and nothing else accesses it, until `settle` or `abandon` is called on this list or
    /// on one that inherits from it.
    pub unsafe fn lend(&self, memory: NonNull<[u8]>) -> PendingRead {
        let loan = Arc::new(Mutex::new(Some(Target { memory, direct: false })));
        let mut loans = lock(&self.0);
        loans.retain(|loan| lock(loan).is_some());
        loans.push(loan.clone());
        PendingRead(loan)
    }

    /// Makes a wait on `self` also cover the reads of `earlier`.
    pub fn inherit(&self, earlier: &Self) {
        let earlier = lock(&earlier.0).clone();
        let mut loans = lock(&self.0);
        loans.retain(|loan| lock(loan).is_some() && !earlier.iter().any(|other| Arc::ptr_eq(loan, other)));
        loans.extend(earlier);
    }

    /// Ends every loan when the application's wait ends. An incomplete read is filled with [`FAILED_READ`], and makes
    /// this fail.
    pub fn settle(&self, wait_succeeded: bool) -> Result<()> {
        let mut missed = 0;
        for loan in std::mem::take(&mut *lock(&self.0)) {
            let undelivered = lock(&loan).take().filter(|target| !(target.direct && wait_succeeded));
            if let Some(Target { mut memory, .. }) = undelivered {
                // SAFETY: the loan had not ended, so the memory is still valid, and `take` made this the only pointer
                // to it.
                unsafe { memory.as_mut() }.fill(FAILED_READ);
                missed += 1;
            }
        }
        if missed == 0 { Ok(()) } else { Err(Error::Failed(format!("{missed} queued reads were never completed"))) }
    }

    /// Empties this list without ending the loans, which the stream that created them still holds.
    pub fn forget(&self) {
        lock(&self.0).clear();
    }

    /// Ends the loans without touching the memory.
    pub fn abandon(&self) {
        for loan in std::mem::take(&mut *lock(&self.0)) {
            *lock(&loan) = None;
        }
    }
}
