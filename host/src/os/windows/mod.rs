//! The Windows implementation of the platform layer, apart from child processes and PE parsing.

pub(super) mod c_runtime;

pub use c_runtime::set_c_variable;

use super::variable;
use crate::verdict::{Refusal, Remedy, Verdict};
use ggml_plugin_abi::Module;
use libloading::os::windows::Library;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use windows_sys::Win32::Foundation as win;
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_FLAG_BACKUP_SEMANTICS, GetFileInformationByHandle,
};
use windows_sys::Win32::System::Console::SetConsoleOutputCP;
use windows_sys::Win32::System::SystemInformation::GetSystemDirectoryW;
use windows_sys::Win32::System::Threading::{GetCurrentProcess, TerminateProcess};
use windows_sys::core::BOOL;

/// The console's original code page, if the command changed it. [`exit_now`] restores it.
pub(super) static CODE_PAGE: OnceLock<u32> = OnceLock::new();

/// Identifies a file by its volume and file index, so that all paths to the same file compare equal. The size and
/// modification time are included because some network drives report no file index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId([u32; 6]);

impl FileId {
    pub fn of(path: &Path) -> Option<Self> {
        let file = File::options().access_mode(0).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path).ok()?;
        let mut facts = BY_HANDLE_FILE_INFORMATION::default();
        // SAFETY: `file` keeps the handle open, and `facts` is a valid output struct.
        succeeded(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut facts) }).ok()?;
        let (volume, size, time) = (facts.dwVolumeSerialNumber, facts.nFileSizeLow, facts.ftLastWriteTime);
        Some(Self([volume, facts.nFileIndexHigh, facts.nFileIndexLow, size, time.dwHighDateTime, time.dwLowDateTime]))
    }
}

/// Converts the `BOOL` that a Win32 function returned to a `Result`, with `GetLastError` as the error.
pub fn succeeded(returned: BOOL) -> io::Result<()> {
    if returned == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Always `false`: Windows has no set-user-ID programs, and an elevated process does not inherit its caller's
/// environment.
pub fn is_privileged() -> bool {
    false
}

/// The user's folder for data that programs keep between runs, which on Windows is also the cache folder.
#[cfg(feature = "cli")]
pub fn state_folder() -> Option<PathBuf> {
    cache_folder()
}

/// The user's cache folder, `%LOCALAPPDATA%`.
pub fn cache_folder() -> Option<PathBuf> {
    variable("LOCALAPPDATA").map(PathBuf::from).filter(|folder| folder.is_absolute())
}

/// The path of Windows' `System32` folder.
pub fn system_folder() -> PathBuf {
    let mut units = [0; win::MAX_PATH as usize];
    // SAFETY: `units` has room for the `MAX_PATH` UTF-16 units that the call may write.
    let length = unsafe { GetSystemDirectoryW(units.as_mut_ptr(), win::MAX_PATH) };
    OsString::from_wide(units.get(..length as usize).unwrap_or_default()).into()
}

pub fn is_link_loop(error: &io::Error) -> bool {
    error.raw_os_error() == Some(win::ERROR_CANT_RESOLVE_FILENAME as i32)
}

/// Always `false`: Windows has no `noexec` mounts.
pub fn forbids_programs(_path: &Path) -> bool {
    false
}

/// Loads `file` permanently, unless a DLL called `name` is already loaded. Windows then uses it for any DLL that
/// imports from `name`.
///
/// Errors are ignored: loading the dependent DLL reports the failure.
///
/// # Safety
/// The constructors and `DllMain` of `file` and of its dependencies run, and must be safe to run in this process.
pub unsafe fn preload(name: &OsStr, file: &Path) {
    if Library::open_already_loaded(name).is_err() {
        // SAFETY: the caller vouches for the initialization code of `file`, and the DLL is never unloaded.
        let _ = unsafe { Module::open(file) }.map(Module::keep_loaded);
    }
}

/// Does nothing: Windows has no global symbol scope, because each import names its DLL.
pub fn make_global(_loaded: &Path) {}

/// Converts the error `message` from loading a DLL to a verdict and a remedy. `None` if it contains no error code.
///
/// Windows does not say which dependency is missing, so the caller passes `missing`, the reason that it found in the PE
/// headers.
pub fn explain_load_error(message: &str, missing: Option<&str>) -> Option<Refusal> {
    // The message is localized, so use the error code that Rust appends to it.
    let code: i32 = message.rsplit_once("(os error ")?.1.trim_end_matches(')').parse().ok()?;
    let crashed = |cause: &str, remedy| {
        Refusal::fault(Verdict::Crashed, format!("it met {cause} while being loaded (in a constructor)"), remedy)
    };
    Some(match code as u32 {
        win::ERROR_MOD_NOT_FOUND => Refusal::broken(
            missing.unwrap_or("a library that it needs, or a part of Windows, is missing or does not load"),
            Remedy::InstallLibrary,
        ),
        win::ERROR_PROC_NOT_FOUND => Refusal::broken(
            "it imports a function that a DLL of the system, or one that is loaded already, lacks",
            Remedy::NewerSystem,
        ),
        // The Windows loader catches a crash in a constructor, and returns it as an error code.
        win::ERROR_NOACCESS => crashed("an access violation", Remedy::CheckDriver),
        _ if code == win::STATUS_ILLEGAL_INSTRUCTION => crashed("an illegal instruction", Remedy::OtherMachine),
        win::ERROR_DLL_INIT_FAILED => {
            Refusal::broken("a constructor or DllMain failed, in it or in a library that it needs", Remedy::CheckDriver)
        }
        win::ERROR_ACCESS_DENIED => Refusal::broken("it cannot be run: permission denied", Remedy::Permissions),
        _ => Refusal::broken(format!("Windows refuses it: {message}"), Remedy::Reinstall),
    })
}

/// Flushes C's stdio buffers and restores the console's code page, then exits without running any plugin's destructors.
pub fn exit_now(status: u8) -> ! {
    // SAFETY: `fflush` accepts NULL, which means every stream, and the other calls take no pointers to memory. Unlike
    // `ExitProcess`, `TerminateProcess` runs no DLL's detach code.
    unsafe {
        for runtime in c_runtime::runtimes() {
            (runtime.fflush)(std::ptr::null_mut());
        }
        CODE_PAGE.get().map(|&original| SetConsoleOutputCP(original));
        TerminateProcess(GetCurrentProcess(), status.into());
    }
    unreachable!("the process has ended")
}

/// Always 0. On Linux this counter tells the `LD_PRELOAD` mode when to look again for ggml's registry library. Windows
/// has no such mode, so that library is loaded at startup or never.
pub fn modules_loaded_so_far() -> u64 {
    0
}
