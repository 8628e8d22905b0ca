//! What tells one graph from another.

use crate::planes::Format;
use ggml_plugin_sdk::Node;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// Every byte that decides what some nodes do. It is compared in full, so two graphs never share a recording.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key(Arc<[u8]>);

impl Key {
    pub fn of(nodes: &[Node<'_>]) -> Self {
        let mut bytes = Transcript(Vec::new());
        for node in nodes {
            node.fingerprint(&mut bytes);
            for tensor in node.tensors().filter(|tensor| Format::of(tensor.ty()).is_some()) {
                // Where a view's quants and scales lie depends on the tensor that it looks into.
                tensor.view_of().map(|(owner, offset)| (owner.byte_len(), offset)).hash(&mut bytes);
            }
        }
        Self(bytes.0.into())
    }
}

/// Keeps what it is fed.
struct Transcript(Vec<u8>);

impl Hasher for Transcript {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("the bytes themselves are the key")
    }
}
