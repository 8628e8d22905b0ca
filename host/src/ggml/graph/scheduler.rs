//! A safe wrapper for `ggml_backend_sched`, which splits one graph across several devices.

use super::index_watch::{Callback, IndexWatch};
use super::{Graph, Tensor};
use crate::error::require;
use crate::ggml::runtime::{Owned, busy, call};
use crate::{Device, Error, Result, Stream};
use ggml_plugin_abi::DeviceType;
use ggml_plugin_abi::sys::{ggml_backend, ggml_backend_buffer_type, ggml_cgraph, ggml_status, ggml_tensor};
use std::any::Any;
use std::ffi::{c_int, c_void};
use std::fmt;
use std::rc::Rc;

/// `GGML_SCHED_MAX_BACKENDS`.
const MOST_STREAMS: usize = 16;

type Raw = *mut c_void;

ggml_plugin_abi::function_table! {
    struct Functions {
        fn ggml_backend_sched_new(*mut *mut ggml_backend, *mut *mut ggml_backend_buffer_type, c_int, usize, bool, bool)
            -> Raw;
        fn ggml_backend_sched_free(Raw);
        fn ggml_backend_sched_set_tensor_backend(Raw, *mut ggml_tensor, *mut ggml_backend);
        fn ggml_backend_sched_get_tensor_backend(Raw, *mut ggml_tensor) -> *mut ggml_backend;
        fn ggml_backend_sched_alloc_graph(Raw, *mut ggml_cgraph) -> bool;
        fn ggml_backend_sched_graph_compute(Raw, *mut ggml_cgraph) -> ggml_status;
        fn ggml_backend_sched_set_eval_callback(Raw, Option<Callback>, *mut c_void);
        fn ggml_backend_sched_get_n_splits(Raw) -> c_int;
    }
}

/// A graph that is split across several streams and can be computed any number of times.
///
/// Creating a scheduler allocates the graph's unallocated tensors, so write the inputs afterwards.
pub struct Scheduler {
    shared: Rc<Shared>,
    graph: Graph,
    indices: IndexWatch,
}

/// The ggml scheduler and its streams. The graph's tensors keep this alive, because the scheduler owns their memory and
/// the cross-device copies that replaced some of their sources.
struct Shared {
    raw: Owned<c_void>,
    functions: Functions,
    streams: Vec<Stream>,
}

/// Consecutive nodes that run on one device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Split {
    /// The device that computes the nodes.
    pub device: Device,
    /// The nodes, in order.
    pub nodes: Vec<Tensor>,
}

impl Scheduler {
    /// Splits a graph across `streams`. Earlier streams have priority, and the last must be on a CPU device.
    ///
    /// The scheduler may reorder independent nodes. So a node that overwrites row or expert indices must either be a
    /// direct or indirect source of those indices, or depend on the node that uses them.
    pub fn new(streams: &[Stream], graph: &Graph) -> Result<Self> {
        Self::with_placement(streams, graph, &[])
    }

