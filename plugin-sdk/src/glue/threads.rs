//! The functions that set a stream's thread count and thread pool.
//!
//! Our `ggml_threadpool` holds only settings and no threads, so the application may free pools and streams in any
//! order.

use super::lock;
use super::registry::Procs;
use super::stream::{RawStream, StreamState};
use crate::{Device, ThreadPoolSettings, Threaded, default_thread_count};
use ggml_plugin_abi::{procs, sys};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;

/// Our pools, by address. Another backend's pool is simply not found here, so it is never dereferenced.
static POOLS: Mutex<BTreeMap<usize, Box<ThreadPoolSettings>>> = Mutex::new(BTreeMap::new());

/// A stream's current settings. llama.cpp sets both before every graph, and only changes are passed on to the backend.
#[derive(Default)]
pub struct ThreadState {
    count: Option<usize>,
    pool: Option<ThreadPoolSettings>,
}

/// Offers `ggml_threadpool_new` and `ggml_threadpool_free`, which llama.cpp calls on its CPU backend without a null
/// check.
pub fn offer_pools(procs: &mut Procs) {
    procs.add(procs::THREADPOOL_NEW, new_pool);
    procs.add(procs::THREADPOOL_FREE, free_pool);
}

/// # Safety
/// `params` is NULL or points to valid parameters.
unsafe extern "C" fn new_pool(params: *mut sys::ggml_threadpool_params) -> *mut sys::ggml_threadpool {
    // SAFETY: the application passes NULL or valid parameters.
    let Some(params) = (unsafe { params.as_ref() }) else { return std::ptr::null_mut() };
    let settings = Box::new(ThreadPoolSettings::from_raw(params));
    let address = std::ptr::from_ref(&*settings).addr();
    lock(&POOLS).insert(address, settings);
    std::ptr::without_provenance_mut(address)
}

extern "C" fn free_pool(pool: *mut sys::ggml_threadpool) {
    lock(&POOLS).remove(&pool.addr());
}

/// Implements `ggml_backend_set_n_threads`. A count below 1 selects all of the pool's threads, or the default count.
///
/// # Safety
/// `stream` is NULL or a live stream, of any backend.
pub unsafe extern "C" fn set_thread_count<D: Device<Stream: Threaded>>(stream: RawStream, count: c_int) {
    // SAFETY: the application passes a live stream, and `of` checks whether it is ours.
    let Some(state) = (unsafe { StreamState::of::<D>(stream) }) else { return };
    let default_count =
        || lock(&state.threads).pool.as_ref().map_or_else(default_thread_count, |pool| pool.max_threads);
    let count = if count > 0 { count as usize } else { default_count() }.clamp(1, sys::GGML_MAX_N_THREADS);
    if lock(&state.threads).count.replace(count) != Some(count) {
        state.device.guard.call_or_poison("set_n_threads", || state.stream::<D>().set_thread_count(count));
    }
}

/// Implements `ggml_backend_cpu_set_threadpool`.
///
/// # Safety
/// `stream` is NULL or a live stream, of any backend.
pub unsafe extern "C" fn set_thread_pool<D: Device<Stream: Threaded>>(
    stream: RawStream,
    pool: *mut sys::ggml_threadpool,
) {
    // SAFETY: the application passes a live stream, and `of` checks whether it is ours.
    let Some(state) = (unsafe { StreamState::of::<D>(stream) }) else { return };
    let settings = lock(&POOLS).get(&pool.addr()).map(|settings| (**settings).clone());
    let mut threads = lock(&state.threads);
    if threads.pool != settings {
        state.device.guard.call_or_poison("set_threadpool", || state.stream::<D>().set_thread_pool(settings.as_ref()));
        threads.pool = settings;
    }
}
