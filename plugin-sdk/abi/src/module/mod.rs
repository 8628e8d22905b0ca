//! The shared libraries in this process. Under Emscripten there is only the program itself.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "emscripten", path = "linked.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::ffi::{CStr, c_void};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

/// A library could not be opened.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct ModuleError(String);

/// An open shared library, or the executable. Dropping the value releases its reference to the library.
pub struct Module {
    library: os::Library,
    path: PathBuf,
}

impl Module {
    /// Opens a library, binds all its imports immediately, and keeps its symbols out of the global scope.
    ///
    /// # Safety
    /// The library must be trusted: opening it runs its constructors, and closing it runs its destructors.
    pub unsafe fn open(path: &Path) -> Result<Self, ModuleError> {
        // The system would look for a bare file name on the library search path.
        let path = std::path::absolute(path).map_err(|error| ModuleError(format!("{}: {error}", path.display())))?;
        // SAFETY: the caller trusts the library's constructors and destructors.
        let library = unsafe { os::open(&path) }.map_err(ModuleError)?;
        Ok(Self { library, path })
    }

    /// Every module in the process, however it was opened, in load order.
    pub fn loaded() -> Vec<Self> {
        os::loaded_names().into_iter().filter_map(|name| Self::reopen(&name)).collect()
    }

    /// The module in whose mapping an address lies.
    pub fn containing(address: *const c_void) -> Option<Self> {
        Self::reopen(&os::name_of(address)?)
    }

    /// The module that this code is linked into.
    pub fn this() -> Option<Self> {
        Self::containing(Self::this as *const c_void)
    }

    /// The modules whose code is on this thread's stack, innermost first.
    pub fn callers() -> Vec<Self> {
        let mut names: Vec<_> = os::return_addresses().into_iter().filter_map(os::name_of).collect();
        names.dedup();
        names.iter().filter_map(|name| Self::reopen(name)).collect()
    }

    /// Takes another reference to a module that is already loaded. On Linux an empty name means the executable.
    fn reopen(name: &Path) -> Option<Self> {
        let library = os::reopen(name)?;
        let path = if name.as_os_str().is_empty() { std::env::current_exe().unwrap_or_default() } else { name.into() };
        Some(Self { library, path })
    }

    /// The file that the module was loaded from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The address of a symbol in this module or in one of its dependencies.
    pub fn address(&self, name: &CStr) -> Option<*mut c_void> {
        os::address(&self.library, name)
    }

    /// Finds a function in this module or in one of its dependencies.
    ///
    /// # Safety
    /// `F` is the function's pointer type, and the pointer is not called after the module is closed.
    pub unsafe fn function<F: Copy>(&self, name: &CStr) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        // SAFETY: the caller guarantees that `F` is this function's pointer type, and its size was asserted above.
        self.address(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
    }

    /// Keeps the module mapped until the process ends.
    pub fn keep_loaded(self) {
        let _never_closed = ManuallyDrop::new(self.library);
    }
}

impl std::fmt::Debug for Module {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(formatter)
    }
}
