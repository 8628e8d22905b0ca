//! A thread pool for a CPU stream. Without one, a stock CPU backend starts new threads for every graph.

use super::{Owned, Stream, call};
use crate::Result;
use ggml_plugin_abi::procs;
use ggml_plugin_abi::sys::{GGML_MAX_N_THREADS, ggml_backend, ggml_threadpool, ggml_threadpool_params};
use std::ffi::c_int;

/// How long idle threads spin, on ggml's scale from 0 to 100. This is llama.cpp's default.
const POLL: u32 = 50;

type New = unsafe extern "C-unwind" fn(*mut ggml_threadpool_params) -> *mut ggml_threadpool;
type Free = unsafe extern "C-unwind" fn(*mut ggml_threadpool);
type Attach = unsafe extern "C-unwind" fn(*mut ggml_backend, *mut ggml_threadpool);

/// A pool that stays attached to its stream until it is dropped, which ends its threads.
pub struct ThreadPool {
    stream: Stream,
    attach: Attach,
    _pool: Owned<ggml_threadpool>,
}

impl Stream {
    /// Sets the thread count and attaches a pool of that size, as llama.cpp does. `None` if the backend has no pools.
    pub(crate) fn start_threads(&self, threads: usize) -> Result<Option<ThreadPool>> {
        self.set_threads(threads)?;
        let (backend, cpumask) = (self.device().backend(), [false; GGML_MAX_N_THREADS]);
        let n_threads = threads as c_int;
        let mut params =
            ggml_threadpool_params { cpumask, n_threads, prio: 0, poll: POLL, strict_cpu: false, paused: false };
        // SAFETY: the three types are the signatures of these functions, which come from this stream's own backend.
        // `set_threads` has checked the count, and the pool outlives its attachment.
        unsafe {
            let new = backend.extension::<_, New>(&procs::THREADPOOL_NEW)?;
            let free = backend.extension::<_, Free>(&procs::THREADPOOL_FREE)?;
            let attach = backend.extension::<_, Attach>(&procs::SET_THREADPOOL)?;
            let (Some(new), Some(free), Some(attach)) = (new, free, attach) else { return Ok(None) };
            let pool = Owned::new(call("starting threads", || new(&mut params))?, free);
            let pool = pool.ok_or_else(|| self.device().failure("it could not start its threads"))?;
            call("starting threads", || attach(self.as_raw(), pool.get()))?;
            Ok(Some(ThreadPool { stream: self.clone(), attach, _pool: pool }))
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        // SAFETY: `self.stream` is alive, and NULL detaches the pool, which is freed only afterwards.
        let detach = || unsafe { (self.attach)(self.stream.as_raw(), std::ptr::null_mut()) };
        let _ = self.stream.synchronize().and(call("stopping threads", detach));
    }
}
