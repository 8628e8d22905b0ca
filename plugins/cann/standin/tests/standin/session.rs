//! Exclusive use of the stand-in for one test, and helpers for memory, tensors and assertions.

use crate::acl::*;
use half::{bf16, f16};
use serde_json::Value;
use std::cell::Cell;
use std::ffi::{CStr, CString, c_char};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Holds a freshly reset stand-in for one test. On drop, fails the test if there was an unexpected violation.
pub struct Session {
    expected: Cell<usize>,
    _turn: MutexGuard<'static, ()>,
}

impl Session {
    pub fn uninitialized(settings: &[(&str, &str)]) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        aclStandinReset();
        settings.iter().for_each(|(name, value)| ok(set(name, value)));
        Self { expected: Cell::new(0), _turn: turn }
    }

    pub fn start(settings: &[(&str, &str)]) -> Self {
        let session = Self::uninitialized(settings);
        ok(aclInit(0));
        ok(aclrtSetDevice(0));
        session
    }

    /// Asserts that there is exactly one new violation and that it is of `rule`. Returns its entry in the report.
    #[track_caller]
    pub fn broke(&self, rule: &str) -> Value {
        let index = self.expected.replace(self.expected.get() + 1);
        let report = report();
        assert_eq!(report["violation_count"], index + 1, "{report:#}");
        assert_eq!(report["violations"][index]["rule"], rule, "{report:#}");
        report["violations"][index].clone()
    }

    /// Asserts that the call which returned `status` violated `rule` and failed with `code`.
    #[track_caller]
    pub fn refused(&self, status: i32, code: i32, rule: &str) {
        self.broke(rule);
        assert_eq!(status, code);
    }

    /// Asserts that `GetWorkspaceSize` rejected the operator's arguments, with a message that contains `reason`.
    #[track_caller]
    pub fn declined(&self, prepared: Prepared, reason: &str) {
        self.refused(prepared.status, 161002, "operation");
        let message = text(aclGetRecentErrMsg());
        assert!(message.contains(reason), "{message}");
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(count("violation_count") as usize, self.expected.get(), "{:#}", report());
        }
    }
}

pub fn text(pointer: *const c_char) -> String {
    // SAFETY: callers pass a pointer just returned by the stand-in, which is a valid C string when it is not null.
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_str().unwrap().into() }
}

pub fn set(name: &str, value: &str) -> i32 {
    let (name, value) = (CString::new(name).unwrap(), CString::new(value).unwrap());
    aclStandinSet(name.as_ptr(), value.as_ptr())
}

pub fn count(path: &str) -> i64 {
    let path = CString::new(path).unwrap();
    aclStandinCount(path.as_ptr())
}

pub fn report() -> Value {
    serde_json::from_str(&text(aclStandinReport())).unwrap()
}

#[track_caller]
pub fn ok(status: i32) {
    assert_eq!(status, 0, "{}", text(aclGetRecentErrMsg()));
}

/// Makes a call that has one output parameter, asserts that it succeeds, and returns the output.
#[track_caller]
pub fn made<T: Default>(call: impl FnOnce(&mut T) -> i32) -> T {
    let mut value = T::default();
    ok(call(&mut value));
    value
}

pub fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

pub fn malloc(size: usize) -> P {
    made(|out| aclrtMalloc(out, size, 0))
}

pub fn upload(to: P, bytes: &[u8]) {
    ok(aclrtMemcpy(to, bytes.len(), bytes.as_ptr() as P, bytes.len(), 1));
}

#[track_caller]
pub fn download(from: P, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    ok(aclrtMemcpy(bytes.as_mut_ptr() as P, size, from, size, 2));
    bytes
}

pub fn describe(kind: i32, shape: &[i64], strides: &[i64], offset: i64, data: P) -> P {
    let storage = offset + 1 + shape.iter().zip(strides).map(|(size, stride)| (size - 1) * stride).sum::<i64>();
    aclCreateTensor(shape.as_ptr(), shape.len() as u64, kind, strides.as_ptr(), offset, 2, &storage, 1, data)
}

pub fn scalar(value: f32) -> P {
    aclCreateScalar(&value, F32)
}

pub fn int_array(values: &[i64]) -> P {
    aclCreateIntArray(values.as_ptr(), values.len() as u64)
}

/// A contiguous device tensor in its own allocation. `id` is its `aclTensor` handle.
pub struct Tensor {
    pub id: P,
    pub data: P,
    kind: i32,
    count: usize,
}

pub fn blank(kind: i32, shape: &[i64]) -> Tensor {
    let strides: Vec<i64> = (1..=shape.len()).map(|inner| shape[inner..].iter().product()).collect();
    let count = shape.iter().product::<i64>() as usize;
    let data = malloc(8 * count.max(1));
    Tensor { id: describe(kind, shape, &strides, 0, data), data, kind, count }
}

pub fn tensor(kind: i32, shape: &[i64], values: &[f32]) -> Tensor {
    let tensor = blank(kind, shape);
    assert_eq!(values.len(), tensor.count);
    let encode = |&value: &f32| match kind {
        F32 => value.to_ne_bytes().to_vec(),
        F16 => f16::from_f32(value).to_ne_bytes().to_vec(),
        BF16 => bf16::from_f32(value).to_ne_bytes().to_vec(),
        I8 => vec![value as i8 as u8],
        I32 => (value as i32).to_ne_bytes().to_vec(),
        _ => (value as i64).to_ne_bytes().to_vec(),
    };
    upload(tensor.data, &values.iter().flat_map(encode).collect::<Vec<_>>());
    tensor
}

impl Tensor {
    pub fn view(&self, shape: &[i64], strides: &[i64], offset: i64) -> P {
        describe(self.kind, shape, strides, offset, self.data)
    }

    #[track_caller]
    pub fn values(&self) -> Vec<f32> {
        let size = match self.kind {
            F16 | BF16 => 2,
            I64 => 8,
            _ => 4,
        };
        let decode = |bytes: &[u8]| match self.kind {
            F16 => bytemuck::pod_read_unaligned::<f16>(bytes).to_f32(),
            BF16 => bytemuck::pod_read_unaligned::<bf16>(bytes).to_f32(),
            I32 => bytemuck::pod_read_unaligned::<i32>(bytes) as f32,
            I64 => bytemuck::pod_read_unaligned::<i64>(bytes) as f32,
            _ => bytemuck::pod_read_unaligned(bytes),
        };
        download(self.data, size * self.count).chunks(size).map(decode).collect()
    }
}

impl Prepared {
    #[track_caller]
    pub fn queue_with(self, workspace: P, stream: P) -> i32 {
        ok(self.status);
        (self.launch)(workspace, self.workspace, self.executor, stream)
    }

    #[track_caller]
    pub fn queue(self, stream: P) -> i32 {
        self.queue_with(if self.workspace == 0 { 0 } else { malloc(self.workspace as usize) }, stream)
    }

    #[track_caller]
    pub fn run(self) {
        ok(self.queue(0));
        ok(aclrtSynchronizeStream(0));
    }

    /// Runs the operator, waits for it, and returns the contents of `out`.
    #[track_caller]
    pub fn result(self, out: &Tensor) -> Vec<f32> {
        self.run();
        out.values()
    }
}
