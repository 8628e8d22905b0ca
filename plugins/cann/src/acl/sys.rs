//! Raw declarations for the ACL runtime and for aclnn's tensor, scalar and executor objects.

#![allow(non_snake_case)]

use super::library::{Libraries, Part};
use std::ffi::{c_char, c_int, c_void};

/// A return code: `aclError` or `aclnnStatus`.
pub type Status = i32;

pub const SUCCESS: Status = 0;
pub const REPEAT_INITIALIZE: Status = 100_002;
pub const BAD_ALLOC: Status = 200_000;
pub const MEMORY_ALLOCATION: Status = 207_001;
pub const NO_DEVICE: Status = 207_004;
/// The codes that mean the device has failed: AI Core timeout, AI Core exception, vector core exception, and internal
/// driver error.
pub const DEVICE_FAULTS: [Status; 4] = [507_014, 507_015, 507_035, 507_899];

pub const HOST_TO_DEVICE: c_int = 1;
pub const DEVICE_TO_HOST: c_int = 2;
pub const DEVICE_TO_DEVICE: c_int = 3;
pub const MALLOC_HUGE_FIRST: c_int = 0;
pub const HBM_MEM: c_int = 1;
pub const HBM_MEM_HUGE: c_int = 4;
pub const HANDLE_TYPE_NONE: c_int = 0;
pub const ALLOCATION_TYPE_PINNED: c_int = 0;
pub const LOCATION_DEVICE: c_int = 1;
pub const GRANULARITY_RECOMMENDED: c_int = 1;
pub const EVENT_SYNC: u32 = 1;
pub const CAPTURE_MODE_THREAD_LOCAL: c_int = 1;
pub const CAPTURE_STATUS_NONE: c_int = 0;
pub const FORMAT_ND: c_int = 2;

/// An opaque pointer to an ACL object, such as a context, stream, event or tensor. The default is null.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(*mut c_void);

// SAFETY: ACL objects belong to a context rather than to the thread that created them, and Rust code never dereferences
// a handle.
unsafe impl Send for Handle {}
// SAFETY: a shared reference only allows copying the pointer value, which Rust code never dereferences.
unsafe impl Sync for Handle {}

impl Handle {
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }
}

/// `aclrtPhysicalMemProp`: the kind and location of a physical memory allocation.
#[repr(C)]
pub struct PhysicalMemory {
    pub handle_type: c_int,
    pub allocation_type: c_int,
    pub attribute: c_int,
    pub location_id: u32,
    pub location_type: c_int,
    pub reserved: u64,
}

const _: () = assert!(size_of::<PhysicalMemory>() == 32);

/// Declares a struct of function pointers, with a `find` that resolves all of them from one library.
macro_rules! functions {
    ($(#[$doc:meta])* $table:ident in $part:ident { $(fn $name:ident($($argument:ty),*) -> $result:ty;)* }) => {
        $(#[$doc])*
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl $table {
            pub fn find(libraries: &Libraries) -> Result<Self, String> {
                // SAFETY: the lists below follow the signatures in Huawei's headers. The tables are stored in `Acl`
                // beside the libraries, so they are never used after those close.
                Ok(Self { $($name: unsafe { libraries.function(Part::$part, stringify!($name)) }?,)* })
            }
        }
    };
}

functions! {
    /// Devices, memory, streams and events.
    Runtime in Runtime {
        fn aclInit(*const c_char) -> Status;
        fn aclGetRecentErrMsg() -> *const c_char;
        fn aclrtGetSocName() -> *const c_char;
        fn aclrtGetDeviceCount(*mut u32) -> Status;
        fn aclrtSetDevice(i32) -> Status;
        fn aclrtResetDevice(i32) -> Status;
        fn aclrtGetCurrentContext(*mut Handle) -> Status;
        fn aclrtSetCurrentContext(Handle) -> Status;
        fn aclrtGetMemInfo(c_int, *mut usize, *mut usize) -> Status;
        fn aclrtSynchronizeDevice() -> Status;
        fn aclrtDeviceCanAccessPeer(*mut i32, i32, i32) -> Status;
        fn aclrtDeviceEnablePeerAccess(i32, u32) -> Status;

        fn aclrtMalloc(*mut *mut c_void, usize, c_int) -> Status;
        fn aclrtFree(*mut c_void) -> Status;
        fn aclrtMallocHost(*mut *mut c_void, usize) -> Status;
        fn aclrtFreeHost(*mut c_void) -> Status;
        fn aclrtMemcpy(*mut c_void, usize, *const c_void, usize, c_int) -> Status;
        fn aclrtMemcpyAsync(*mut c_void, usize, *const c_void, usize, c_int, Handle) -> Status;
        fn aclrtMemset(*mut c_void, usize, i32, usize) -> Status;

        fn aclrtCreateStream(*mut Handle) -> Status;
        fn aclrtSynchronizeStream(Handle) -> Status;
        fn aclrtDestroyStream(Handle) -> Status;
        fn aclrtCreateEventExWithFlag(*mut Handle, u32) -> Status;
        fn aclrtRecordEvent(Handle, Handle) -> Status;
        fn aclrtStreamWaitEvent(Handle, Handle) -> Status;
        fn aclrtSynchronizeEvent(Handle) -> Status;
        fn aclrtDestroyEvent(Handle) -> Status;
    }
}

functions! {
    /// Virtual memory, which older runtimes lack.
    Paging in Runtime {
        fn aclrtMemGetAllocationGranularity(*mut PhysicalMemory, c_int, *mut usize) -> Status;
        fn aclrtReserveMemAddress(*mut *mut c_void, usize, usize, *mut c_void, u64) -> Status;
        fn aclrtReleaseMemAddress(*mut c_void) -> Status;
        fn aclrtMallocPhysical(*mut Handle, usize, *const PhysicalMemory, u64) -> Status;
        fn aclrtFreePhysical(Handle) -> Status;
        fn aclrtMapMem(*mut c_void, usize, usize, Handle, u64) -> Status;
        fn aclrtUnmapMem(*mut c_void) -> Status;
    }
}

functions! {
    /// Graph capture, which older runtimes lack.
    Capture in Runtime {
        fn aclmdlRICaptureBegin(Handle, c_int) -> Status;
        fn aclmdlRICaptureEnd(Handle, *mut Handle) -> Status;
        fn aclmdlRICaptureGetInfo(Handle, *mut c_int, *mut Handle) -> Status;
        fn aclmdlRIExecuteAsync(Handle, Handle) -> Status;
        fn aclmdlRIDestroy(Handle) -> Status;
    }
}

functions! {
    /// Creation and destruction of the objects that aclnn's operators take as arguments, and of executors.
    Objects in Objects {
        fn aclCreateTensor(*const i64, u64, c_int, *const i64, i64, c_int, *const i64, u64, *mut c_void) -> Handle;
        fn aclDestroyTensor(Handle) -> Status;
        fn aclCreateScalar(*mut c_void, c_int) -> Handle;
        fn aclDestroyScalar(Handle) -> Status;
        fn aclCreateIntArray(*const i64, u64) -> Handle;
        fn aclDestroyIntArray(Handle) -> Status;
        fn aclCreateTensorList(*const Handle, u64) -> Handle;
        fn aclDestroyTensorList(Handle) -> Status;
        fn aclSetAclOpExecutorRepeatable(Handle) -> Status;
        fn aclDestroyAclOpExecutor(Handle) -> Status;
    }
}
