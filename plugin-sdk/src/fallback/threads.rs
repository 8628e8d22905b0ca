//! What a stock CPU plugin's threads cannot do by themselves: share a core, and outlive `fork`.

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
    /// # Safety
    /// The module stays loaded.
    pub unsafe fn of(module: &Module) -> Option<Self> {
        // SAFETY: the OpenMP standard gives the signature, and the module keeps its runtime loaded.
        unsafe { module.function(c"omp_get_num_procs") }.map(|processors| Self { processors })
    }

    /// Notes that a team of threads is about to run, and says whether an ancestor of this process has run one.
    ///
    /// GNU's runtime keeps each thread's team for its next parallel region. After `fork` the team is gone, and the
    /// thread that forked would wait for it for ever. A new thread gets a new team.
    pub fn has_inherited_team(self) -> bool {
        static FIRST_PROCESS: AtomicU32 = AtomicU32::new(0);
        let process = std::process::id();
        FIRST_PROCESS.compare_exchange(0, process, Ordering::Relaxed, Ordering::Relaxed).is_err_and(|it| it != process)
    }
}

/// How many of the plugin's threads can run at once. They spin at each barrier until all have arrived, so a thread
/// without a processor costs every barrier a whole time slice.
pub(super) fn processors(open_mp: Option<OpenMp>, settings: Option<&ThreadPoolSettings>) -> usize {
    match (settings.filter(|settings| !settings.cpus.is_empty()), open_mp) {
        (Some(settings), _) => settings.cpus.len(),
        // OMP_PROC_BIND pins the calling thread to one processor, and only the runtime knows of the others.
        (None, Some(open_mp)) => usize::try_from((open_mp.processors)()).unwrap_or(1).max(1),
        (None, None) => allowed_processors().unwrap_or(usize::MAX),
    }
}

/// Those of the calling thread, which new threads inherit. A cgroup's quota stops all threads at once, so it holds no
/// barrier up, and `available_parallelism` would count it.
#[cfg(target_os = "linux")]
fn allowed_processors() -> Option<usize> {
    // SAFETY: all zeros is the empty set, and the call is told its size.
    unsafe {
        let mut set = std::mem::zeroed();
        (libc::sched_getaffinity(0, size_of_val(&set), &mut set) == 0).then(|| libc::CPU_COUNT(&set) as usize)
    }
}

#[cfg(not(target_os = "linux"))]
fn allowed_processors() -> Option<usize> {
    None
}
