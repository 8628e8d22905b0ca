//! The core's scheduler, which splits one graph over several devices.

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

/// One graph, split over several streams and ready to be computed any number of times.
///
/// Making it gives memory to the tensors that have none, so write the inputs afterwards.
pub struct Scheduler {
    shared: Rc<Shared>,
    graph: Graph,
    indices: IndexWatch,
}

/// What the graph's tensors keep alive: it owns their memory, and the copies that replaced some of their sources.
struct Shared {
    raw: Owned<c_void>,
    functions: Functions,
    streams: Vec<Stream>,
}

/// Consecutive nodes that run on one device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Split {
    /// Where they run.
    pub device: Device,
    /// The nodes, in order.
    pub nodes: Vec<Tensor>,
}

impl Scheduler {
    /// Splits a graph. Earlier streams are preferred, and the last must be a CPU's.
    ///
    /// A node that overwrites row or expert indices must be one of their sources, or depend on the node that uses them.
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
            // SAFETY: a tensor of the graph and one of the scheduler's streams.
            unsafe { (functions.ggml_backend_sched_set_tensor_backend)(raw, tensor.as_raw(), stream.as_raw()) };
        }

        let keeper: Rc<dyn Any> = shared.clone();
        for tensor in graph.tensors().iter().filter(|tensor| tensor.op_name() != "NONE") {
            tensor.arena.keep_allocator(&keeper);
        }
        // SAFETY: every node has a device, and the scheduler is never reset, so what it allocates stays.
        graph.allocate_with(keeper, &cpu.buffer_type()?, || unsafe {
            (functions.ggml_backend_sched_alloc_graph)(raw, graph.as_raw()).then_some(())
        })?;

        let scheduler = Self { shared, graph: graph.clone(), indices };
        // An operation in place follows its source, even to a device that cannot run it.
        for Split { device, nodes } in scheduler.splits() {
            for node in nodes {
                if !can_run(&device, &node)? {
                    return Err(Error::unsupported(device.name(), format!("{node:?}, which the scheduler put there")));
                }
            }
        }
        Ok(scheduler)
    }

    /// Computes the graph and waits for it. A bad row or expert index is an error.
    pub fn compute(&self) -> Result<()> {
        let Shared { raw, functions, streams } = &*self.shared;
        streams.iter().try_for_each(Stream::synchronize)?;
        if self.graph.takes_indices() { busy::wait_for_all() } else { busy::wait_for_index_readers() }?;
        self.indices.check_inputs()?;
        let errors_before: Vec<_> = streams.iter().map(last_error).collect();
        // SAFETY: the graph that it allocated. The callback runs only during this call, and gets the watch.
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

    /// The device that a tensor of the graph was given to.
    pub fn device_of(&self, tensor: &Tensor) -> Option<&Device> {
        self.graph.tensors().contains(tensor).then(|| self.shared.device_of(tensor))?
    }

    /// The graph's nodes, in runs on one device.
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

    /// How many pieces the core computes. It may cut one of the [`splits`](Self::splits) further, to save memory.
    pub fn split_count(&self) -> usize {
        // SAFETY: reads a field of a live scheduler.
        unsafe { (self.shared.functions.ggml_backend_sched_get_n_splits)(self.shared.raw.get()) as usize }
    }
}

impl Shared {
    fn new(streams: &[Stream], graph: &Graph) -> Result<Self> {
        let core = streams[0].device().core();
        // SAFETY: these signatures are the same in every release.
        let functions =
            unsafe { Functions::load(core.module()) }.map_err(|name| Error::unsupported(format!("{core:?}"), name))?;
        let mut raw_streams: Vec<_> = streams.iter().map(Stream::as_raw).collect();
        let (count, size) = (streams.len() as c_int, 2 * graph.tensors().len());
        // SAFETY: the streams were checked, and `Self` frees the scheduler before it lets go of them.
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
        // SAFETY: the callers pass tensors of the graph, for which the scheduler's table has room.
        let raw = unsafe { (self.functions.ggml_backend_sched_get_tensor_backend)(self.raw.get(), tensor.as_raw()) };
        self.streams.iter().find(|stream| stream.as_raw() == raw).map(Stream::device)
    }
}

/// Gives the last stream's device.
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
