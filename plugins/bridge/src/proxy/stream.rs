//! A stream of the real plugin, as the application sees it.
//!
//! A graph has finished when `compute` returns, since that is ggml's only call that can report the child's death.

use super::buffer::RemoteBuffer;
use super::graph::{Graphs, spoil_results};
use super::link::{Link, succeeded};
use super::plugin::Plugin;
use super::session::Session;
use crate::protocol::{Command, Id};
use ggml_plugin_sdk::{AsyncTransfers, Buffer, Error, Graph, GraphEditor, Optimize, PendingRead, Region, Result};
use ggml_plugin_sdk::{Stream, Synchronize, Threaded, log};
use std::sync::Arc;

pub struct ProxyStream {
    device: usize,
    params: Option<String>,
    threads: Option<u16>,
    remote: RemoteStream,
    /// The child that has yet to run writes that this stream has queued.
    writing_in: Option<Arc<Session>>,
}

/// A stream of one child. Dropping it closes the stream.
pub struct RemoteStream {
    pub plugin: Arc<Plugin>,
    pub session: Arc<Session>,
    pub id: Id,
    /// The main buffer type of its device.
    pub buffer_type: usize,
    pub graphs: Graphs,
}

impl RemoteStream {
    fn open(plugin: &Arc<Plugin>, device: usize, params: Option<&str>) -> Result<Self> {
        plugin.with_session(|session| {
            let id = session.new_id();
            let open = Command::Open { stream: id, device, params: params.map(Into::into) };
            if !session.with(|link| link.call(&open, succeeded))? {
                return Err(Error::failed("the plugin's init_backend returned NULL"));
            }
            let buffer_type = plugin.description.devices[device].buffer_type;
            Ok(Self { plugin: plugin.clone(), session: session.clone(), id, buffer_type, graphs: Graphs::default() })
        })
    }
}

impl Drop for RemoteStream {
    fn drop(&mut self) {
        self.session.release(&Command::Close { stream: self.id });
    }
}

impl ProxyStream {
    pub(super) fn open(plugin: Arc<Plugin>, device: usize, params: Option<&str>) -> Result<Self> {
        let remote = RemoteStream::open(&plugin, device, params)?;
        Ok(Self { device, params: params.map(Into::into), threads: None, remote, writing_in: None })
    }

    /// Moves the stream to a fresh child if its own has ended, unless the graph's memory ended with it.
    fn recover(&mut self, graph: &Graph<'_>) -> Result<()> {
        if self.remote.session.loss().is_none() {
            return Ok(());
        }
        let plugin = self.remote.plugin.clone();
        let tensors = graph.tensors().flat_map(|node| node.sources().chain([node]));
        tensors.filter_map(|tensor| plugin.locate(tensor)).try_for_each(|(buffer, _)| buffer.session.check())?;
        self.remote = RemoteStream::open(&plugin, self.device, self.params.as_deref())?;
        self.send_thread_count()
    }

    fn send_thread_count(&self) -> Result<()> {
        let RemoteStream { session, id, .. } = &self.remote;
        // A fresh child gets the count when the stream moves there.
        let Some(count) = self.threads.filter(|_| session.loss().is_none()) else { return Ok(()) };
        session.with(|link| link.push(&Command::SetThreads { stream: *id, count }))
    }
}

impl Stream for ProxyStream {
    fn compute(&mut self, graph: &mut Graph<'_>) -> Result<()> {
        graph.check_abort()?;
        let outcome = self.recover(graph).and_then(|()| self.remote.compute(graph));
        outcome.inspect_err(|error| spoil_results(&self.remote.plugin, graph, error))
    }
}

impl Synchronize for ProxyStream {
    /// The scheduler calls this before it copies each input, so it costs no round trip unless it has to.
    fn synchronize(&mut self) -> Result<()> {
        // An error would make the SDK discard the stream's reads, which are complete. The next graph fails instead.
        if let Some(Err(loss)) = self.writing_in.take().map(|session| session.with(Link::drain)) {
            log::error!("{loss}");
        }
        Ok(())
    }
}

impl AsyncTransfers for ProxyStream {
    fn write_async(&mut self, region: Region<'_>, data: &[u8]) -> Result<()> {
        let (buffer, _) = region.tensor.locate::<RemoteBuffer>()?;
        self.writing_in = Some(buffer.allocation.session.clone());
        buffer.write(region, data)
    }

    fn read_async(&mut self, region: Region<'_>, target: PendingRead) -> Result<()> {
        let (buffer, _) = region.tensor.locate::<RemoteBuffer>()?;
        let mut outcome = Ok(());
        let read = |mut memory: std::ptr::NonNull<[u8]>| {
            // SAFETY: the application has lent the memory, and does not touch it until it has waited.
            let memory = unsafe { memory.as_mut() };
            // A read that the SDK finds unfinished would make the device unusable, even with a fresh child.
            outcome = buffer.read(region, memory).inspect_err(|_| memory.fill(super::graph::SPOILED));
            Ok(())
        };
        // SAFETY: all the bytes are written before this call returns.
        unsafe { target.write_directly(read) }.and(outcome)
    }
}

impl Optimize for ProxyStream {
    fn optimize(&mut self, editor: &mut GraphEditor<'_>) -> Result<()> {
        // The graph is right in its present order too. If its buffers are lost, computing it will say so.
        if self.recover(editor.graph()).is_err() {
            return Ok(());
        }
        self.remote.optimize(editor)
    }
}

impl Threaded for ProxyStream {
    fn set_thread_count(&mut self, count: usize) -> Result<()> {
        self.threads = Some(count as u16);
        self.send_thread_count()
    }
}
