//! One backend that runs what an accelerator supports there, and the rest on the CPU.
//!
//! Each of its buffers is the accelerator's, with a mirror of the same size in system memory. A tensor has the same
//! offset in both, so views, in-place results and memory that the allocator reuses alias there exactly as they do on
//! the device. Bytes cross only when a side needs them and lacks them, which is also what caches weights.

mod buffer;
mod device;
mod report;
mod shadows;
mod stream;

pub use report::{FallbackReason, FallbackReport, FellBack};

use crate::{Device, Result, Stream};
use ggml_plugin_abi::sys::ggml_backend;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// The reports of open streams, by the stream's address. A stream holds the only strong reference to its own.
static REPORTS: Mutex<Vec<(usize, Weak<Mutex<FallbackReport>>)>> = Mutex::new(Vec::new());

impl Stream {
    /// Opens a stream that computes on `accelerator` what that supports, and the rest on `cpu`, with the copies.
    ///
    /// It is for graphs that an allocator places in one buffer type, with no scheduler. Allocate every tensor from
    /// the buffer type of this stream's own [device](Self::device). The operations named in `deny`, such as
    /// `SOFT_MAX` or `gelu`, always go to the CPU. That has four threads at first, or as many as the process may run
    /// at once if that is fewer.
    pub fn with_fallback(accelerator: &Device, cpu: &Device, deny: &[impl AsRef<str>]) -> Result<Self> {
        let names = deny.iter().map(|name| name.as_ref().trim().to_uppercase());
        // As the C headers spell them: GGML_OP_ADD, GGML_UNARY_OP_GELU.
        let names = names.map(|name| {
            name.strip_prefix("GGML_").and_then(|rest| Some(rest.split_once("OP_")?.1.into())).unwrap_or(name)
        });
        let deny: Vec<_> = names.filter(|name| !name.is_empty()).collect();
        let report = Arc::new(Mutex::new(FallbackReport { unmatched_denials: deny.clone(), ..Default::default() }));
        let watcher = Arc::downgrade(&report);
        let device = device::pair(accelerator, cpu)?;
        let stream = stream::Settings { deny, report }.apply_to(|| device.stream())?;
        // A stock CPU stream would start four threads, also under a cgroup's quota of one processor.
        stream.set_threads(ggml_plugin_sdk::default_thread_count())?;
        let mut reports = lock(&REPORTS);
        reports.retain(|(_, report)| report.strong_count() > 0);
        reports.push((stream.as_raw().addr(), watcher));
        Ok(stream)
    }

    /// What fell back so far. `None` unless the stream came from [`with_fallback`](Self::with_fallback).
    pub fn fallback_report(&self) -> Option<FallbackReport> {
        Self::fallback_report_raw(self.as_raw())
    }

    /// [`fallback_report`](Self::fallback_report) for a stream that C code owns. The pointer is only compared.
    #[doc(hidden)]
    pub fn fallback_report_raw(stream: *const ggml_backend) -> Option<FallbackReport> {
        let report =
            lock(&REPORTS).iter().filter(|entry| entry.0 == stream.addr()).find_map(|entry| entry.1.upgrade())?;
        Some(lock(&report).clone())
    }
}

/// Makes a call into one of the two devices. What it throws must not reach the SDK's guard.
fn guarded<T>(body: impl FnOnce() -> T) -> ggml_plugin_sdk::Result<T> {
    crate::ggml::boundary::catch(body).map_err(ggml_plugin_sdk::Error::failed)
}

/// A panic under one of these locks was already reported by the SDK's guard.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
