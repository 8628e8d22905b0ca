//! Modules on Windows, through `LoadLibraryExW` and the process's module list.

use libloading::os::windows::{
    LOAD_LIBRARY_SEARCH_DEFAULT_DIRS, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR, Library as Reference,
};
use std::ffi::{CStr, OsString, c_void};
use std::os::windows::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use windows_sys::Win32::Foundation::{FreeLibrary, HMODULE};
use windows_sys::Win32::System::Diagnostics::Debug::{
    IMAGE_DIRECTORY_ENTRY_IMPORT, IMAGE_NT_HEADERS64, RtlCaptureStackBackTrace,
};
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT, GetModuleFileNameW,
    GetModuleHandleExW, GetProcAddress,
};
use windows_sys::Win32::System::ProcessStatus::K32EnumProcessModules;
use windows_sys::Win32::System::SystemServices::{IMAGE_DOS_HEADER, IMAGE_IMPORT_DESCRIPTOR};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

const _: () = assert!(size_of::<usize>() == 8, "the headers read here are those of 64-bit modules");

/// The longest path on Windows, in UTF-16 units including the NUL.
const PATH_UNITS: usize = 32768;

/// One counted reference to a module, stored as the address at which the module is mapped.
pub struct Library(usize);

impl Library {
    fn from(reference: Reference) -> Self {
        Self(reference.into_raw() as usize)
    }

    fn handle(&self) -> HMODULE {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: this value owns one reference to the module, and releases it only here.
        unsafe { FreeLibrary(self.handle()) };
    }
}

/// Opens a library. Its dependencies are searched for in its own folder, the executable's folder and the system folder,
/// but never in the current directory. `libloading` suppresses the system's error dialogs during the call.
///
/// # Safety
/// The library must be trusted, because its constructors run.
pub unsafe fn open(path: &Path) -> Result<Library, String> {
    let mut name = OsString::from(path);
    if path.extension().is_none() {
        // Without the dot, Windows would append `.dll`.
        name.push(".");
    }
    let places = LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
    // SAFETY: the caller trusts the library's constructors.
    let opened = unsafe { Reference::load_with_flags(&name, places) };
    // libloading keeps the system's own message in the error's source.
    let cause = |error: &libloading::Error| std::error::Error::source(error).unwrap_or(error).to_string();
    opened.map(Library::from).map_err(|error| format!("{}: {}", path.display(), cause(&error)))
}

pub fn reopen(name: &Path) -> Option<Library> {
    Reference::open_already_loaded(name).ok().map(Library::from)
}

/// Finds a symbol in the library or, breadth first, in its imports. This matches `dlsym`: `GetProcAddress` alone
/// ignores imports.
pub fn address(library: &Library, name: &CStr) -> Option<*mut c_void> {
    let mut modules = vec![library.handle()];
    let mut next = 0;
    while let Some(&module) = modules.get(next) {
        // SAFETY: `library` keeps itself and all that it imports mapped.
        unsafe {
            if let Some(function) = GetProcAddress(module, name.as_ptr().cast()) {
                return Some(function as *mut c_void);
            }
            for import in imports(module) {
                if !modules.contains(&import) {
                    modules.push(import);
                }
            }
        }
        next += 1;
    }
    None
}

/// Returns the modules that a module's imports are bound to. They are found by address, because two loaded modules can
/// have the same name.
///
/// # Safety
/// `module` is a loaded module that stays mapped during the call.
unsafe fn imports(module: HMODULE) -> Vec<HMODULE> {
    let at = |offset: u32| module.wrapping_byte_add(offset as usize);
    let mut imports = Vec::new();
    // SAFETY: the module is mapped, and the system's loader has already walked these headers and this table, which ends
    // with an empty entry.
    unsafe {
        let headers = at(module.cast::<IMAGE_DOS_HEADER>().read_unaligned().e_lfanew as u32);
        let header = headers.cast::<IMAGE_NT_HEADERS64>().read_unaligned().OptionalHeader;
        let table = header.DataDirectory[usize::from(IMAGE_DIRECTORY_ENTRY_IMPORT)].VirtualAddress;
        if table == 0 || header.NumberOfRvaAndSizes <= IMAGE_DIRECTORY_ENTRY_IMPORT.into() {
            return imports;
        }
        let entries = (0..).map(|index| at(table).cast::<IMAGE_IMPORT_DESCRIPTOR>().add(index).read_unaligned());
        for entry in entries.take_while(|entry| entry.Name != 0 && entry.FirstThunk != 0) {
            imports.extend(module_at(at(entry.FirstThunk).cast::<*const c_void>().read_unaligned()));
        }
    }
    imports
}

fn module_at(address: *const c_void) -> Option<HMODULE> {
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    let mut module = null_mut();
    // SAFETY: with these flags the address is only compared, never dereferenced. NULL is excluded because it would
    // select the executable.
    (!address.is_null() && unsafe { GetModuleHandleExW(flags, address.cast(), &mut module) } != 0).then_some(module)
}

fn file_of(module: HMODULE) -> Option<PathBuf> {
    let mut units = vec![0; PATH_UNITS];
    // SAFETY: the buffer holds `PATH_UNITS` units, and if the module was unloaded meanwhile the call only fails.
    let length = unsafe { GetModuleFileNameW(module, units.as_mut_ptr(), PATH_UNITS as u32) };
    (length > 0).then(|| OsString::from_wide(&units[..length as usize]).into())
}

pub fn loaded_names() -> Vec<PathBuf> {
    let mut modules: Vec<HMODULE> = Vec::new();
    loop {
        let (room, mut needed) = (size_of_val(modules.as_slice()) as u32, 0);
        // SAFETY: `modules` has `room` writable bytes, which is the size that the call is given.
        let listed = unsafe { K32EnumProcessModules(GetCurrentProcess(), modules.as_mut_ptr(), room, &mut needed) };
        modules.resize(needed as usize / size_of::<HMODULE>(), null_mut());
        if listed == 0 || needed <= room {
            return modules.into_iter().filter(|module| !module.is_null()).filter_map(file_of).collect();
        }
    }
}

pub fn name_of(address: *const c_void) -> Option<PathBuf> {
    file_of(module_at(address)?)
}

pub fn return_addresses() -> Vec<*const c_void> {
    let mut frames = [null_mut(); 64];
    // SAFETY: the call is told the length of `frames`, and writes no more entries than that.
    let count = unsafe { RtlCaptureStackBackTrace(0, frames.len() as u32, frames.as_mut_ptr(), null_mut()) };
    frames[..count.into()].iter().map(|frame| frame.cast_const()).collect()
}
