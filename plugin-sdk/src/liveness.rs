//! Finds the results that are overwritten before the graph ends, which a fused kernel therefore need not write.
//!
//! Output flags and use counts cannot tell this, because applications read tensors that they never flagged. But no
//! application can read memory that a later node has overwritten, so this module tracks byte ranges instead.

use crate::Tensor;
use crate::op::Effect;
use ggml_plugin_abi::sys;
use std::ops::Range;
use std::ptr::NonNull;

/// A result that is still intact after this many accesses is assumed to survive the graph, which bounds the cost of a
/// query. ggml's allocator reuses memory within a layer or two, which is a few hundred accesses.
const MAX_SCAN: usize = 4096;

/// The address space of a tensor: its device buffer, or `None` for system memory, where different buffers can overlap.
type AddressSpace = Option<NonNull<sys::ggml_backend_buffer>>;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Read,
    /// Every byte of the range gets a new value.
    Overwrite,
    /// The application's own code runs, and may read any tensor.
    ReadAnything,
}

struct Access {
    kind: Kind,
    space: AddressSpace,
    bytes: Range<usize>,
}

/// The memory accesses of a graph, in the order of node-by-node execution.
#[derive(Default)]
pub(crate) struct Accesses {
    all: Vec<Access>,
    /// Each result that overwrites all its memory, with the index of that write in `all`. Sorted by tensor, for binary
    /// search.
    writes: Vec<(*mut sys::ggml_tensor, usize)>,
    /// A cache of each buffer's address space. A graph has few buffers, and each lookup takes two calls into the core.
    spaces: Vec<(NonNull<sys::ggml_backend_buffer>, AddressSpace)>,
}

impl Accesses {
    pub fn of<'g>(results: impl Iterator<Item = Tensor<'g>>) -> Self {
        let mut accesses = Self::default();
        for result in results {
            let effect = Effect::of(result);
            if effect == Effect::Nothing {
                continue;
            }
            result.sources().for_each(|source| accesses.push(Kind::Read, source));
            match effect {
                Effect::FillsResult if result.is_contiguous() && result.address() != 0 => {
                    accesses.writes.push((result.as_raw(), accesses.all.len()));
                    accesses.push(Kind::Overwrite, result);
                }
                Effect::CallsApplication => accesses.push(Kind::ReadAnything, result),
                // A partial write counts as a read, because the bytes that it leaves unchanged become part of its
                // result.
                _ => accesses.push(Kind::Read, result),
            }
        }
        accesses.writes.sort_unstable();
        accesses
    }

    fn push(&mut self, kind: Kind, tensor: Tensor<'_>) {
        let (space, start) = (self.space_of(tensor), tensor.address());
        self.all.push(Access { kind, space, bytes: start..start + tensor.byte_len() });
    }

    fn space_of(&mut self, tensor: Tensor<'_>) -> AddressSpace {
        let buffer = tensor.raw_buffer()?;
        if let Some(&(_, space)) = self.spaces.iter().find(|(known, _)| *known == buffer) {
            return space;
        }
        let space = tensor.buffer_type().is_none_or(|buffer_type| !buffer_type.is_host()).then_some(buffer);
        self.spaces.push((buffer, space));
        space
    }

    /// See [`Graph::reads_before_overwrite`](crate::Graph::reads_before_overwrite).
    pub fn reads_before_overwrite(&self, result: Tensor<'_>) -> Option<usize> {
        let first = self.writes.partition_point(|&(raw, _)| raw < result.as_raw());
        let mut writes = self.writes[first..].iter().take_while(|&&(raw, _)| raw == result.as_raw());
        // A node that appears twice in the graph has two writes, and so no single answer.
        let (&(_, position), None) = (writes.next()?, writes.next()) else { return None };
        reads_before_overwrite(&self.all[position], &self.all[position + 1..])
    }
}

fn reads_before_overwrite(write: &Access, later: &[Access]) -> Option<usize> {
    let (mut intact, mut reads) = (vec![write.bytes.clone()], 0);
    for access in later.iter().take(MAX_SCAN) {
        let touches = |bytes: &Range<usize>| bytes.start < access.bytes.end && access.bytes.start < bytes.end;
        match access.kind {
            Kind::ReadAnything => return None,
            _ if !touches(&write.bytes) || access.space != write.space || !intact.iter().any(touches) => {}
            Kind::Read if intact[0] == write.bytes => reads += 1,
            // This read would see a mix of the result and a later write, which no fused kernel reproduces.
            Kind::Read => return None,
            Kind::Overwrite => {
                intact = intact.into_iter().flat_map(|bytes| without(bytes, &access.bytes)).collect();
                if intact.is_empty() {
                    return Some(reads);
                }
            }
        }
    }
    None
}

/// The parts of `bytes` before and after `removed`.
fn without(bytes: Range<usize>, removed: &Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
    let parts = [bytes.start..bytes.end.min(removed.start), bytes.start.max(removed.end)..bytes.end];
    parts.into_iter().filter(|part| !part.is_empty())
}

#[cfg(test)]
mod tests {
    use super::Kind::{Overwrite, Read, ReadAnything};
    use super::*;

    /// Runs `reads_before_overwrite` for a result that occupies bytes 100 to 200.
    fn reads(later: &[(Kind, Range<usize>)]) -> Option<usize> {
        let access = |(kind, bytes)| Access { kind, space: None, bytes };
        reads_before_overwrite(&access((Overwrite, 100..200)), &Vec::from_iter(later.iter().cloned().map(access)))
    }

    #[test]
    fn every_byte_has_to_be_overwritten() {
        assert_eq!(reads(&[(Read, 100..200)]), None);
        assert_eq!(reads(&[(Read, 100..200), (Overwrite, 100..199)]), None);
        assert_eq!(reads(&[(Read, 100..200), (Overwrite, 0..300)]), Some(1));
        assert_eq!(reads(&[(Overwrite, 140..160), (Overwrite, 160..200), (Overwrite, 90..140)]), Some(0));
    }

    #[test]
    fn only_reads_of_intact_bytes_count() {
        assert_eq!(reads(&[(Read, 199..210), (Read, 200..210), (Read, 0..101), (Overwrite, 100..200)]), Some(2));
        assert_eq!(reads(&[(Overwrite, 100..150), (Read, 100..150), (Overwrite, 150..200)]), Some(0));
        assert_eq!(reads(&[(Overwrite, 100..150), (Read, 100..200), (Overwrite, 150..200)]), None);
        assert_eq!(reads(&[(Read, 100..200), (ReadAnything, 0..4), (Overwrite, 100..200)]), None);
    }

    #[test]
    fn the_same_addresses_in_another_buffer_are_other_bytes() {
        let [write, elsewhere] =
            [None, Some(NonNull::dangling())].map(|space| Access { kind: Overwrite, space, bytes: 100..200 });
        assert_eq!(reads_before_overwrite(&write, &[elsewhere]), None);
    }
}
