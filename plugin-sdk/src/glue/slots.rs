//! A device's optional slots.

use super::registry::Procs;
use super::{async_io, device, events, plans, stream, threads};
use crate::{
    AnyBufferType, AsyncCopy, AsyncTransfers, Device, Events, ImportHostMemory, Offload, Optimize, Plans, Synchronize,
    Threaded,
};
use ggml_plugin_abi::{procs, sys};
use std::marker::PhantomData;

/// The optional slots of a device and its streams, for [`Device::declare`]. Most methods require the matching trait to
/// be implemented.
pub struct Slots<D> {
    pub(super) device: sys::ggml_backend_device_i,
    pub(super) stream: sys::ggml_backend_i_b,
    pub(super) procs: Procs,
    pub(super) host_buffer_type: Option<AnyBufferType>,
    pub(super) extra_buffer_types: Vec<AnyBufferType>,
    of: PhantomData<fn(D)>,
}

impl<D: Device> Slots<D> {
    pub(super) fn new(procs: Procs) -> Self {
        let (device, stream) = (device::required_slots::<D>(), stream::required_slots::<D>());
        Self { device, stream, procs, host_buffer_type: None, extra_buffer_types: Vec::new(), of: PhantomData }
    }

    /// Declares that streams queue their work, and that the application must wait for it.
    pub fn synchronize(&mut self) -> &mut Self
    where
        D::Stream: Synchronize,
    {
        self.stream.synchronize = Some(async_io::synchronize::<D>);
        self
    }

    /// Enables queued reads and writes. Implies [`synchronize`](Self::synchronize).
    pub fn async_transfers(&mut self) -> &mut Self
    where
        D::Stream: AsyncTransfers,
    {
        self.stream.set_tensor_async = Some(async_io::set_tensor::<D>);
        self.stream.get_tensor_async = Some(async_io::get_tensor::<D>);
        self.synchronize()
    }

    /// Enables queued copies between tensors. Implies [`synchronize`](Self::synchronize).
    pub fn async_copies(&mut self) -> &mut Self
    where
        D::Stream: AsyncCopy,
    {
        self.stream.cpy_tensor_async = Some(async_io::copy_tensor::<D>);
        self.synchronize()
    }

    /// Enables events, with which the application and other streams wait for a point in a stream's queue.
    pub fn events(&mut self) -> &mut Self
    where
        D: Events,
    {
        self.device.event_new = Some(events::new::<D>);
        self.device.event_free = Some(events::free::<D>);
        self.device.event_synchronize = Some(events::synchronize::<D>);
        self.stream.event_record = Some(events::record::<D>);
        self.stream.event_wait = Some(events::wait::<D>);
        self
    }

    /// Enables graph plans, with which the application prepares a graph once and runs it many times.
    pub fn plans(&mut self) -> &mut Self
    where
        D::Stream: Plans,
    {
        self.stream.graph_plan_create = Some(plans::create::<D>);
        self.stream.graph_plan_free = Some(plans::free::<D>);
        self.stream.graph_plan_update = Some(plans::update::<D>);
        self.stream.graph_plan_compute = Some(plans::compute::<D>);
        self
    }

    /// Enables `graph_optimize`, in which a stream may reorder its nodes before they are allocated.
    pub fn optimize(&mut self) -> &mut Self
    where
        D::Stream: Optimize,
    {
        self.stream.graph_optimize = Some(stream::graph_optimize::<D>);
        self
    }

    /// Enables `offload_op`, with which the device claims nodes whose weights are in system memory.
    pub fn offload(&mut self) -> &mut Self
    where
        D: Offload,
    {
        self.device.offload_op = Some(device::offload_op::<D>);
        self
    }

    /// Offers a type of system memory that transfers to the device faster, such as pinned pages.
    pub fn host_buffer_type(&mut self, buffer_type: AnyBufferType) -> &mut Self {
        self.device.get_host_buffer_type = Some(device::get_host_buffer_type);
        self.host_buffer_type = Some(buffer_type);
        self
    }

    /// Offers an additional buffer type for weights, such as one with a repacked layout. llama.cpp tries its CPU
    /// device's extra types in order, and takes the first for which `supports` accepts the operation that reads the
    /// weight.
    pub fn extra_buffer_type(&mut self, buffer_type: AnyBufferType) -> &mut Self {
        self.extra_buffer_types.push(buffer_type);
        self
    }

    /// Enables `buffer_from_host_ptr`, with buffers that the device creates through [`ImportHostMemory`].
    pub fn import_host_memory(&mut self) -> &mut Self
    where
        D: ImportHostMemory,
    {
        self.device.buffer_from_host_ptr = Some(device::import_host_memory::<D>);
        self
    }

    /// Enables `buffer_from_host_ptr` with the core's own CPU buffers, for a device that computes directly on system
    /// memory.
    pub fn use_host_memory(&mut self) -> &mut Self {
        self.device.buffer_from_host_ptr = Some(device::wrap_host_memory);
        self
    }

    /// Lets the application set a stream's thread count and thread pool.
    pub fn threads(&mut self) -> &mut Self
    where
        D::Stream: Threaded,
    {
        self.procs.add(procs::SET_N_THREADS, threads::set_thread_count::<D>);
        self.procs.add(procs::SET_THREADPOOL, threads::set_thread_pool::<D>);
        threads::offer_pools(&mut self.procs);
        self
    }

    /// Lets the application set an abort callback. Streams should then call
    /// [`Graph::check_abort`](crate::Graph::check_abort) between nodes.
    pub fn abort_callback(&mut self) -> &mut Self {
        self.procs.add(procs::SET_ABORT_CALLBACK, stream::set_abort_callback::<D>);
        self
    }
}
