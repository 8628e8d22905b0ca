//! Standard streams, dialogs and the exit, for the command and its children.
//!
//! A process has two C runtimes, each with streams of its own: the one that this program links, and the Universal C
//! Runtime of plugins that Visual C++ built. Every setting is made in both.

use super::system_folder;
use ggml_plugin_abi::Module;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;
use windows_sys::Win32::System::Diagnostics::Debug::{
    SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX, SEM_NOOPENFILEERRORBOX, SetErrorMode,
};

#[cfg(feature = "cli")]
pub use command::{claim_standard_output, exit_now};

const STDOUT: c_int = 1;
const STDERR: c_int = 2;
const UNBUFFERED: c_int = 4;
const ERRORS_TO_STDERR: c_int = 1;

macro_rules! c_runtime {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        unsafe extern "C" {
            $(fn $name($($argument: $type),*) -> $result;)*
        }

        #[cfg_attr(not(feature = "cli"), expect(dead_code))]
        struct Runtime {
            $($name: unsafe extern "C" fn($($type),*) -> $result,)*
        }

        impl Runtime {
            const LINKED: Self = Self { $($name,)* };

            fn universal() -> Option<Self> {
                // SAFETY: it is part of the system, stays loaded, and has the same signatures.
                unsafe {
                    let module = Module::open(&system_folder().join("ucrtbase.dll")).ok()?;
                    let runtime = Self { $($name: module.function(&std::ffi::CString::new(stringify!($name)).ok()?)?,)* };
                    module.keep_loaded();
                    Some(runtime)
                }
            }
        }
    };
}

c_runtime! {
    fn __acrt_iob_func(descriptor: c_uint) -> *mut c_void;
    fn _dup2(from: c_int, to: c_int) -> c_int;
    fn _set_error_mode(mode: c_int) -> c_int;
    fn fflush(stream: *mut c_void) -> c_int;
    fn setvbuf(stream: *mut c_void, buffer: *mut c_char, mode: c_int, size: usize) -> c_int;
}

/// Found once, since loading at the exit could wait for a lock that a plugin holds.
fn runtimes() -> &'static [Runtime] {
    static RUNTIMES: std::sync::OnceLock<Vec<Runtime>> = std::sync::OnceLock::new();
    RUNTIMES.get_or_init(|| [Runtime::LINKED].into_iter().chain(Runtime::universal()).collect())
}

/// For a child: a crash or a failed assertion opens no dialog, and what is printed before it is not lost.
pub fn run_unattended() {
    // SAFETY: settings of this process, made before any plugin runs.
    unsafe {
        SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX | SEM_NOOPENFILEERRORBOX);
        for runtime in runtimes() {
            (runtime._set_error_mode)(ERRORS_TO_STDERR);
            for descriptor in [STDOUT, STDERR] {
                (runtime.setvbuf)((runtime.__acrt_iob_func)(descriptor as c_uint), null_mut(), UNBUFFERED, 0);
            }
        }
    }
}

#[cfg(feature = "cli")]
mod command {
    use super::{STDERR, STDOUT, runtimes};
    use crate::loader::os::succeeded;
    use std::fs::File;
    use std::io::{self, IsTerminal};
    use std::os::windows::io::{AsHandle, AsRawHandle};
    use std::sync::OnceLock;
    use windows_sys::Win32::Foundation::{HANDLE_FLAG_PROTECT_FROM_CLOSE as PROTECTED, SetHandleInformation};
    use windows_sys::Win32::System::Console::{
        GetConsoleOutputCP, STD_OUTPUT_HANDLE, SetConsoleOutputCP, SetStdHandle,
    };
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
}
