//! What the system says about the processor and its memory.

use ggml_plugin_sdk::Memory;

pub fn processor_name() -> String {
    #[cfg(target_arch = "x86_64")]
    if let Some(brand) = raw_cpuid::CpuId::new().get_processor_brand_string() {
        return brand.as_str().trim().to_owned();
    }
    "CPU".to_owned()
}

/// As for the stock plugin all of it counts as free: the system gives up its caches when asked.
pub fn memory() -> Memory {
    // SAFETY: `sysconf` has no precondition.
    let [pages, page_size] = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    let total = usize::try_from(pages.saturating_mul(page_size)).unwrap_or(0);
    Memory { free: total, total }
}
