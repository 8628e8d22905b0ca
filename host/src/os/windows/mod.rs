//! What the host needs from Windows, apart from child processes and reading PE files.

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

/// The same for every name of one file. It holds the size and the time too, as some network drives number no files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId([u32; 6]);

impl FileId {
    pub fn of(path: &Path) -> Option<Self> {
        let file = File::options().access_mode(0).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path).ok()?;
        let mut facts = BY_HANDLE_FILE_INFORMATION::default();
        // SAFETY: the handle is open.
        succeeded(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut facts) }).ok()?;
        let (volume, size, time) = (facts.dwVolumeSerialNumber, facts.nFileSizeLow, facts.ftLastWriteTime);
        Some(Self([volume, facts.nFileIndexHigh, facts.nFileIndexLow, size, time.dwHighDateTime, time.dwLowDateTime]))
    }
}

/// The outcome of a system function that returns whether it worked.
pub fn succeeded(returned: BOOL) -> io::Result<()> {
    if returned == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Windows has no set-user-ID programs: an elevated process does not get its caller's variables.
pub fn is_privileged() -> bool {
    false
}

/// The user's folder for files that can be made again.
pub fn cache_folder() -> Option<PathBuf> {
    variable("LOCALAPPDATA").map(PathBuf::from).filter(|folder| folder.is_absolute())
}

/// `System32`
pub fn system_folder() -> PathBuf {
    let mut units = [0; win::MAX_PATH as usize];
    // SAFETY: the buffer has that much room.
    let length = unsafe { GetSystemDirectoryW(units.as_mut_ptr(), win::MAX_PATH) };
    OsString::from_wide(units.get(..length as usize).unwrap_or_default()).into()
}

pub fn is_link_loop(error: &io::Error) -> bool {
    error.raw_os_error() == Some(win::ERROR_CANT_RESOLVE_FILENAME as i32)
}

/// Windows has no `noexec` mounts.
pub fn forbids_programs(_path: &Path) -> bool {
    false
}

/// Loads a file for good, unless a library called `name` is loaded. What needs that name then gets this file.
///
/// # Safety
/// The file's constructors run.
pub unsafe fn preload(name: &OsStr, file: &Path) {
    if Library::open_already_loaded(name).is_err() {
        // SAFETY: the caller's contract. A failure shows again when the library is needed.
        let _ = unsafe { Module::open(file) }.map(Module::keep_loaded);
    }
}

/// Windows has no global scope: each import names its DLL.
pub fn make_global(_loaded: &Path) {}

/// The verdict for a DLL that the system would not load. Its message names no file, so `missing` comes from the headers.
pub fn explain_load_error(message: &str, missing: Option<&str>) -> Option<Refusal> {
    // The words are in the user's language, and Rust puts the number after them.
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
        // The system catches what a constructor raises.
        win::ERROR_NOACCESS => crashed("an access violation", Remedy::CheckDriver),
        _ if code == win::STATUS_ILLEGAL_INSTRUCTION => crashed("an illegal instruction", Remedy::OtherMachine),
        win::ERROR_DLL_INIT_FAILED => {
            Refusal::broken("a constructor or DllMain failed, in it or in a library that it needs", Remedy::CheckDriver)
        }
        win::ERROR_ACCESS_DENIED => Refusal::broken("it cannot be run: permission denied", Remedy::Permissions),
        _ => Refusal::broken(format!("Windows refuses it: {message}"), Remedy::Reinstall),
    })
}

/// Writes out what C code has buffered, then ends the process without running any plugin's destructors.
pub fn exit_now(status: u8) -> ! {
    // SAFETY: NULL means every stream. Unlike `ExitProcess`, the last call tells no DLL.
    unsafe {
        for runtime in c_runtime::runtimes() {
            (runtime.fflush)(std::ptr::null_mut());
        }
        CODE_PAGE.get().map(|&original| SetConsoleOutputCP(original));
        TerminateProcess(GetCurrentProcess(), status.into());
    }
    unreachable!("the process has ended")
}

/// Always 0. Nothing is preloaded on Windows, so ggml's own registry library is loaded from the start or never.
pub fn modules_loaded_so_far() -> u64 {
    0
}
