//! Running graphs in the child. A graph is sent once, and named by its number for as long as it does not change.

mod describe;
mod optimize;
mod results;
mod snapshot;
mod staging;

pub use results::{SPOILED, spoil_results};

use super::buffer::Allocation;
use super::link::Link;
use super::stream::RemoteStream;
use crate::protocol::{Checked, Command, Id, MAX_GRAPHS, MAX_TENSORS, Record};
use describe::{Described, Purpose};
use ggml_plugin_sdk::abi::sys;
use ggml_plugin_sdk::{Error, Graph, Result, Tensor};
use optimize::Orders;
use results::Prefetch;
use rustc_hash::FxHashMap;
use snapshot::Snapshot;
use staging::{Staged, Staging};
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// How many tensors go into one command.
const TENSORS_PER_COMMAND: usize = 1024;

/// A graph's first node and its length, which tell the splits of one graph apart.
type Key = (usize, usize);

/// The graphs that one stream has sent.
#[derive(Default)]
pub struct Graphs {
    sent: FxHashMap<Key, Sent>,
    orders: Orders,
    staging: Staging,
}

struct Sent {
    id: Id,
    snapshot: Snapshot,
    tensor_count: usize,
    /// Each buffer that it uses, with the address of a tensor in it.
    buffers: Vec<(Id, usize)>,
    prefetches: Vec<Prefetch>,
    staged: Staged,
}

/// A buffer that a graph uses, with a tensor in it.
type Used<'g> = (Arc<Allocation>, Tensor<'g>);

impl RemoteStream {
    pub fn compute<'g>(&mut self, graph: &Graph<'g>) -> Result<()> {
        let Some(first) = graph.tensors().next() else { return Ok(()) };
        let key = (first.as_raw().addr(), graph.tensors().count());
        let buffers = match self.graphs.sent.get(&key).and_then(|sent| self.buffers_if_unchanged(sent, graph)) {
            Some(buffers) => buffers,
            None => self.send(key, graph)?,
        };
        self.run(&self.graphs.sent[&key], &buffers, graph)
    }

    /// A new buffer can have the address of a freed one, so each buffer is looked up again.
    fn buffers_if_unchanged<'g>(&self, sent: &Sent, graph: &Graph<'g>) -> Option<Vec<Used<'g>>> {
        let unchanged = sent.snapshot.compare(self.plugin.core, graph)?;
        let look_up = |&(id, address): &(Id, usize)| {
            // SAFETY: the address is that of a tensor of the snapshot.
            let tensor = unsafe { unchanged.tensor(address) };
            let (buffer, _) = self.plugin.locate(tensor)?;
            (buffer.id == id && Arc::ptr_eq(&buffer.session, &self.session)).then_some((buffer, tensor))
        };
        sent.buffers.iter().map(look_up).collect()
    }

    fn send<'g>(&mut self, key: Key, graph: &Graph<'g>) -> Result<Vec<Used<'g>>> {
        let mut described = Described::new(self, graph, Purpose::Compute)?;
        let has_moved = self.graphs.staging.make_room(&self.plugin, &self.session, self.buffer_type, &described)?;
        if has_moved || !self.has_room_for(key, described.records.len()) {
            self.graphs.sent.clear();
            self.session.with(|link| link.push(&Command::ForgetGraphs { stream: self.id }))?;
        }
        let sent = Sent {
            id: self.graphs.sent.remove(&key).map_or_else(|| self.session.new_id(), |earlier| earlier.id),
            snapshot: Snapshot::of(graph, &described.tensors),
            tensor_count: described.records.len(),
            buffers: described.buffers.iter().map(|(buffer, tensor)| (buffer.id, tensor.as_raw().addr())).collect(),
            prefetches: Prefetch::choose(&self.plugin, &described),
            staged: self.graphs.staging.place(&mut described),
        };
        let Described { records, nodes, buffers, .. } = described;
        self.session.with(|link| {
            send_tensors(link, records)?;
            link.push(&Command::Define { stream: self.id, graph: sent.id, nodes })
        })?;
        self.graphs.sent.insert(key, sent);
        self.plugin.counters.graphs_sent.fetch_add(1, Ordering::Relaxed);
        Ok(buffers)
    }

    fn has_room_for(&self, key: Key, tensor_count: usize) -> bool {
        let others = || self.graphs.sent.iter().filter(|(other, _)| **other != key);
        let tensors: usize = others().map(|(_, sent)| sent.tensor_count).sum();
        others().count() < MAX_GRAPHS && tensors + tensor_count <= MAX_TENSORS
    }

    fn run(&self, sent: &Sent, buffers: &[Used<'_>], graph: &Graph<'_>) -> Result<()> {
        let mut spare = Vec::from_iter(buffers.iter().flat_map(|(buffer, _)| buffer.take_prefetched()));
        let mut results = Vec::from_iter(sent.prefetches.iter().map(|prefetch| prefetch.memory(&mut spare)));
        // SAFETY: the graph is the one that was staged, and its memory is ours during this call.
        unsafe { self.graphs.staging.copy_in(&sent.staged) };
        let status = self.session.with(|link| {
            update_usages(link, buffers)?;
            let reads =
                sent.prefetches.iter().zip(&mut results).map(|(prefetch, bytes)| (&prefetch.span, &mut bytes[..]));
            let command = Command::Compute { stream: self.id, graph: sent.id };
            link.compute(&command, reads.collect(), &|| graph.check_abort().is_err())
        })?;
        self.plugin.counters.graphs_run.fetch_add(1, Ordering::Relaxed);
        check_status(status)?;
        // SAFETY: as above.
        unsafe { self.graphs.staging.copy_out(&sent.staged) };
        for (prefetch, bytes) in sent.prefetches.iter().zip(results) {
            self.plugin.counters.bytes_prefetched.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            prefetch.keep(bytes, buffers);
        }
        Ok(())
    }
}

fn update_usages(link: &mut Link, buffers: &[Used<'_>]) -> Checked {
    buffers.iter().try_for_each(|(buffer, tensor)| buffer.update_usage(link, *tensor))
}

fn send_tensors(link: &mut Link, records: Vec<Record>) -> Checked {
    let mut records = records.into_iter().peekable();
    while records.peek().is_some() {
        link.push(&Command::Tensors(records.by_ref().take(TENSORS_PER_COMMAND).collect()))?;
    }
    Ok(())
}

fn check_status(status: sys::ggml_status) -> Result<()> {
    match status {
        sys::GGML_STATUS_SUCCESS => Ok(()),
        sys::GGML_STATUS_ABORTED => Err(Error::Aborted),
        sys::GGML_STATUS_ALLOC_FAILED => Err(Error::OutOfMemory("the plugin has no room for the graph".into())),
        _ => Err(Error::Failed(format!("the plugin failed the graph with status {status}"))),
    }
}
