//! Modules on Linux, through `dlopen` and `dl_iterate_phdr`.

pub use libloading::os::unix::Library;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Opens a library, or returns the dynamic linker's error message.
///
/// # Safety
/// The library must be trusted, because its constructors run.
pub unsafe fn open(path: &Path) -> Result<Library, String> {
    // A C++ constructor may throw. `C-unwind` lets the exception reach the host's `try` block, which libloading's own
    // declaration of `dlopen` does not allow.
    unsafe extern "C-unwind" {
        fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    }

    let name = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    // SAFETY: the caller trusts the constructors, and `name` is NUL-terminated. After a failed `dlopen`, `dlerror`
    // returns a message for this thread.
    unsafe {
        match dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) {
            failed if failed.is_null() => Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned()),
            handle => Ok(Library::from_raw(handle)),
        }
    }
}

pub fn address(library: &Library, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the symbol is only returned as an address and never dereferenced here, so its real type does not matter.
    let symbol = unsafe { library.get::<*mut c_void>(name) }.ok()?;
    Some(*symbol).filter(|address| !address.is_null())
}

pub fn reopen(name: &Path) -> Option<Library> {
    if name.as_os_str().is_empty() {
        return Some(Library::this());
    }
    // SAFETY: with RTLD_NOLOAD nothing new is mapped, so no constructor runs.
    unsafe { Library::open(Some(name), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()
}

/// Calls `visit` with each module's name and program headers. `visit` must not open a module, because the dynamic
/// linker holds its lock during the walk.
fn for_each_module(mut visit: impl FnMut(&Path, &libc::dl_phdr_info)) {
    type Visit<'a> = &'a mut dyn FnMut(&Path, &libc::dl_phdr_info);

    /// # Safety
    /// `info` is a valid record from `dl_iterate_phdr`, and `visit` points to a live `Visit`.
    unsafe extern "C" fn forward(info: *mut libc::dl_phdr_info, _size: usize, visit: *mut c_void) -> c_int {
        // SAFETY: only `dl_iterate_phdr` calls this function, with a valid record and the `Visit` pointer passed below.
        unsafe {
            let name = if (*info).dlpi_name.is_null() { c"" } else { CStr::from_ptr((*info).dlpi_name) };
            (*visit.cast::<Visit>())(Path::new(OsStr::from_bytes(name.to_bytes())), &*info);
        }
        0
    }

    let mut visit: Visit = &mut visit;
    // SAFETY: `forward` expects a pointer to a `Visit`, and `visit` outlives the walk.
    unsafe { libc::dl_iterate_phdr(Some(forward), (&raw mut visit).cast()) };
}

pub fn loaded_names() -> Vec<PathBuf> {
    let mut names = Vec::new();
    for_each_module(|name, _| names.push(name.to_owned()));
    names
}

/// The name of the module that has a loaded segment at `address`.
pub fn name_of(address: *const c_void) -> Option<PathBuf> {
    let mut found = None;
    for_each_module(|name, info| {
        // SAFETY: the dynamic linker provides `dlpi_phnum` program headers at `dlpi_phdr`.
        let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        let offset = address.addr().wrapping_sub(info.dlpi_addr as usize);
        let mut segments = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        if segments.any(|segment| offset.wrapping_sub(segment.p_vaddr as usize) < segment.p_memsz as usize) {
            found = Some(name.to_owned());
        }
    });
    found
}

#[cfg(target_env = "gnu")]
pub fn return_addresses() -> Vec<*const c_void> {
    let mut frames = [std::ptr::null_mut(); 64];
    // SAFETY: the call is told the length of `frames`, and writes no more entries than that.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int) };
    frames[..count as usize].iter().map(|frame| frame.cast_const()).collect()
}

/// Only glibc has `backtrace`, so with another C library the callers are unknown.
#[cfg(not(target_env = "gnu"))]
pub fn return_addresses() -> Vec<*const c_void> {
    Vec::new()
}
