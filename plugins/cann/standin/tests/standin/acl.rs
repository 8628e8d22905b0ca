//! Bindings for the ACL functions, written separately from the stand-in's own definitions. Each function is looked up
//! in the library that must export it.
#![allow(non_snake_case, clippy::too_many_arguments)]

use libloading::Library;
use std::ffi::c_char;
use std::path::PathBuf;

/// A handle or address that the tests treat as an opaque integer.
pub type P = usize;

pub const F32: i32 = 0;
pub const F16: i32 = 1;
pub const I8: i32 = 2;
pub const I32: i32 = 3;
pub const I64: i32 = 9;
pub const BOOL: i32 = 12;
pub const BF16: i32 = 27;
pub const I4: i32 = 29;

pub fn open(file: &str) -> Library {
    let toolkit: PathBuf = ggml_testkit::dist("acl-standin").with_file_name("acl-standin");
    // SAFETY: the stand-in's libraries run no initialization code of their own when they are loaded.
    unsafe { Library::new(toolkit.join(file)) }.unwrap()
}

macro_rules! functions {
    ($file:literal: $($name:ident($($arg:ident: $type:ty),*) -> $result:ty;)*) => {$(
        pub fn $name($($arg: $type),*) -> $result {
            let library = open(concat!("lib64/", $file));
            // SAFETY: the lists below give each function's C signature. The stand-in validates handles and device
            // addresses, and the tests pass only valid host pointers.
            unsafe { library.get::<extern "C" fn($($type),*) -> $result>(stringify!($name)) }.unwrap()($($arg),*)
        }
    )*};
}

/// The result of an operator's `GetWorkspaceSize` call: its status, and on success what the launch call needs.
#[derive(Clone, Copy)]
pub struct Prepared {
    pub status: i32,
    pub workspace: u64,
    pub executor: P,
    pub launch: extern "C" fn(P, u64, P, P) -> i32,
}

macro_rules! operations {
    ($file:literal: $($name:ident($($arg:ident: $type:ty),*);)*) => {$(
        pub fn $name($($arg: $type),*) -> Prepared {
            type First = extern "C" fn($($type,)* &mut u64, &mut P) -> i32;
            let (library, mut workspace, mut executor) = (open(concat!("lib64/", $file)), 0, 0);
            let name = concat!("aclnn", stringify!($name));
            // SAFETY: these are the C signatures of the operator's two functions. The stand-in stays loaded after
            // `dlclose`, so the pointers remain valid when `library` is dropped.
            let (first, launch) = unsafe {
                (
                    *library.get::<First>(format!("{name}GetWorkspaceSize").as_str()).unwrap(),
                    *library.get(name).unwrap(),
                )
            };
            Prepared { status: first($($arg,)* &mut workspace, &mut executor), workspace, executor, launch }
        }
    )*};
}

functions! { "libacl_rt.so":
    aclStandinSet(name: *const c_char, value: *const c_char) -> i32;
    aclStandinReset() -> ();
    aclStandinReport() -> *const c_char;
    aclStandinCount(path: *const c_char) -> i64;
    aclInit(config: P) -> i32;
    aclFinalize() -> i32;
    aclGetRecentErrMsg() -> *const c_char;
    aclrtGetSocName() -> *const c_char;
    aclrtGetVersion(major: &mut i32, minor: &mut i32, patch: &mut i32) -> i32;
    aclrtGetDeviceCount(count: &mut u32) -> i32;
    aclrtSetDevice(device: i32) -> i32;
    aclrtResetDevice(device: i32) -> i32;
    aclrtGetDevice(device: &mut i32) -> i32;
    aclrtGetCurrentContext(context: &mut P) -> i32;
    aclrtSetCurrentContext(context: P) -> i32;
    aclrtGetMemInfo(attribute: i32, free: &mut usize, total: &mut usize) -> i32;
    aclrtSynchronizeDevice() -> i32;
    aclrtDeviceCanAccessPeer(answer: &mut i32, device: i32, peer: i32) -> i32;
    aclrtDeviceEnablePeerAccess(peer: i32, flags: u32) -> i32;
    aclrtMalloc(out: &mut P, size: usize, policy: i32) -> i32;
    aclrtMallocHost(out: &mut P, size: usize) -> i32;
    aclrtFree(address: P) -> i32;
    aclrtFreeHost(address: P) -> i32;
    aclrtMemcpy(to: P, capacity: usize, from: P, count: usize, kind: i32) -> i32;
    aclrtMemcpyAsync(to: P, capacity: usize, from: P, count: usize, kind: i32, stream: P) -> i32;
    aclrtMemset(to: P, capacity: usize, value: i32, count: usize) -> i32;
    aclrtMemsetAsync(to: P, capacity: usize, value: i32, count: usize, stream: P) -> i32;
    aclrtCreateStream(out: &mut P) -> i32;
    aclrtSynchronizeStream(stream: P) -> i32;
    aclrtDestroyStream(stream: P) -> i32;
    aclrtCreateEvent(out: &mut P) -> i32;
    aclrtCreateEventWithFlag(out: &mut P, flags: u32) -> i32;
    aclrtCreateEventExWithFlag(out: &mut P, flags: u32) -> i32;
    aclrtRecordEvent(event: P, stream: P) -> i32;
    aclrtResetEvent(event: P, stream: P) -> i32;
    aclrtStreamWaitEvent(stream: P, event: P) -> i32;
    aclrtSynchronizeEvent(event: P) -> i32;
    aclrtDestroyEvent(event: P) -> i32;
    aclrtQueryEventStatus(event: P, status: &mut i32) -> i32;
    aclrtMemGetAllocationGranularity(properties: &Properties, option: i32, out: &mut usize) -> i32;
    aclrtReserveMemAddress(out: &mut P, size: usize, alignment: usize, wanted: P, flags: u64) -> i32;
    aclrtMallocPhysical(out: &mut P, size: usize, properties: &Properties, flags: u64) -> i32;
    aclrtMapMem(address: P, size: usize, offset: usize, handle: P, flags: u64) -> i32;
    aclrtUnmapMem(address: P) -> i32;
    aclrtReleaseMemAddress(address: P) -> i32;
    aclrtFreePhysical(handle: P) -> i32;
    aclmdlRICaptureBegin(stream: P, mode: i32) -> i32;
    aclmdlRICaptureEnd(stream: P, graph: &mut P) -> i32;
    aclmdlRICaptureGetInfo(stream: P, status: &mut i32, graph: &mut P) -> i32;
    aclmdlRICaptureThreadExchangeMode(mode: &mut i32) -> i32;
    aclmdlRIExecuteAsync(graph: P, stream: P) -> i32;
    aclmdlRIDestroy(graph: P) -> i32;
}

