//! Works around two limits of a stock CPU plugin's threads: they cannot share a CPU efficiently, and they do not
//! survive `fork`.

use crate::ThreadPoolSettings;
use ggml_plugin_abi::Module;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering};

/// The OpenMP runtime of a plugin that was built with one.
#[derive(Clone, Copy)]
pub(super) struct OpenMp {
    processors: extern "C" fn() -> c_int,
}

impl OpenMp {
    /// Returns `None` if the plugin links no OpenMP runtime.
    ///
    /// # Safety
    /// The module is never unloaded.
    pub unsafe fn of(module: &Module) -> Option<Self> {
        // SAFETY: the OpenMP standard defines the signature, and the caller keeps the module, and so its runtime,
        // loaded.
        unsafe { module.function(c"omp_get_num_procs") }.map(|processors| Self { processors })
    }

    /// Records that an OpenMP team is about to run, and returns whether a process that this one was forked from has run
    /// one.
    ///
    /// libgomp keeps each thread's team for that thread's next parallel region. After `fork` the team's threads are
    /// gone, and the thread that forked would wait for them for ever. A new thread gets a new team.
    pub fn has_inherited_team(self) -> bool {
        static FIRST_PROCESS: AtomicU32 = AtomicU32::new(0);
        let process = std::process::id();
        FIRST_PROCESS
            .compare_exchange(0, process, Ordering::Relaxed, Ordering::Relaxed)
            .is_err_and(|first| first != process)
    }
}

/// How many of the plugin's threads can run at once. The threads spin at each barrier until all have arrived, so a
/// thread without a CPU delays every barrier by a whole time slice.
pub(super) fn processors(open_mp: Option<OpenMp>, settings: Option<&ThreadPoolSettings>) -> usize {
    match (settings.filter(|settings| !settings.cpus.is_empty()), open_mp) {
        (Some(settings), _) => settings.cpus.len(),
        // OMP_PROC_BIND pins the calling thread to one CPU, so only the OpenMP runtime still knows how many there are.
        (None, Some(open_mp)) => usize::try_from((open_mp.processors)()).unwrap_or(1).max(1),
        (None, None) => allowed_processors().unwrap_or(usize::MAX),
    }
}

/// The number of CPUs in the calling thread's affinity mask, which new threads inherit.
///
/// `available_parallelism` would also apply a cgroup's CPU quota. A quota pauses all threads together, so it delays no
/// barrier and is no reason to use fewer threads.
#[cfg(target_os = "linux")]
fn allowed_processors() -> Option<usize> {
    // SAFETY: all zeros is a valid, empty `cpu_set_t`, and `sched_getaffinity` is given its size.
    unsafe {
        let mut set = std::mem::zeroed();
        (libc::sched_getaffinity(0, size_of_val(&set), &mut set) == 0).then(|| libc::CPU_COUNT(&set) as usize)
    }
}

#[cfg(not(target_os = "linux"))]
fn allowed_processors() -> Option<usize> {
    None
}
