//! Tensors in the application's own memory, such as a mapped model, for a plugin that computes in system memory.
//!
//! ggml lets such a plugin use any system memory, but the child sees only what is shared. So these tensors are copied
//! to a shared buffer before each run, and the results are copied back.

use super::describe::Described;
use crate::protocol::Place;
use crate::proxy::plugin::Plugin;
use crate::proxy::session::Session;
use crate::proxy::shared::SharedBuffer;
use ggml_plugin_sdk::{HostMemory, Result, Tensor};
use std::ops::Range;
use std::sync::Arc;

/// A copy has the same address as its original, modulo this.
const ALIGNMENT: usize = 64;

/// A range of the application's addresses, and the offset of its copy.
type Block = (Range<usize>, usize);

/// The buffer that a stream's graphs share.
#[derive(Default)]
pub struct Staging(Option<SharedBuffer>);

/// What one graph needs copied.
#[derive(Default)]
pub struct Staged {
    inputs: Vec<Block>,
    results: Vec<Block>,
}

impl Staging {
    /// Grows the buffer to hold a graph's tensors. Returns whether it has replaced one that earlier graphs lie in.
    pub fn make_room(
        &mut self,
        plugin: &Arc<Plugin>,
        session: &Arc<Session>,
        buffer_type: usize,
        described: &Described<'_>,
    ) -> Result<bool> {
        let needed = lay_out(described).last().map_or(0, |(range, offset)| offset + range.len());
        if needed <= self.0.as_ref().map_or(0, |buffer| buffer.memory().len()) {
            return Ok(false);
        }
        Ok(self.0.replace(SharedBuffer::new(plugin, session, buffer_type, needed)?).is_some())
    }

    /// Gives each unshared tensor its place in the buffer, after [`make_room`](Self::make_room).
    pub fn place(&self, described: &mut Described<'_>) -> Staged {
        let (Some(buffer), inputs) = (&self.0, lay_out(described)) else { return Staged::default() };
        let mut results = Vec::new();
        for index in described.unshared.iter().map(|&index| index as usize) {
            let (range, record) = (range_of(described.tensors[index]), &mut described.records[index]);
            let (block, start) = &inputs[inputs.partition_point(|(block, _)| block.end <= range.start)];
            let offset = start + (range.start - block.start);
            record.place = Place::At { buffer: buffer.allocation.id, offset };
            // A view of the application's memory is never sent as a node, so this one writes.
            if !record.is_leaf() {
                results.push((range, offset));
            }
        }
        Staged { inputs, results }
    }

    /// # Safety
    /// `staged` is from this buffer, and its graph's memory is live and not in use by another thread.
    pub unsafe fn copy_in(&self, staged: &Staged) {
        for (original, copy, len) in self.pairs(&staged.inputs) {
            // SAFETY: the caller guarantees the original, and `make_room` made room for the copy.
            unsafe { copy.copy_from_nonoverlapping(original, len) };
        }
    }

    /// # Safety
    /// `staged` is from this buffer, and its graph's memory is live and not in use by another thread.
    pub unsafe fn copy_out(&self, staged: &Staged) {
        for (original, copy, len) in self.pairs(&staged.results) {
            // SAFETY: the caller guarantees the original, which is a result, and `make_room` made room for the copy.
            unsafe { original.copy_from_nonoverlapping(copy, len) };
        }
    }

    fn pairs(&self, blocks: &[Block]) -> impl Iterator<Item = (*mut u8, *mut u8, usize)> {
        let base = self.0.as_ref().map_or(std::ptr::null_mut(), |buffer| buffer.memory().as_ptr().cast::<u8>());
        let original = std::ptr::with_exposed_provenance_mut;
        blocks.iter().map(move |(range, offset)| (original(range.start), base.wrapping_add(*offset), range.len()))
    }
}

fn range_of(tensor: Tensor<'_>) -> Range<usize> {
    tensor.address()..tensor.address() + tensor.byte_len()
}

/// Joins the unshared tensors that overlap, so that they overlap in the same way in the copy. Sorted by address.
fn lay_out(described: &Described<'_>) -> Vec<Block> {
    let mut ranges =
        Vec::from_iter(described.unshared.iter().map(|&index| range_of(described.tensors[index as usize])));
    ranges.sort_by_key(|range| range.start);
    let mut blocks = Vec::<Block>::new();
    for range in ranges {
        match blocks.last_mut() {
            Some((last, _)) if range.start <= last.end => last.end = last.end.max(range.end),
            last => {
                let free = last.map_or(0, |(last, offset)| *offset + last.len()).next_multiple_of(ALIGNMENT);
                blocks.push((range.clone(), free + range.start % ALIGNMENT));
            }
        }
    }
    blocks
}