    /// Like [`new`](Self::new), with some nodes pinned to devices.
    pub fn with_placement(streams: &[Stream], graph: &Graph, pinned: &[(&Tensor, &Device)]) -> Result<Self> {
        let cpu = check_streams(streams)?;
        graph.check_unscheduled()?;
        graph.check_stock_repack()?;
        for tensor in graph.tensors() {
            check_has_home(tensor, streams)?;
        }
        let indices = IndexWatch::new(graph)?;
        let shared = Rc::new(Shared::new(streams, graph)?);
        let (raw, functions) = (shared.raw.get(), &shared.functions);
        for &(tensor, device) in pinned {
            require!("scheduler", graph.tensors().contains(tensor), "{tensor:?} is not in the graph");
            let stream = streams.iter().find(|stream| stream.device() == device);
            let stream = stream.ok_or_else(|| Error::invalid("scheduler", format!("{device:?} has no stream here")))?;
            if !can_run(device, tensor)? {
                return Err(Error::unsupported(device.name(), tensor.describe()));
            }
            // SAFETY: the tensor is in the graph, so the scheduler's hash table has room for it, and the stream is one
            // of the scheduler's own.
            unsafe { (functions.ggml_backend_sched_set_tensor_backend)(raw, tensor.as_raw(), stream.as_raw()) };
        }

        let keeper: Rc<dyn Any> = shared.clone();
        for tensor in graph.tensors().iter().filter(|tensor| tensor.op_name() != "NONE") {
            tensor.arena.keep_allocator(&keeper);
        }
        // SAFETY: `check_has_home` found a device for every tensor, and the scheduler was sized for this graph. The
        // scheduler is never reset and the tensors keep it alive, so their memory stays valid.
        graph.allocate_with(keeper, &cpu.buffer_type()?, || unsafe {
            (functions.ggml_backend_sched_alloc_graph)(raw, graph.as_raw()).then_some(())
        })?;

        let scheduler = Self { shared, graph: graph.clone(), indices };
        // ggml assigns an in-place operation to its source's device, even if that device does not support it.
        for Split { device, nodes } in scheduler.splits() {
            for node in nodes {
                if !can_run(&device, &node)? {
                    return Err(Error::unsupported(device.name(), format!("{node:?}, which the scheduler put there")));
                }
            }
        }
        Ok(scheduler)
    }

    /// Computes the graph and waits for it. An invalid row or expert index is an error.
    pub fn compute(&self) -> Result<()> {
        let Shared { raw, functions, streams } = &*self.shared;
        streams.iter().try_for_each(Stream::synchronize)?;
        if self.graph.takes_indices() { busy::wait_for_all() } else { busy::wait_for_index_readers() }?;
        self.indices.check_inputs()?;
        let errors_before: Vec<_> = streams.iter().map(last_error).collect();
        // SAFETY: this is the graph that the scheduler allocated. Input indices were just validated, and the callback
        // validates computed ones. It runs only during this call, while `self.indices` is borrowed.
        let status = call("computing a graph", || unsafe {
            let watch = std::ptr::from_ref(&self.indices).cast_mut().cast();
            (functions.ggml_backend_sched_set_eval_callback)(raw.get(), self.indices.callback(), watch);
            (functions.ggml_backend_sched_graph_compute)(raw.get(), self.graph.as_raw())
        });
        let waited = streams.iter().try_for_each(Stream::synchronize);
        self.indices.finish().and(waited)?;
        let status = status?;
        match streams.iter().zip(errors_before).find(|(stream, before)| last_error(stream) != *before) {
            Some((stream, _)) => stream.device().outcome(status),
            None if status == ggml_plugin_abi::sys::GGML_STATUS_SUCCESS => Ok(()),
            None => Err(Error::backend("one of the scheduler's devices", format!("it returned the status {status}"))),
        }
    }

    /// The device that `tensor` was assigned to. `None` if the tensor is not in the graph.
    pub fn device_of(&self, tensor: &Tensor) -> Option<&Device> {
        self.graph.tensors().contains(tensor).then(|| self.shared.device_of(tensor))?
    }

    /// The graph's nodes, grouped into consecutive runs on the same device.
    pub fn splits(&self) -> Vec<Split> {
        let mut splits: Vec<Split> = Vec::new();
        for node in self.graph.nodes() {
            let Some(device) = self.shared.device_of(node) else { continue };
            match splits.last_mut() {
                Some(split) if split.device == *device => split.nodes.push(node.clone()),
                _ => splits.push(Split { device: device.clone(), nodes: vec![node.clone()] }),
            }
        }
        splits
    }

    /// The number of splits that ggml computes. To save memory, ggml may subdivide those that [`splits`](Self::splits)
    /// returns.
    pub fn split_count(&self) -> usize {
        // SAFETY: `self.shared` keeps the scheduler alive, and the call only reads a field.
        unsafe { (self.shared.functions.ggml_backend_sched_get_n_splits)(self.shared.raw.get()) as usize }
    }
}

