//! The stand-in's global state: devices, live objects, per-thread data, and the counters for the report.

use crate::error::{Error, Result, Rule};
use crate::nn::{Executor, Tensor};
use crate::runtime::{Device, Event, Graph, Memory, Stream};
use crate::settings::{MAX_DEVICES, Settings};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

const VIOLATIONS_KEPT: usize = 100;

/// An opaque pointer in the C API, represented as an integer that is never dereferenced.
pub type Handle = usize;

static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| Mutex::new(State::new()));

pub fn lock() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns a unique number, larger than all earlier ones. It is not a valid address, so dereferencing it faults.
pub fn fresh_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(0x00b0 << 48);
    NEXT.fetch_add(16, Ordering::Relaxed)
}

pub fn this_thread() -> Handle {
    thread_local!(static ID: Handle = fresh_handle());
    ID.with(|id| *id)
}

/// The live objects of one type, by handle.
pub struct Table<T>(pub BTreeMap<Handle, T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Table<T> {
    pub fn add(&mut self, object: T) -> Handle {
        let handle = fresh_handle();
        self.0.insert(handle, object);
        handle
    }

    pub fn get(&mut self, handle: Handle) -> Result<&mut T> {
        self.0.get_mut(&handle).ok_or_else(|| Self::unknown(handle))
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T> {
        self.0.remove(&handle).ok_or_else(|| Self::unknown(handle))
    }

    fn unknown(handle: Handle) -> Error {
        let kind = std::any::type_name::<T>().rsplit("::").next().unwrap_or_default();
        Rule::Handle.broken(format!("{handle:#x} is not a live {kind}"))
    }
}

pub struct Scalar(pub f64);
pub struct IntArray(pub Vec<i64>);
/// The handles of a list's tensors, which the list owns.
pub struct TensorList(pub Vec<Handle>);

#[derive(Default)]
pub struct Thread {
    pub device: Option<usize>,
    pub capture_mode: i32,
    pub error: Option<String>,
    /// This field and the next own the strings last returned to C on this thread, which keeps those pointers valid.
    pub lent_error: CString,
    pub lent_report: CString,
}

#[derive(Default)]
pub struct Counts {
    pub calls: BTreeMap<&'static str, u64>,
    pub violations: u64,
    pub injected_failures: u64,
    pub injected_faults: u64,
    pub kernels: u64,
    pub redundant_set_device: u64,
    pub captures: u64,
    pub replays: u64,
}

#[derive(Default)]
pub struct State {
    pub settings: Settings,
    pub initialized: bool,
    pub devices: [Device; MAX_DEVICES],
    pub memory: Memory,
    pub streams: Table<Stream>,
    pub events: Table<Event>,
    pub graphs: Table<Graph>,
    pub tensors: Table<Tensor>,
    pub scalars: Table<Scalar>,
    pub int_arrays: Table<IntArray>,
    pub tensor_lists: Table<TensorList>,
    pub executors: Table<Executor>,
    pub counts: Counts,
    threads: BTreeMap<Handle, Thread>,
    violations: Vec<Value>,
}

impl State {
    pub fn new() -> Self {
        Self { settings: Settings::from_environment(), ..Self::default() }
    }

    pub fn thread(&mut self) -> &mut Thread {
        self.threads.entry(this_thread()).or_default()
    }

    pub fn forget_current_device(&mut self, device: usize) {
        for thread in self.threads.values_mut() {
            thread.device.take_if(|current| *current == device);
        }
    }

    /// Stores the error's message for this thread's `aclGetRecentErrMsg`, logs any violation, and returns the code.
    pub fn record(&mut self, call: &str, error: Error) -> i32 {
        let Error { code, rule, text } = error;
        if let Some(rule) = rule.map(Rule::name) {
            self.counts.violations += 1;
            if self.violations.len() < VIOLATIONS_KEPT {
                eprintln!("acl-standin: {call} breaks the rule '{rule}': {text}");
                self.violations.push(json!({ "rule": rule, "call": call, "code": code, "text": text }));
            }
        }
        self.thread().error = Some(format!("{call}: {text}"));
        code
    }

    pub fn report(&self) -> Value {
        let mut live = BTreeMap::from([
            ("streams", self.streams.0.values().filter(|stream| !stream.is_default).count()),
            ("events", self.events.0.len()),
            ("graphs", self.graphs.0.len()),
            ("tensors", self.tensors.0.len()),
            ("scalars", self.scalars.0.len()),
            ("int_arrays", self.int_arrays.0.len()),
            ("tensor_lists", self.tensor_lists.0.len()),
            ("executors", self.executors.0.len()),
        ]);
        live.extend(self.memory.live());
        json!({
            "violation_count": self.counts.violations,
            "violations": self.violations,
            "live": live,
            "live_total": live.values().sum::<usize>(),
            "device_bytes": self.devices.iter().map(|device| device.used).sum::<usize>(),
            "queued": self.streams.0.values().map(|stream| stream.queue.len()).sum::<usize>(),
            "calls": self.counts.calls,
            "total_calls": self.counts.calls.values().sum::<u64>(),
            "injected_failures": self.counts.injected_failures,
            "injected_faults": self.counts.injected_faults,
            "kernels": self.counts.kernels,
            "redundant_set_device": self.counts.redundant_set_device,
            "captures": self.counts.captures,
            "replays": self.counts.replays,
        })
    }
}
