//! The fallback backend.

use crate::error::{ggml_host_error, guard, invalid, logged};
use crate::marshal::{Strings, device, free, texts};
use crate::{ggml_backend_dev_t, ggml_backend_t};
use ggml_host::{FallbackReport, Stream};
use std::ffi::{c_char, c_int};

/// The nodes of one operation that went to the CPU for one reason.
#[repr(C)]
pub struct ggml_host_fallback_op {
    /// The library's sizeof(ggml_host_fallback_op).
    pub struct_size: usize,
    /// ggml's name for it, such as "ROPE" or "SILU".
    pub op: *const c_char,
    /// Why the accelerator did not get them, for people.
    pub reason: *const c_char,
    /// How many there were.
    pub nodes: u64,
}

/// What a fallback backend has done since it was made.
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
    /// Bytes of the CPU's results copied back.
    pub bytes_to_accelerator: u64,
    /// What the CPU computed, in the order first seen.
    pub fell_back: *const *const ggml_host_fallback_op,
    /// Names on the deny list that no node has had. They may be misspelt.
    pub unmatched_denials: *const *const c_char,
    /// All of it in a few lines, for a log.
    pub text: *const c_char,
}

/// A report, followed by what it points to.
#[repr(C)]
struct OwnedReport {
    report: ggml_host_fallback_report,
    _kept: (Vec<ggml_host_fallback_op>, Vec<*const ggml_host_fallback_op>, Vec<*const c_char>, Strings),
}

/// A backend that computes on `accelerator` what that supports, and the rest on `cpu`, with the copies.
///
/// It is for graphs that ggml_gallocr places, with no scheduler: allocate every tensor from its
/// ggml_backend_get_default_buffer_type. The operations in `deny`, such as "SOFT_MAX", always go to the CPU. With
/// `n_threads` 0 the CPU has four threads, or as many as the process may run at once if that is fewer. Free it with
/// ggml_backend_free. NULL on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_init_fallback(
    accelerator: ggml_backend_dev_t,
    cpu: ggml_backend_dev_t,
    deny: *const *const c_char,
    n_threads: c_int,
    error: *mut *mut ggml_host_error,
) -> ggml_backend_t {
    const NAME: &str = "ggml_host_init_fallback";
    // SAFETY: the header's contract.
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

/// What fell back so far, for ggml_host_fallback_report_free. NULL if the backend is not a fallback backend.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_host_fallback_report_new(backend: ggml_backend_t) -> *mut ggml_host_fallback_report {
    let boxed = |report| Box::into_raw(Box::new(convert(&report))).cast();
    logged(|| Ok(Stream::fallback_report_raw(backend).map(boxed).unwrap_or_default()))
}

/// Frees a fallback report, with all that it points to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_fallback_report_free(report: *mut ggml_host_fallback_report) {
    // SAFETY: NULL or the start of what `ggml_host_fallback_report_new` boxed.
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