impl Shared {
    fn new(streams: &[Stream], graph: &Graph) -> Result<Self> {
        let core = streams[0].device().core();
        // SAFETY: `Functions` declares the signatures that every supported release has, and the core stays loaded.
        let functions =
            unsafe { Functions::load(core.module()) }.map_err(|name| Error::unsupported(format!("{core:?}"), name))?;
        let mut raw_streams: Vec<_> = streams.iter().map(Stream::as_raw).collect();
        let (count, size) = (streams.len() as c_int, 2 * graph.tensors().len());
        // SAFETY: `check_streams` verified what ggml asserts: the stream count, a CPU stream last, and support for the
        // default buffer types. Nothing else owns the new scheduler, and `Shared` drops it before the streams.
        let raw = unsafe {
            let default_buffer_types = std::ptr::null_mut();
            let raw = call("making a scheduler", || {
                (functions.ggml_backend_sched_new)(
                    raw_streams.as_mut_ptr(),
                    default_buffer_types,
                    count,
                    size,
                    false,
                    true,
                )
            })?;
            Owned::new(raw, functions.ggml_backend_sched_free)
        };
        let raw = raw.ok_or_else(|| Error::backend("the core", "it could not make a scheduler"))?;
        Ok(Self { raw, functions, streams: streams.to_vec() })
    }

    fn device_of(&self, tensor: &Tensor) -> Option<&Device> {
        // SAFETY: the scheduler is alive. The lookup inserts unknown tensors into its hash table, but both callers pass
        // only tensors of the graph, for which the table was sized.
        let raw = unsafe { (self.functions.ggml_backend_sched_get_tensor_backend)(self.raw.get(), tensor.as_raw()) };
        self.streams.iter().find(|stream| stream.as_raw() == raw).map(Stream::device)
    }
}

/// Checks what `ggml_backend_sched_new` would abort on, and returns the last stream's device, which is a CPU.
fn check_streams(streams: &[Stream]) -> Result<&Device> {
    let count = streams.len();
    require!("scheduler", (1..=MOST_STREAMS).contains(&count), "it takes 1 to {MOST_STREAMS} streams, not {count}");
    for device in streams.iter().map(Stream::device) {
        if !device.supports_buffer_type(&device.buffer_type()?)? {
            return Err(Error::backend(device.name(), "it does not support its own buffer type"));
        }
    }
    let last = streams[count - 1].device();
    let is_cpu = last.device_type() == DeviceType::Cpu;
    require!(
        "scheduler",
        is_cpu,
        "the last stream must be a CPU's, and {} is of type {}",
        last.name(),
        last.device_type()
    );
    Ok(last)
}

/// Fails unless the device of at least one stream can handle `tensor`.
fn check_has_home(tensor: &Tensor, streams: &[Stream]) -> Result<()> {
    for stream in streams {
        if can_run(stream.device(), tensor)? {
            return Ok(());
        }
    }
    let what = if tensor.is_computed() { tensor.describe() } else { tensor.to_string() };
    let place = tensor.buffer_type().map(|buffer_type| format!(" in {}", buffer_type.name())).unwrap_or_default();
    Err(Error::unsupported("the scheduler's set of devices", what + &place))
}

/// Whether `device` supports the tensor's operation and, if the tensor is allocated, its buffer type.
fn can_run(device: &Device, tensor: &Tensor) -> Result<bool> {
    let reaches = !tensor.is_allocated() || device.supports_buffer_type(&tensor.buffer_type()?)?;
    Ok(reaches && device.supports(tensor)?)
}

fn last_error(stream: &Stream) -> Option<String> {
    stream.device().backend().diagnostics().ok()??.last_error
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.splits()).finish()
    }
}
