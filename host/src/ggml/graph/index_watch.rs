//! Validates row and expert indices while `ggml_backend_sched` computes a graph.
//!
//! The scheduler may reorder nodes and copies their sources between devices, so computed indices are checked from its
//! eval callback.

use super::lookup::Lookup;
use super::walk::in_order;
use super::{Graph, Tensor};
use crate::error::require;
use crate::{Error, Result};
use ggml_plugin_abi::sys::ggml_tensor;
use std::cell::RefCell;
use std::ffi::{c_int, c_void};

/// `GGML_OP_NONE`, which every backend skips.
const NO_OPERATION: c_int = 0;

/// `ggml_backend_sched_eval_callback`. The scheduler first calls it with `true` to ask whether to pause after a node.
/// If so, it calls it again with `false` once that node is computed.
pub(super) type Callback = unsafe extern "C" fn(*mut ggml_tensor, bool, *mut c_void) -> bool;

/// The index checks for one scheduled graph.
pub(super) struct IndexWatch {
    /// Lookups whose indices are graph inputs. They are checked before the graph starts.
    given: Vec<Lookup>,
    /// Lookups whose indices the graph computes. Each is checked as soon as its indices are ready.
    computed: Vec<Lookup>,
    /// Nodes with an invalid index, each with its original op and the error. The callback cannot cancel the whole
    /// graph, so such a node is changed to `GGML_OP_NONE` until the graph ends.
    disabled: RefCell<Vec<(Tensor, c_int, Error)>>,
}

impl IndexWatch {
    /// Collects the lookups that need checking. Call this before the scheduler allocates or modifies the graph.
    ///
    /// Fails if a node overwrites indices and no dependency orders that write relative to their use.
    pub fn new(graph: &Graph) -> Result<Self> {
        let nodes: Vec<_> = graph.nodes().filter(|_| graph.takes_indices()).map(|node| (node, node.span())).collect();
        for lookup in graph.lookups() {
            lookup.check_placement()?;
            let indices = lookup.indices.span();
            for (writer, _) in nodes.iter().filter(|(_, span)| span.overlaps(indices)) {
                let is_ordered = depends_on(&lookup.producer, writer)? || depends_on(writer, &lookup.node)?;
                require!(
                    "scheduler",
                    is_ordered,
                    "{writer:?} overwrites the indices of {:?}, and the scheduler may run the two in either order: \
                     take the indices from its result, or write to another tensor",
                    lookup.node
                );
            }
        }
        let unproved = graph.lookups().iter().filter(|lookup| !lookup.is_valid_by_construction).cloned();
        let (computed, given) = unproved.partition(|lookup| lookup.producer.is_computed());
        Ok(Self { given, computed, disabled: RefCell::default() })
    }

    pub fn check_inputs(&self) -> Result<()> {
        self.given.iter().try_for_each(Lookup::check)
    }

    /// The eval callback, whose user data must be this watch. `None` if no computed indices need checking.
    pub fn callback(&self) -> Option<Callback> {
        /// # Safety
        /// `watch` must point to a live `IndexWatch` that belongs to the calling thread.
        unsafe extern "C" fn after_node(node: *mut ggml_tensor, is_asking: bool, watch: *mut c_void) -> bool {
            // SAFETY: `Scheduler::compute` passes its own watch as the user data, and ggml runs the callback only
            // during that call, on the same thread.
            let watch = unsafe { &*watch.cast::<IndexWatch>() };
            let mut readers = watch.computed.iter().filter(|lookup| lookup.producer.as_raw() == node);
            if is_asking {
                return readers.next().is_some();
            }
            for lookup in readers {
                if let Err(error) = lookup.check() {
                    let op = replace_op(&lookup.node, NO_OPERATION);
                    watch.disabled.borrow_mut().push((lookup.node.clone(), op, error));
                }
            }
            true
        }
        (!self.computed.is_empty()).then_some(after_node)
    }

    /// Restores the disabled nodes after the graph has ended, and returns the error for the first invalid index.
    pub fn finish(&self) -> Result<()> {
        let mut outcome = Ok(());
        for (node, op, error) in self.disabled.take() {
            replace_op(&node, op);
            outcome = outcome.and(Err(error));
        }
        outcome
    }
}

/// Whether `source` is `tensor` itself or one of its direct or indirect sources.
fn depends_on(tensor: &Tensor, source: &Tensor) -> Result<bool> {
    Ok(tensor == source || in_order(&[tensor])?.contains(source))
}

/// Sets a node's op and returns the previous one. No backend may be computing the node.
fn replace_op(node: &Tensor, op: c_int) -> c_int {
    // SAFETY: the handle keeps the tensor alive, and only this thread modifies it. Both callers run while no backend is
    // computing the node: before the scheduler has submitted it, or after the graph has ended.
    unsafe { std::ptr::replace(&raw mut (*node.as_raw()).op, op) }
}
