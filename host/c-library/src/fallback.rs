//! The C API of the fallback backend, which runs on the CPU whatever an accelerator does not support.

use crate::error::{ggml_host_error, guard, invalid, logged};
use crate::marshal::{Strings, device, free, texts};
use crate::{ggml_backend_dev_t, ggml_backend_t};
use ggml_host::{FallbackReport, Stream};
use std::ffi::{c_char, c_int};

/// Counts the nodes of one operation that fell back to the CPU for the same reason.
#[repr(C)]
pub struct ggml_host_fallback_op {
    /// The library's sizeof(ggml_host_fallback_op).
    pub struct_size: usize,
    /// The operation's ggml name, such as "ROPE" or "SILU".
    pub op: *const c_char,
    /// A human-readable reason why the nodes did not run on the accelerator.
    pub reason: *const c_char,
    /// The number of nodes.
    pub nodes: u64,
}

/// The statistics of a fallback backend since it was created.
#[repr(C)]
pub struct ggml_host_fallback_report {
    /// The library's sizeof(ggml_host_fallback_report).
    pub struct_size: usize,
    /// How many nodes the accelerator computed.
    pub accelerator_nodes: u64,
    /// How many nodes the CPU computed.
    pub cpu_nodes: u64,
    /// Bytes copied from the accelerator for the CPU's nodes.
    pub bytes_to_cpu: u64,
    /// Bytes of the CPU's results copied back to the accelerator.
    pub bytes_to_accelerator: u64,
    /// A NULL-terminated list of the operations that ran on the CPU, in the order first seen.
    pub fell_back: *const *const ggml_host_fallback_op,
    /// A NULL-terminated list of the deny-list entries that have matched no node so far, and so may be misspelt.
    pub unmatched_denials: *const *const c_char,
    /// A summary of this report in a few lines, for a log.
    pub text: *const c_char,
}

/// The C report and the storage that it points to. The report comes first, so a pointer to it can free the whole.
#[repr(C)]
struct OwnedReport {
    report: ggml_host_fallback_report,
    _kept: (Vec<ggml_host_fallback_op>, Vec<*const ggml_host_fallback_op>, Vec<*const c_char>, Strings),
}

/// Creates a backend that runs supported operations on `accelerator` and all others on `cpu`, copying tensors between
/// the two as needed.
///
/// Use it for graphs that are allocated with ggml_gallocr and run without a scheduler. Allocate every tensor from the
/// new backend's ggml_backend_get_default_buffer_type. The operations listed in `deny`, such as "SOFT_MAX", always run
/// on the CPU. If `n_threads` is 0, the CPU uses four threads, or the number of CPUs available to the process if that
/// is fewer.
///
/// Returns NULL on failure. Free the backend with ggml_backend_free.
///
/// # Safety
/// Each device must be NULL, which is an error, or a device of the process's ggml core. `deny` must be NULL or a
/// NULL-terminated list of strings. `error` must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_init_fallback(
    accelerator: ggml_backend_dev_t,
    cpu: ggml_backend_dev_t,
    deny: *const *const c_char,
    n_threads: c_int,
    error: *mut *mut ggml_host_error,
) -> ggml_backend_t {
    const NAME: &str = "ggml_host_init_fallback";
    // SAFETY: the caller guarantees valid devices for `device`, a terminated list for `texts`, and a NULL or writable
    // `error` for `guard`.
    unsafe {
        let open = || {
            let threads = n_threads.try_into().map_err(|_| invalid(NAME, format!("n_threads is {n_threads}")))?;
            let stream = Stream::with_fallback(&device(NAME, accelerator)?, &device(NAME, cpu)?, &texts(deny))?;
            if threads > 0 {
                stream.set_threads(threads)?;
            }
            Ok(stream.into_raw())
        };
        guard(error, open).unwrap_or_default()
    }
}

/// Returns a snapshot of a fallback backend's statistics, or NULL if `backend` is any other kind of backend. Free the
/// report with ggml_host_fallback_report_free.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_host_fallback_report_new(backend: ggml_backend_t) -> *mut ggml_host_fallback_report {
    let boxed = |report| Box::into_raw(Box::new(convert(&report))).cast();
    logged(|| Ok(Stream::fallback_report_raw(backend).map(boxed).unwrap_or_default()))
}

/// Frees a fallback report, including its lists and strings.
///
/// # Safety
/// `report` must be NULL or come from ggml_host_fallback_report_new, and must not be used afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_fallback_report_free(report: *mut ggml_host_fallback_report) {
    // SAFETY: `report` is NULL or the first field of a boxed `repr(C)` `OwnedReport`, which the caller gives up.
    unsafe { free(report.cast::<OwnedReport>()) }
}

fn convert(totals: &FallbackReport) -> OwnedReport {
    let mut strings = Strings::default();
    let ops = Vec::from_iter(totals.fell_back.iter().map(|entry| ggml_host_fallback_op {
        struct_size: size_of::<ggml_host_fallback_op>(),
        op: strings.keep(entry.op),
        reason: strings.keep(entry.reason.to_string()),
        nodes: entry.nodes,
    }));
    let fell_back = Vec::from_iter(ops.iter().map(std::ptr::from_ref).chain([std::ptr::null()]));
    let unmatched = totals.unmatched_denials.iter().map(|name| strings.keep(name));
    let unmatched = Vec::from_iter(unmatched.chain([std::ptr::null()]));
    let report = ggml_host_fallback_report {
        struct_size: size_of::<ggml_host_fallback_report>(),
        accelerator_nodes: totals.accelerator_nodes,
        cpu_nodes: totals.cpu_nodes(),
        bytes_to_cpu: totals.bytes_to_cpu,
        bytes_to_accelerator: totals.bytes_to_accelerator,
        fell_back: fell_back.as_ptr(),
        unmatched_denials: unmatched.as_ptr(),
        text: strings.keep(totals.to_string()),
    };
    OwnedReport { report, _kept: (ops, fell_back, unmatched, strings) }
}
