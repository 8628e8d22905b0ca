//! Reserving standard output for the command's results, on Windows.

use super::system::c_runtime::{STDERR, STDOUT, runtimes};
use super::system::{CODE_PAGE, succeeded};
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::windows::io::{AsHandle, AsRawHandle};
use windows_sys::Win32::Foundation::{HANDLE_FLAG_PROTECT_FROM_CLOSE as PROTECTED, SetHandleInformation};
use windows_sys::Win32::System::Console::{GetConsoleOutputCP, STD_OUTPUT_HANDLE, SetConsoleOutputCP, SetStdHandle};

const UTF_8: u32 = 65001;

/// Gives the only way to standard output. What others write to it from now on goes to standard error.
pub fn claim() -> io::Result<File> {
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
