//! The command's standard output and its exit.

use super::c_runtime::{STDERR, STDOUT, runtimes};
use super::succeeded;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::windows::io::{AsHandle, AsRawHandle};
use std::sync::OnceLock;
use windows_sys::Win32::Foundation::{HANDLE_FLAG_PROTECT_FROM_CLOSE as PROTECTED, SetHandleInformation};
use windows_sys::Win32::System::Console::{GetConsoleOutputCP, STD_OUTPUT_HANDLE, SetConsoleOutputCP, SetStdHandle};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, TerminateProcess};

const UTF_8: u32 = 65001;

/// The console's own, which it gets back at the exit.
static CODE_PAGE: OnceLock<u32> = OnceLock::new();

/// Gives the only way to standard output. What others write to it from now on goes to standard error.
pub fn claim_standard_output() -> io::Result<File> {
    let results = io::stdout().as_handle().try_clone_to_owned()?;
    // SAFETY: settings of this process, made before any plugin runs. Standard output stays open.
    unsafe {
        if results.is_terminal() {
            CODE_PAGE.get_or_init(|| GetConsoleOutputCP());
            SetConsoleOutputCP(UTF_8);
        }
        // Each runtime closes the handle that it replaces. By the second time its value could be another file's.
        SetHandleInformation(io::stdout().as_raw_handle(), PROTECTED, PROTECTED);
        for runtime in runtimes() {
            (runtime._dup2)(STDERR, STDOUT);
        }
        succeeded(SetStdHandle(STD_OUTPUT_HANDLE, io::stderr().as_raw_handle()))?;
    }
    Ok(results.into())
}

/// Writes out what C code has buffered, then ends the process without running any plugin's destructors.
pub fn exit_now(status: u8) -> ! {
    // SAFETY: NULL means every stream. Unlike `ExitProcess`, the last call tells no DLL.
    unsafe {
        for runtime in runtimes() {
            (runtime.fflush)(std::ptr::null_mut());
        }
        CODE_PAGE.get().map(|&original| SetConsoleOutputCP(original));
        TerminateProcess(GetCurrentProcess(), status.into());
    }
    unreachable!("the process has ended")
}
