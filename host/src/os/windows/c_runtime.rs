//! A process has two C runtimes, each with streams and variables of its own: the one that this code links, and the
//! Universal C Runtime of plugins that Visual C++ built. Every setting is made in both.

use super::system_folder;
use ggml_plugin_abi::Module;
use std::ffi::{c_char, c_int, c_uint, c_void};

pub const STDOUT: c_int = 1;
pub const STDERR: c_int = 2;

macro_rules! c_runtime {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        unsafe extern "C" {
            $(fn $name($($argument: $type),*) -> $result;)*
        }

        #[cfg_attr(not(feature = "cli"), expect(dead_code))]
        pub struct Runtime {
            $(pub $name: unsafe extern "C" fn($($type),*) -> $result,)*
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
    fn _wputenv_s(name: *const u16, value: *const u16) -> c_int;
    fn fflush(stream: *mut c_void) -> c_int;
    fn setvbuf(stream: *mut c_void, buffer: *mut c_char, mode: c_int, size: usize) -> c_int;
}

/// Found once, since loading at the exit could wait for a lock that a plugin holds.
pub fn runtimes() -> &'static [Runtime] {
    static RUNTIMES: std::sync::OnceLock<Vec<Runtime>> = std::sync::OnceLock::new();
    RUNTIMES.get_or_init(|| [Runtime::LINKED].into_iter().chain(Runtime::universal()).collect())
}

/// Sets a variable for `getenv`, which reads its runtime's copy of the environment.
///
/// # Safety
/// No other thread uses the environment meanwhile.
pub unsafe fn set_c_variable(name: &str, value: &str) {
    let [name, value] = [name, value].map(|text| Vec::from_iter(text.encode_utf16().chain([0])));
    for runtime in runtimes() {
        // SAFETY: the caller's contract. Both strings end with a NUL, and are copied.
        unsafe { (runtime._wputenv_s)(name.as_ptr(), value.as_ptr()) };
    }
}

/// For a child: a crash or a failed assertion opens no dialog, and what is printed before it is not lost.
pub fn run_unattended() {
    use windows_sys::Win32::System::Diagnostics::Debug::{
        SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX, SEM_NOOPENFILEERRORBOX, SetErrorMode,
    };
    const UNBUFFERED: c_int = 4;
    const ERRORS_TO_STDERR: c_int = 1;

    // SAFETY: settings of this process, made before any plugin runs.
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
