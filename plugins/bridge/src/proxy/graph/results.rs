//! A graph's results: fetching them with its status, and spoiling them when it fails.
//!
//! ggml cannot report a failed read. If the child died between a graph and the read of its logits, the application
//! would sample from them all the same. So the results that it is likely to read come back as part of the graph.

use super::Used;
use super::describe::Described;
use crate::protocol::{Id, Span};
use crate::proxy::plugin::Plugin;
use ggml_plugin_sdk::{BufferUsage, Error, Graph};

/// The most bytes that come back with one graph beside its outputs. More would cost noticeable time, for results that
/// may never be read.
const MAX_PREFETCH_BYTES: usize = 64 << 20;

/// The byte that stands for data that was lost. It reads as NaN in every float type.
pub const SPOILED: u8 = 0xFF;

pub struct Prefetch {
    buffer: Id,
    offset: usize,
    pub span: Span,
}

impl Prefetch {
    /// The nodes that are outputs, that no node reads, or that another split reads. The last nodes come first.
    pub fn choose(plugin: &Plugin, described: &Described<'_>) -> Vec<Self> {
        let mut reads = vec![0; described.records.len()];
        described
            .records
            .iter()
            .flat_map(|record| record.sources)
            .flatten()
            .for_each(|source| reads[source as usize] += 1);
        let (mut chosen, mut room) = (Vec::<Self>::new(), MAX_PREFETCH_BYTES);
        for index in described.nodes.iter().rev().map(|&node| node as usize) {
            let tensor = described.tensors[index];
            let is_read_outside = reads[index] == 0 || described.records[index].use_count > Some(reads[index]);
            // A write to the KV cache is read by no node either, but is not in a buffer for intermediate results.
            let may_be_read = is_read_outside && tensor.usage() == BufferUsage::Compute;
            let len = tensor.byte_len();
            let is_wanted = tensor.is_output() || may_be_read && len <= room;
            if !is_wanted || len == 0 || !plugin.translator.is_selected(tensor) {
                continue;
            }
            if let Some((buffer, offset)) = plugin.locate(tensor).filter(|_| tensor.host_ptr().is_err())
                && !chosen.iter().any(|it| it.buffer == buffer.id && it.offset <= offset && offset + len <= it.end())
            {
                chosen.push(Self {
                    buffer: buffer.id,
                    offset,
                    span: buffer.span(&plugin.translator, tensor, offset, 0, len),
                });
                room -= if tensor.is_output() { 0 } else { len };
            }
        }
        chosen
    }

    fn end(&self) -> usize {
        self.offset + self.span.len
    }

    /// Memory for the bytes. That of the last run is taken if it fits, since fresh pages are slow to touch.
    pub fn memory(&self, spare: &mut Vec<Vec<u8>>) -> Vec<u8> {
        let fitting = spare.iter().position(|bytes| bytes.len() == self.span.len);
        fitting.map_or_else(|| vec![0; self.span.len], |index| spare.swap_remove(index))
    }

    pub fn keep(&self, bytes: Vec<u8>, buffers: &[Used<'_>]) {
        if let Some((buffer, _)) = buffers.iter().find(|(buffer, _)| buffer.id == self.buffer) {
            buffer.keep_prefetched(self.offset, bytes);
        }
    }
}

/// Makes sure that after a failed graph, no read returns the results of an earlier one.
pub fn spoil_results(plugin: &Plugin, graph: &Graph<'_>, error: &Error) {
    graph.tensors().filter_map(|node| plugin.locate(node)).for_each(|(buffer, _)| drop(buffer.take_prefetched()));
    if !matches!(error, Error::BuffersLost(_)) {
        return;
    }
    // The application reads system memory directly. A result with gaps shares its range with other tensors.
    for result in graph.nodes().map(|node| node.output()).filter(|result| result.is_contiguous()) {
        if let Ok(memory) = result.host_ptr() {
            // SAFETY: the result is in system memory, and is this stream's to write during the call.
            unsafe { memory.write_bytes(SPOILED, result.byte_len()) };
        }
    }
}
