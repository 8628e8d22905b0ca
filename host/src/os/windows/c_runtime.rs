//! Applies settings to both C runtimes of a Windows process.
//!
//! This code links one C runtime, and plugins built with Visual C++ use the Universal C Runtime (UCRT). Each runtime
//! has its own stdio streams and its own copy of the environment.

use super::system_folder;
use ggml_plugin_abi::Module;
use std::ffi::{c_char, c_int, c_uint, c_void};

pub const STDOUT: c_int = 1;
pub const STDERR: c_int = 2;

/// Defines `Runtime`, a table of the listed C functions, for the linked C runtime and for the UCRT.
macro_rules! c_runtime {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        unsafe extern "C" {
            $(fn $name($($argument: $type),*) -> $result;)*
        }

        pub struct Runtime {
            $(pub $name: unsafe extern "C" fn($($type),*) -> $result,)*
        }

        impl Runtime {
            const LINKED: Self = Self { $($name,)* };

            fn universal() -> Option<Self> {
                // SAFETY: `ucrtbase.dll` comes from the system folder, so it is safe to load. It exports these
                // functions with the declared signatures, and `keep_loaded` keeps the pointers valid.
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
    fn _wputenv_s(name: *const u16, value: *const u16) -> c_int;
    fn fflush(stream: *mut c_void) -> c_int;
    fn setvbuf(stream: *mut c_void, buffer: *mut c_char, mode: c_int, size: usize) -> c_int;
}

/// The linked C runtime and, if it is available, the UCRT. The list is cached, because loading a DLL during exit could
/// block on a lock that a plugin holds.
pub fn runtimes() -> &'static [Runtime] {
    static RUNTIMES: std::sync::OnceLock<Vec<Runtime>> = std::sync::OnceLock::new();
    RUNTIMES.get_or_init(|| [Runtime::LINKED].into_iter().chain(Runtime::universal()).collect())
}

/// Sets an environment variable in each C runtime, because `getenv` reads its runtime's own copy of the environment.
///
/// # Safety
/// No other thread may read or write the environment during the call.
pub unsafe fn set_c_variable(name: &str, value: &str) {
    let [name, value] = [name, value].map(|text| Vec::from_iter(text.encode_utf16().chain([0])));
    for runtime in runtimes() {
        // SAFETY: the caller guarantees that no other thread uses the environment. Both strings are NUL-terminated, and
        // `_wputenv_s` copies them.
        unsafe { (runtime._wputenv_s)(name.as_ptr(), value.as_ptr()) };
    }
}

/// Configures a child process so that a crash or failed assertion opens no dialog box. Also makes stdout and stderr
/// unbuffered, so that output from just before a crash is not lost.
pub fn run_unattended() {
    use windows_sys::Win32::System::Diagnostics::Debug::{
        SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX, SEM_NOOPENFILEERRORBOX, SetErrorMode,
    };
    const UNBUFFERED: c_int = 4;
    const ERRORS_TO_STDERR: c_int = 1;

    // SAFETY: these calls change process-wide settings before any plugin runs. Each `setvbuf` gets a stream of its own
    // runtime, and needs no buffer in unbuffered mode.
    unsafe {
        SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX | SEM_NOOPENFILEERRORBOX);
        for runtime in runtimes() {
            (runtime._set_error_mode)(ERRORS_TO_STDERR);
            for descriptor in [STDOUT, STDERR] {
                (runtime.setvbuf)((runtime.__acrt_iob_func)(descriptor as c_uint), std::ptr::null_mut(), UNBUFFERED, 0);
            }
        }
    }
}
