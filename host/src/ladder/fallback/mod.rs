//! The fallback backend, which runs supported operations on an accelerator and all others on the CPU.
//!
//! Each of its buffers is an accelerator buffer with a mirror of the same size in system memory. A tensor has the same
//! offset in both, so views, in-place results and memory that the allocator reuses alias in the mirror exactly as they
//! do on the device. Bytes are copied only when one side needs them and its copy is stale, so weights are copied to the
//! CPU only once.

mod buffer;
mod device;
mod report;
mod shadows;
mod stream;

pub use report::{FallbackReason, FallbackReport, FellBack};

use crate::{Device, Result, Stream};
use ggml_plugin_abi::sys::ggml_backend;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// The reports of open fallback streams, keyed by the stream's address. Each stream holds the only strong reference to
/// its report, so an entry expires when its stream is freed.
static REPORTS: Mutex<Vec<(usize, Weak<Mutex<FallbackReport>>)>> = Mutex::new(Vec::new());

impl Stream {
    /// Opens a stream that runs supported operations on `accelerator` and all others on `cpu`, copying tensors between
    /// the two as needed.
    ///
    /// Use it for graphs that are allocated in one buffer type and run without a scheduler. Allocate every tensor from
    /// the buffer type of this stream's own [device](Self::device). The operations named in `deny`, such as `SOFT_MAX`
    /// or `gelu`, always run on the CPU. By default the CPU uses four threads, or the number of CPUs available to the
    /// process if that is fewer.
    pub fn with_fallback(accelerator: &Device, cpu: &Device, deny: &[impl AsRef<str>]) -> Result<Self> {
        let names = deny.iter().map(|name| name.as_ref().trim().to_uppercase());
        // Also accept the enum names in ggml's headers, such as GGML_OP_ADD and GGML_UNARY_OP_GELU.
        let names = names.map(|name| {
            name.strip_prefix("GGML_").and_then(|rest| Some(rest.split_once("OP_")?.1.into())).unwrap_or(name)
        });
        let deny: Vec<_> = names.filter(|name| !name.is_empty()).collect();
        let report = Arc::new(Mutex::new(FallbackReport { unmatched_denials: deny.clone(), ..Default::default() }));
        let watcher = Arc::downgrade(&report);
        let device = device::pair(accelerator, cpu)?;
        let stream = stream::Settings { deny, report }.apply_to(|| device.stream())?;
        // The stock CPU backend defaults to four threads, even when a cgroup limits the process to one CPU.
        stream.set_threads(ggml_plugin_sdk::default_thread_count())?;
        let mut reports = lock(&REPORTS);
        reports.retain(|(_, report)| report.strong_count() > 0);
        reports.push((stream.as_raw().addr(), watcher));
        Ok(stream)
    }

    /// This stream's fallback statistics so far. `None` unless it came from [`with_fallback`](Self::with_fallback).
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

/// Calls into the accelerator or the CPU backend, and turns a C++ exception into an error. An exception must not unwind
/// into the SDK's panic guard.
fn guarded<T>(body: impl FnOnce() -> T) -> ggml_plugin_sdk::Result<T> {
    crate::ggml::boundary::catch(body).map_err(ggml_plugin_sdk::Error::failed)
}

/// Locks `mutex` and ignores poisoning, because the SDK's guard has already reported the panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
