//! Reserving standard output for the command's results, on Windows.

use super::system::c_runtime::{STDERR, STDOUT, runtimes};
use super::system::{CODE_PAGE, succeeded};
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::windows::io::{AsHandle, AsRawHandle};
use windows_sys::Win32::Foundation::{HANDLE_FLAG_PROTECT_FROM_CLOSE as PROTECTED, SetHandleInformation};
use windows_sys::Win32::System::Console::{GetConsoleOutputCP, STD_OUTPUT_HANDLE, SetConsoleOutputCP, SetStdHandle};

const UTF_8: u32 = 65001;

/// Returns a private handle to standard output. Whatever plugins print from now on goes to standard error.
pub fn claim() -> io::Result<File> {
    let results = io::stdout().as_handle().try_clone_to_owned()?;
    // SAFETY: these calls take only integers and this process's standard handles, and run before any plugin is loaded.
    // The original output handle is protected from closing, so nothing that holds it is left with a closed handle.
    unsafe {
        if results.is_terminal() {
            CODE_PAGE.get_or_init(|| GetConsoleOutputCP());
            SetConsoleOutputCP(UTF_8);
        }
        // `_dup2` closes the handle that it replaces, and both C runtimes hold the same handle. Without this
        // protection, the second close could hit an unrelated file that has reused the handle's value.
        SetHandleInformation(io::stdout().as_raw_handle(), PROTECTED, PROTECTED);
        for runtime in runtimes() {
            (runtime._dup2)(STDERR, STDOUT);
        }
        succeeded(SetStdHandle(STD_OUTPUT_HANDLE, io::stderr().as_raw_handle()))?;
    }
    Ok(results.into())
}
