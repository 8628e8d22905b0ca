//! Rust wrappers for Huawei's ACL (the runtime: devices, memory, streams) and aclnn (the operator library).
//!
//! Each wrapper releases its ACL object on drop, and each failing status code becomes an [`Error`].

/// Calls an ACL function and converts its status to a `Result`. The function table defaults to `acl.runtime`.
macro_rules! call {
    ($acl:expr, $table:expr, $function:ident($($argument:expr),*)) => {
        $acl.check(stringify!($function), ($table.$function)($($argument),*))
    };
    ($acl:expr, $function:ident($($argument:expr),*)) => {
        call!($acl, $acl.runtime, $function($($argument),*))
    };
}

mod arguments;
mod array;
mod capture;
mod library;
mod memory;
mod npu;
mod operators;
mod paging;
mod queue;
mod sys;

pub use arguments::Scalar;
pub use array::{Array, DataType};
pub use capture::{CaptureError, Recording};
pub use memory::{Address, DeviceMemory, PinnedMemory, padded};
pub use npu::Npu;
pub use operators::{Operator, Operators, Prepared};
pub use paging::AddressRange;
pub use queue::{Event, Queue};

use ggml_plugin_sdk::{Error, Result};
use library::{Libraries, Part};
use std::ffi::{CStr, c_char};
use std::sync::{OnceLock, PoisonError, RwLock};

/// The toolkit's libraries and the functions resolved from them. They stay loaded until the process exits.
pub struct Acl {
    runtime: sys::Runtime,
    paging: Option<sys::Paging>,
    capture: Option<sys::Capture>,
    objects: sys::Objects,
    operators: operators::Table,
    libraries: Libraries,
    npus: OnceLock<Vec<Npu>>,
    /// Keeps blocking calls out of graph captures, which a blocking call from any thread can invalidate. A capture
    /// holds the write lock, and each blocking call holds the read lock.
    capture_gate: RwLock<()>,
}

impl Acl {
    /// Opens the libraries and resolves their symbols, without calling any ACL function. Only success is cached, so a
    /// call after a failure tries again.
    pub fn open() -> Result<&'static Self> {
        static OPENED: OnceLock<Acl> = OnceLock::new();
        if let Some(acl) = OPENED.get() {
            return Ok(acl);
        }
        let acl = Libraries::open().and_then(Self::bind).map_err(Error::Failed)?;
        Ok(OPENED.get_or_init(|| acl))
    }

    fn bind(libraries: Libraries) -> Result<Self, String> {
        let operators = operators::Table::find(&libraries);
        // Any other missing operator turns off only the operations that use it.
        if !operators.has(Operator::InplaceCopy) {
            let path = libraries.path(Part::Math).display();
            return Err(format!("{path} lacks aclnnInplaceCopy, which every operation needs"));
        }
        Ok(Self {
            runtime: sys::Runtime::find(&libraries)?,
            paging: sys::Paging::find(&libraries).ok(),
            capture: sys::Capture::find(&libraries).ok(),
            objects: sys::Objects::find(&libraries)?,
            operators,
            libraries,
            npus: OnceLock::new(),
            capture_gate: RwLock::default(),
        })
    }

    /// Initializes the runtime and lists its devices, without opening any.
    ///
    /// `aclFinalize` is never called: ggml has no shutdown, and it would also undo the application's own `aclInit`.
    pub fn start(&'static self) -> Result<&'static [Npu]> {
        // SAFETY: `aclInit` accepts a null configuration path.
        match unsafe { (self.runtime.aclInit)(std::ptr::null()) } {
            sys::REPEAT_INITIALIZE => {}
            status => self.check("aclInit", status)?,
        }
        let mut count = 0;
        // SAFETY: `count` is a local for the call to write the device count to.
        match unsafe { (self.runtime.aclrtGetDeviceCount)(&mut count) } {
            sys::NO_DEVICE => count = 0,
            status => self.check("aclrtGetDeviceCount", status)?,
        }
        Ok(self.npus.get_or_init(|| (0..count as i32).map(|id| Npu::new(self, id)).collect()))
    }

    /// The SoC name that the runtime reports, such as `Ascend910B3`.
    pub fn chip_name(&self) -> Result<String> {
        // SAFETY: `aclrtGetSocName` returns null or a C string that the runtime owns, and `copy_c_string` copies it at
        // once.
        unsafe { copy_c_string((self.runtime.aclrtGetSocName)()) }.ok_or_else(|| self.no_result("aclrtGetSocName"))
    }

    /// Whether the runtime has the graph capture API, which older releases lack.
    pub fn can_capture(&self) -> bool {
        self.capture.is_some()
    }

    /// Whether the toolkit's libraries export the operator.
    pub fn has(&self, operator: Operator) -> bool {
        self.operators.has(operator)
    }

    /// The paths of the runtime library and of the library with the matmul operators, for diagnostics.
    pub fn files(&self) -> [String; 2] {
        [Part::Runtime, Part::Nn].map(|part| self.libraries.path(part).display().to_string())
    }

    /// Runs an ACL call that may block, allocate or free, after waiting until no thread is capturing a graph.
    fn outside_capture<T>(&self, call: impl FnOnce() -> T) -> T {
        let _no_capture = self.capture_gate.read().unwrap_or_else(PoisonError::into_inner);
        call()
    }

    /// Converts the status that `function` returned to a `Result`, with the runtime's own message in the error.
    fn check(&self, function: &str, status: sys::Status) -> Result<()> {
        let kind = match status {
            sys::SUCCESS => return Ok(()),
            sys::BAD_ALLOC | sys::MEMORY_ALLOCATION => Error::OutOfMemory,
            _ if sys::DEVICE_FAULTS.contains(&status) => Error::DeviceLost,
            _ => Error::Failed,
        };
        Err(kind(format!("{function} returned {status}: {}", self.recent_message())))
    }

    /// The error for a `function` that returned a null pointer.
    fn no_result(&self, function: &str) -> Error {
        Error::Failed(format!("{function} returned null: {}", self.recent_message()))
    }

    fn recent_message(&self) -> String {
        // SAFETY: `aclGetRecentErrMsg` returns null or a C string that is valid until this thread calls it again, and
        // `copy_c_string` copies it at once.
        let message = unsafe { copy_c_string((self.runtime.aclGetRecentErrMsg)()) };
        message.filter(|message| !message.is_empty()).unwrap_or_else(|| "(no message)".into())
    }
}

/// Copies a C string and trims its whitespace. `None` for a null pointer.
///
/// # Safety
/// `pointer` must be null, or point to a NUL-terminated string that is valid during the call.
unsafe fn copy_c_string(pointer: *const c_char) -> Option<String> {
    // SAFETY: the pointer is not null here, so the caller guarantees a valid NUL-terminated string.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().trim().to_owned())
}

/// Logs a failure to release an ACL object. ggml's free functions cannot return an error, and a retry could free the
/// object twice.
fn log_failed_release(outcome: Result<()>) {
    if let Err(error) = outcome {
        log::error!("CANN: a resource could not be released: {error}");
    }
}
