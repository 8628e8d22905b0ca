//! The memory and the CPUs that this process may really use.

use ggml_plugin_abi::sys::GGML_MAX_N_THREADS;

/// The bytes that can be used without swapping, within the limits of this process's cgroup.
#[cfg(target_os = "linux")]
pub fn available_memory() -> u64 {
    use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

    let (mut system, this) = (System::new().expect("sysinfo supports Linux"), Pid::from_u32(std::process::id()));
    system.refresh_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[this]), false, ProcessRefreshKind::nothing());
    let limits = system.process(this).and_then(|process| process.cgroup_limits());
    // A cgroup's usage includes its page cache, which the kernel reclaims on demand. Only anonymous memory is taken.
    let allowed = limits.map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    system.available_memory().min(allowed)
}

/// The bytes that can be used without swapping.
#[cfg(windows)]
pub fn available_memory() -> u64 {
    use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};

    let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: `status` is writable, and its `dwLength` is set as the call requires.
    unsafe { GlobalMemoryStatusEx(&mut status) };
    status.ullAvailPhys
}

/// Asks for huge pages in a range of memory that has not been written yet. It is only a hint, and Windows has none.
#[cfg_attr(windows, expect(unused_variables))]
pub fn prefer_huge_pages(start: *mut u8, bytes: usize) {
    #[cfg(target_os = "linux")]
    {
        let skipped = start.align_offset(2 << 20).min(bytes);
        // SAFETY: this advice changes no content, and fails harmlessly for a range that is not mapped.
        unsafe { libc::madvise(start.wrapping_add(skipped).cast(), bytes - skipped, libc::MADV_HUGEPAGE) };
    }
}

/// The number of logical CPUs that this process may use, within its cgroup's quota and ggml's limit.
pub fn available_threads() -> usize {
    std::thread::available_parallelism().map_or(1, |count| count.get().min(GGML_MAX_N_THREADS))
}

/// One thread for each physical core, which is llama.cpp's default, but no more than are available.
pub fn usual_threads() -> usize {
    num_cpus::get_physical().min(available_threads())
}
