//! Huawei's ACL and aclnn behind safe types. Every object releases itself, and every status becomes an [`Error`].

/// Calls a function of a table and checks its status.
macro_rules! call {
    ($acl:expr, $table:expr, $function:ident($($argument:expr),*)) => {
        $acl.check(stringify!($function), ($table.$function)($($argument),*))
    };
    ($acl:expr, $function:ident($($argument:expr),*)) => {
        call!($acl, $acl.runtime, $function($($argument),*))
    };
}

mod array;
mod capture;
mod library;
mod memory;
mod npu;
mod operators;
mod paging;
mod queue;
mod sys;

pub use array::{Array, DataType};
pub use capture::{CaptureError, Recording};
pub use memory::{Address, DeviceMemory, PinnedMemory, padded};
pub use npu::Npu;
pub use operators::{Operators, Prepared, Scalar};
pub use paging::AddressRange;
pub use queue::{Event, Queue};

use ggml_plugin_sdk::{Error, Result};
use library::{Libraries, Part};
use std::ffi::{CStr, c_char};
use std::sync::{OnceLock, PoisonError, RwLock};

/// The opened toolkit. It stays loaded until the process ends.
pub struct Acl {
    runtime: sys::Runtime,
    paging: Option<sys::Paging>,
    capture: Option<sys::Capture>,
    objects: sys::Objects,
    operators: operators::Table,
    libraries: Libraries,
    npus: OnceLock<Vec<Npu>>,
    /// A blocking call from any thread can break a capture, so a capture writes this and such calls read it.
    capture_gate: RwLock<()>,
}

impl Acl {
    /// Opens the libraries without calling into them. A failure is not remembered.
    pub fn open() -> Result<&'static Self> {
        static OPENED: OnceLock<Acl> = OnceLock::new();
        if let Some(acl) = OPENED.get() {
            return Ok(acl);
        }
        let acl = Libraries::open().and_then(Self::bind).map_err(Error::Failed)?;
        Ok(OPENED.get_or_init(|| acl))
    }

    fn bind(libraries: Libraries) -> Result<Self, String> {
        Ok(Self {
            runtime: sys::Runtime::find(&libraries)?,
            paging: sys::Paging::find(&libraries).ok(),
            capture: sys::Capture::find(&libraries).ok(),
            objects: sys::Objects::find(&libraries)?,
            operators: operators::Table::find(&libraries)?,
            libraries,
            npus: OnceLock::new(),
            capture_gate: RwLock::default(),
        })
    }

    /// Initializes the runtime and lists its devices, without opening any.
    ///
    /// `aclFinalize` is never called: ggml has no shutdown, and it would also undo the application's own `aclInit`.
    pub fn start(&'static self) -> Result<&'static [Npu]> {
        // SAFETY: the configuration may be null.
        match unsafe { (self.runtime.aclInit)(std::ptr::null()) } {
            sys::REPEAT_INITIALIZE => {}
            status => self.check("aclInit", status)?,
        }
        let mut count = 0;
        // SAFETY: it writes one number.
        match unsafe { (self.runtime.aclrtGetDeviceCount)(&mut count) } {
            sys::NO_DEVICE => count = 0,
            status => self.check("aclrtGetDeviceCount", status)?,
        }
        Ok(self.npus.get_or_init(|| (0..count as i32).map(|id| Npu::new(self, id)).collect()))
    }

    /// The chip's name, such as `Ascend910B3`.
    pub fn chip_name(&self) -> Result<String> {
        // SAFETY: it gives a string or null.
        unsafe { text((self.runtime.aclrtGetSocName)()) }.ok_or_else(|| self.no_result("aclrtGetSocName"))
    }

    /// Whether the runtime is recent enough to capture graphs.
    pub fn can_capture(&self) -> bool {
        self.capture.is_some()
    }

    /// The files that hold the runtime and the matrix operators.
    pub fn files(&self) -> [String; 2] {
        [Part::Runtime, Part::Nn].map(|part| self.libraries.path(part).display().to_string())
    }

    /// Runs one call that may block, allocate or free, once no thread is capturing.
    fn outside_capture<T>(&self, call: impl FnOnce() -> T) -> T {
        let _no_capture = self.capture_gate.read().unwrap_or_else(PoisonError::into_inner);
        call()
    }

    fn check(&self, function: &str, status: sys::Status) -> Result<()> {
        let kind = match status {
            sys::SUCCESS => return Ok(()),
            sys::BAD_ALLOC | sys::MEMORY_ALLOCATION => Error::OutOfMemory,
            _ if sys::DEVICE_FAULTS.contains(&status) => Error::DeviceLost,
            _ => Error::Failed,
        };
        Err(kind(format!("{function} returned {status}: {}", self.recent_message())))
    }

    fn no_result(&self, function: &str) -> Error {
        Error::Failed(format!("{function} returned null: {}", self.recent_message()))
    }

    fn recent_message(&self) -> String {
        // SAFETY: it gives a string or null, which is copied before this thread's next call.
        let message = unsafe { text((self.runtime.aclGetRecentErrMsg)()) };
        message.filter(|message| !message.is_empty()).unwrap_or_else(|| "(no message)".into())
    }
}

/// # Safety
/// The pointer is null or a C string.
unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller's contract.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().trim().to_owned())
}

/// A release cannot be reported to ggml, nor safely be tried again.
fn log_failed_release(outcome: Result<()>) {
    if let Err(error) = outcome {
        log::error!("CANN: a resource could not be released: {error}");
    }
}
