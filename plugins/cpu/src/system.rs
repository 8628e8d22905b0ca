//! The CPU's name, its kinds of cores, and the amount of physical memory.

use ggml_plugin_sdk::Memory;
use std::sync::LazyLock;

pub fn processor_name() -> String {
    #[cfg(target_arch = "x86_64")]
    if let Some(brand) = raw_cpuid::CpuId::new().get_processor_brand_string() {
        return brand.as_str().trim().to_owned();
    }
    "CPU".to_owned()
}

/// Whether the CPU has both fast and slow cores, such as Intel's P and E cores or Arm's big.LITTLE.
pub fn has_mixed_cores() -> bool {
    static IS_MIXED: LazyLock<bool> = LazyLock::new(detect_mixed_cores);
    *IS_MIXED
}

#[cfg(target_arch = "x86_64")]
fn detect_mixed_cores() -> bool {
    const HYBRID: u32 = 1 << 15;
    // Every CPU with AVX2 has leaf 7.
    raw_cpuid::cpuid!(7, 0).edx & HYBRID != 0
}

/// Linux gives each core's capacity, on a scale where the fastest has 1024.
#[cfg(not(target_arch = "x86_64"))]
fn detect_mixed_cores() -> bool {
    let capacity = |cpu| std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/cpu_capacity")).ok();
    (0..).map_while(capacity).any(|capacity| capacity.trim() != "1024")
}

/// Reports all physical memory as free, as the stock plugin does, since the OS drops its caches on demand.
pub fn memory() -> Memory {
    let total = physical_bytes();
    Memory { free: total, total }
}

#[cfg(target_os = "linux")]
fn physical_bytes() -> usize {
    // SAFETY: `sysconf` has no precondition.
    let [pages, page_size] = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    usize::try_from(pages.saturating_mul(page_size)).unwrap_or(0)
}

#[cfg(windows)]
fn physical_bytes() -> usize {
    use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
    let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: `status` is writable, and its `dwLength` is set as the call requires. A failure leaves the total at 0.
    unsafe { GlobalMemoryStatusEx(&mut status) };
    usize::try_from(status.ullTotalPhys).unwrap_or(usize::MAX)
}
