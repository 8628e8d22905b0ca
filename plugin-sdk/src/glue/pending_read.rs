//! The application's memory, lent to a stream until the application has waited for a read.

use super::buffer::FAILED_READ;
use super::lock;
use crate::{Error, Result};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy)]
struct Target {
    memory: NonNull<[u8]>,
    /// The device writes it, so it is complete if the wait succeeds.
    direct: bool,
}

// SAFETY: the application leaves the memory alone until it has waited, on whichever thread.
unsafe impl Send for Target {}

/// Empty once the read is complete, or the loan has ended.
type Loan = Arc<Mutex<Option<Target>>>;

/// Where a queued read goes. If it is not complete when the application's wait ends, it counts as failed.
pub struct PendingRead(Loan);

impl PendingRead {
    /// Delivers the bytes, from any thread. After the loan has ended it does nothing.
    ///
    /// # Panics
    /// When `data` is not as long as the region.
    pub fn complete(self, data: &[u8]) {
        let mut loan = lock(&self.0);
        if let Some(Target { mut memory, .. }) = *loan {
            // SAFETY: the memory is lent while the loan is filled, and the lock keeps it so.
            unsafe { memory.as_mut() }.copy_from_slice(data);
            *loan = None;
        }
    }

    /// Hands the memory to `queue`, for a device that writes it directly.
    /// If the stream's wait fails, it is overwritten as failed.
    ///
    /// # Safety
    /// The bytes are all written by the time that the application's wait returns, and none after.
    pub unsafe fn write_directly(self, queue: impl FnOnce(NonNull<[u8]>) -> Result<()>) -> Result<()> {
        if let Some(target) = &mut *lock(&self.0) {
            queue(target.memory)?;
            target.direct = true;
        }
        Ok(())
    }
}

/// The reads that a wait on some stream or event stands for.
#[derive(Default)]
pub struct Reads(Mutex<Vec<Loan>>);

impl Reads {
    /// # Safety
    /// The memory stays valid until `settle` or `abandon` is called on this list or on one that inherits from it.
    pub unsafe fn lend(&self, memory: NonNull<[u8]>) -> PendingRead {
        let loan = Arc::new(Mutex::new(Some(Target { memory, direct: false })));
        let mut loans = lock(&self.0);
        loans.retain(|loan| lock(loan).is_some());
        loans.push(loan.clone());
        PendingRead(loan)
    }

    /// A wait on `self` now stands for the reads of `earlier` too.
    pub fn inherit(&self, earlier: &Self) {
        let earlier = lock(&earlier.0).clone();
        let mut loans = lock(&self.0);
        loans.retain(|loan| lock(loan).is_some() && !earlier.iter().any(|other| Arc::ptr_eq(loan, other)));
        loans.extend(earlier);
    }

    /// The application's wait ends: what was not delivered is marked as failed.
    pub fn settle(&self, wait_succeeded: bool) -> Result<()> {
        let mut missed = 0;
        for loan in std::mem::take(&mut *lock(&self.0)) {
            let undelivered = lock(&loan).take().filter(|target| !(target.direct && wait_succeeded));
            if let Some(Target { mut memory, .. }) = undelivered {
                // SAFETY: the loan was still filled.
                unsafe { memory.as_mut() }.fill(FAILED_READ);
                missed += 1;
            }
        }
        if missed == 0 { Ok(()) } else { Err(Error::Failed(format!("{missed} queued reads were never completed"))) }
    }

    /// Empties this list. The loans go on in the stream that made them.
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