#[repr(C, align(8))]
pub struct Properties(pub [u32; 8]);

functions! { "libnnopbase.so":
    aclCreateTensor(
        shape: *const i64, rank: u64, kind: i32, strides: *const i64, offset: i64, format: i32,
        storage: *const i64, storage_rank: u64, data: P
    ) -> P;
    aclCreateScalar(value: &f32, kind: i32) -> P;
    aclCreateIntArray(values: *const i64, count: u64) -> P;
    aclCreateTensorList(tensors: *const P, count: u64) -> P;
    aclDestroyTensorList(list: P) -> i32;
    aclDestroyTensor(tensor: P) -> i32;
    aclDestroyScalar(scalar: P) -> i32;
    aclDestroyIntArray(array: P) -> i32;
    aclSetAclOpExecutorRepeatable(executor: P) -> i32;
    aclDestroyAclOpExecutor(executor: P) -> i32;
}

operations! { "libopapi_math.so":
    Add(a: P, b: P, alpha: P, out: P);
    InplaceAdd(a: P, b: P, alpha: P);
    Mul(a: P, b: P, out: P);
    InplaceMul(a: P, b: P);
    Muls(a: P, factor: P, out: P);
    InplaceMuls(a: P, factor: P);
    Cast(source: P, to: i32, out: P);
    InplaceCopy(target: P, source: P);
    Div(a: P, b: P, out: P);
    LtScalar(x: P, limit: P, out: P);
    InplaceMaskedFillScalar(target: P, mask: P, value: P);
    Floor(x: P, out: P);
    ReduceSum(x: P, dims: P, keep: bool, kind: i32, out: P);
    Amax(x: P, dims: P, keep: bool, out: P);
    Cumsum(x: P, dim: i64, kind: i32, out: P);
    Argsort(x: P, dim: i64, descending: bool, out: P);
}

operations! { "libopapi_nn.so":
    Softmax(x: P, dim: i64, out: P);
    Silu(x: P, out: P);
    SwiGlu(x: P, dim: i64, out: P);
    RmsNorm(x: P, gamma: P, eps: f64, y: P, rstd: P);
    AddRmsNorm(x1: P, x2: P, gamma: P, eps: f64, y: P, rstd: P, sum: P);
    LayerNorm(x: P, shape: P, weight: P, bias: P, eps: f64, out: P, mean: P, rstd: P);
    GeluV2(x: P, approximate: i64, y: P);
    Gather(x: P, dim: i64, index: P, out: P);
    IndexSelect(x: P, dim: i64, index: P, out: P);
    GatherV2(x: P, dim: i64, index: P, out: P);
    InplaceIndexCopy(target: P, dim: i64, index: P, source: P);
    Mm(a: P, b: P, out: P, math: i8);
    BatchMatMul(a: P, b: P, out: P, math: i8);
    Matmul(a: P, b: P, out: P, math: i8);
    WeightQuantBatchMatmulV2(x: P, w: P, scale: P, offset: P, out_scale: P, out_offset: P, bias: P, group: i32, y: P);
}

operations! { "libopapi_transformer.so":
    RotaryPositionEmbedding(x: P, cos: P, sin: P, mode: i64, out: P);
    FusedInferAttentionScoreV2(
        query: P, key: P, value: P, pse_shift: P, o1: P, o2: P, o3: P, o4: P, o5: P, o6: P, o7: P, o8: P, o9: P, o10: P,
        o11: P, o12: P, o13: P, o14: P, o15: P, o16: P, o17: P, o18: P, o19: P, o20: P, heads: i64, scale: f64,
        pre_tokens: i64, next_tokens: i64, layout: *const c_char, kv_heads: i64, sparse_mode: i64, inner_precise: i64,
        block_size: i64, antiquant_mode: i64, lse_flag: bool, key_mode: i64, value_mode: i64, out: P, lse: P
    );
}
