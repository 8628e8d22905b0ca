//! Turning one of the application's graphs into records.

use super::Used;
use crate::protocol::{MAX_TENSORS, Place, Record, Storage};
use crate::proxy::stream::RemoteStream;
use crate::translate::indexed_sources;
use ggml_plugin_sdk::{Error, Graph, Result, Tensor};
use rustc_hash::FxHashMap;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Compute,
    /// Most tensors are not allocated yet, and some sources are still in other devices.
    Optimize,
}

#[derive(Default)]
pub struct Described<'g> {
    pub records: Vec<Record>,
    /// The tensor of each record. Each is a node, or is linked from an earlier one.
    pub tensors: Vec<Tensor<'g>>,
    /// The nodes to run, as indices of records.
    pub nodes: Vec<u32>,
    pub buffers: Vec<Used<'g>>,
    /// The records of tensors in the application's own memory, which have no place until they are staged.
    pub unshared: Vec<u32>,
}

impl<'g> Described<'g> {
    pub fn new(stream: &RemoteStream, graph: &Graph<'g>, purpose: Purpose) -> Result<Self> {
        let mut describer = Describer { stream, graph, purpose, indices: FxHashMap::default(), done: Self::default() };
        graph.tensors().try_for_each(|node| describer.add_node(node))?;
        if describer.done.records.len() > MAX_TENSORS {
            return Err(Error::Failed(format!("the graph has more than the limit of {MAX_TENSORS} tensors")));
        }
        Ok(describer.done)
    }
}

struct Describer<'a, 'g> {
    stream: &'a RemoteStream,
    graph: &'a Graph<'g>,
    purpose: Purpose,
    indices: FxHashMap<usize, u32>,
    done: Described<'g>,
}

impl<'g> Describer<'_, 'g> {
    fn add_node(&mut self, tensor: Tensor<'g>) -> Result<()> {
        let plugin = &self.stream.plugin;
        let (translator, translated) = (&plugin.translator, plugin.translator.node(tensor));
        let node = translator.decode(tensor).filter(|_| translator.is_selected(tensor) && !tensor.is_empty());
        let translated = match (translated, node) {
            (Ok(translated), Some(_)) => translated,
            (Err(why), Some(node)) => {
                let version = &plugin.description.dialect.version;
                return Err(Error::Failed(format!("{}: the plugin's ggml {version} {why}", Error::unsupported(&node))));
            }
            // A node without work is sent too if it can be, since fusion counts positions in the graph.
            (Ok(translated), None) if self.can_send_idle(tensor) => translated,
            (_, None) => return Ok(()),
        };
        let index = self.add(tensor)?;
        let mut sources = translated.sources;
        for (position, source) in indexed_sources(tensor).filter(|_| !translated.is_leaf()) {
            sources[position] = Some(self.add(source)?);
        }
        let record = &mut self.done.records[index as usize];
        (record.op, record.params, record.flags) = (translated.op, translated.params, translated.flags);
        record.sources = sources;
        self.done.nodes.push(index);
        Ok(())
    }

    /// The scheduler leaves a view in whichever split is around it, so its memory may be another device's.
    fn can_send_idle(&self, tensor: Tensor<'g>) -> bool {
        let plugin = &self.stream.plugin;
        let is_here =
            |tensor| plugin.locate(tensor).is_some_and(|(it, _)| Arc::ptr_eq(&it.session, &self.stream.session));
        let would_run = !plugin.translator.is_selected(tensor) && !plugin.translator.skips_unselected();
        !would_run && (self.purpose == Purpose::Optimize || tensor.sources().chain([tensor]).all(is_here))
    }

    /// Adds a tensor as a leaf, unless it is there already, and returns its index.
    fn add(&mut self, tensor: Tensor<'g>) -> Result<u32> {
        if let Some(&index) = self.indices.get(&tensor.as_raw().addr()) {
            return Ok(index);
        }
        let index = self.done.records.len() as u32;
        let (place, name) = (self.place(tensor, index)?, Record::short_name(&tensor.name()));
        let use_count = self.graph.use_count(tensor);
        self.indices.insert(tensor.as_raw().addr(), index);
        self.done.records.push(Record { place, name, use_count, ..self.stream.plugin.translator.leaf(tensor) });
        self.done.tensors.push(tensor);
        if let Some((owner, offset)) = tensor.view_of() {
            let owner = self.add(owner)?;
            let (root, above) = self.done.records[owner as usize].view_of.unwrap_or((owner, 0));
            self.done.records[index as usize].view_of = Some((root, above + offset));
        }
        Ok(index)
    }

    fn place(&mut self, tensor: Tensor<'g>, index: u32) -> Result<Place> {
        let RemoteStream { plugin, session, buffer_type, .. } = self.stream;
        let is_optional = self.purpose == Purpose::Optimize || tensor.is_empty();
        match plugin.locate(tensor) {
            Some((buffer, offset)) if Arc::ptr_eq(&buffer.session, session) => {
                let place = Place::At { buffer: buffer.id, offset };
                if self.done.buffers.iter().all(|(known, _)| known.id != buffer.id) {
                    self.done.buffers.push((buffer, tensor));
                }
                return Ok(place);
            }
            _ if is_optional => return Ok(Place::Nowhere),
            Some((buffer, _)) => buffer.session.check()?,
            None => {}
        }
        if plugin.description.buffer_types[*buffer_type].storage != Storage::System || tensor.host_ptr().is_err() {
            return Err(Error::Failed(format!("{tensor:?} is not in this device's memory")));
        }
        self.done.unshared.push(index);
        Ok(Place::Nowhere)
    }
}
