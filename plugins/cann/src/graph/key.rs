//! The cache key that decides whether a captured graph can be replayed for a list of nodes.

use crate::planes::Format;
use ggml_plugin_sdk::Node;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// The serialized operations, parameters, types, shapes, strides and addresses of a list of nodes. Keys are compared
/// byte for byte, so a hash collision cannot replay the wrong graph.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key(Arc<[u8]>);

impl Key {
    pub fn of(nodes: &[Node<'_>]) -> Self {
        let mut bytes = ByteCollector(Vec::new());
        for node in nodes {
            node.fingerprint(&mut bytes);
            for tensor in node.tensors().filter(|tensor| Format::of(tensor.ty()).is_some()) {
                // The addresses of a quantized view's quants and scales also depend on the size of its source tensor
                // and on its offset in that tensor.
                tensor.view_of().map(|(owner, offset)| (owner.byte_len(), offset)).hash(&mut bytes);
            }
        }
        Self(bytes.0.into())
    }
}

/// A `Hasher` that collects its input instead of hashing it.
struct ByteCollector(Vec<u8>);

impl Hasher for ByteCollector {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("the bytes themselves are the key")
    }
}
