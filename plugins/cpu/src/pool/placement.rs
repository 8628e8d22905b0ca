//! Applies the CPU affinity and thread priority that the application asked for.

use ggml_plugin_sdk::{ThreadPoolSettings, log};
use std::io;
use std::sync::Arc;
use std::thread::{self, ThreadId};

/// The settings last applied and the thread that got them, kept to avoid repeating the system calls.
#[derive(Default)]
pub struct Placement(Option<(ThreadId, Arc<ThreadPoolSettings>)>);

impl Placement {
    /// Applies the settings to the calling thread, as thread `number` of the pool. As in ggml, a thread is left
    /// unchanged if there are no settings.
    pub fn apply(&mut self, settings: Option<&Arc<ThreadPoolSettings>>, number: usize) {
        let Some(settings) = settings else { return };
        let thread = thread::current().id();
        if self.0.as_ref().is_some_and(|(placed, applied)| (*placed, applied) == (thread, settings)) {
            return;
        }
        self.0 = Some((thread, settings.clone()));
        let cpus = match settings.cpus.as_slice() {
            all @ [_, ..] if settings.strict => &all[number % all.len()..][..1],
            all => all,
        };
        if !cpus.is_empty()
            && let Err(why) = set_affinity(cpus)
        {
            log::warn!("CPU: cannot keep a thread on processors {cpus:?}: {why}");
        }
        if settings.priority != 0
            && let Err(why) = set_priority(settings.priority)
        {
            log::warn!("CPU: cannot give a thread priority {}: {why}", settings.priority);
        }
    }
}

#[cfg(target_os = "linux")]
fn set_affinity(cpus: &[usize]) -> io::Result<()> {
    // SAFETY: an all-zero `cpu_set_t` is a valid empty set, with more bits than ggml's CPU mask. The size passed to
    // `sched_setaffinity` is that of `set`.
    let status = unsafe {
        let mut set = std::mem::zeroed();
        cpus.iter().for_each(|&cpu| libc::CPU_SET(cpu, &mut set));
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Maps ggml's priority levels to the same scheduling policies as the stock plugin.
#[cfg(target_os = "linux")]
fn set_priority(priority: i32) -> io::Result<()> {
    let (policy, level) = match priority {
        ..0 => (libc::SCHED_BATCH, 0),
        0 | 1 => (libc::SCHED_FIFO, 40),
        2 => (libc::SCHED_FIFO, 80),
        _ => (libc::SCHED_FIFO, 90),
    };
    // SAFETY: `sched_param` holds only integers, so all zeros is valid, and `pthread_self` is a live thread.
    let status = unsafe {
        let mut parameters: libc::sched_param = std::mem::zeroed();
        parameters.sched_priority = level;
        libc::pthread_setschedparam(libc::pthread_self(), policy, &parameters)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(status)) }
}

/// Sets the affinity within the thread's processor group, so CPU numbers from 64 up are ignored.
#[cfg(windows)]
fn set_affinity(cpus: &[usize]) -> io::Result<()> {
    use windows_sys::Win32::System::Threading::{GetCurrentThread, SetThreadAffinityMask};
    let mask = cpus.iter().filter_map(|&cpu| 1usize.checked_shl(cpu as u32)).fold(0, |mask, bit| mask | bit);
    // SAFETY: the pseudo-handle from `GetCurrentThread` is always valid.
    let earlier = unsafe { SetThreadAffinityMask(GetCurrentThread(), mask) };
    if earlier != 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(windows)]
fn set_priority(priority: i32) -> io::Result<()> {
    use windows_sys::Win32::System::Threading::{self as system, GetCurrentThread, SetThreadPriority};
    let level = match priority {
        ..0 => system::THREAD_PRIORITY_BELOW_NORMAL,
        0 | 1 => system::THREAD_PRIORITY_ABOVE_NORMAL,
        2 => system::THREAD_PRIORITY_HIGHEST,
        _ => system::THREAD_PRIORITY_TIME_CRITICAL,
    };
    // SAFETY: the pseudo-handle from `GetCurrentThread` is always valid.
    let status = unsafe { SetThreadPriority(GetCurrentThread(), level) };
    if status != 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(not(any(target_os = "linux", windows)))]
fn set_affinity(_: &[usize]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(any(target_os = "linux", windows)))]
fn set_priority(_: i32) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
