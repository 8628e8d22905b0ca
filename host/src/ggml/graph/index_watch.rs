//! Checking indices under the core's scheduler, which may reorder nodes and copies their sources between devices.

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

/// `ggml_backend_sched_eval_callback`. It is asked whether to stop after a node, and called again at each stop.
pub(super) type Callback = unsafe extern "C" fn(*mut ggml_tensor, bool, *mut c_void) -> bool;

pub(super) struct IndexWatch {
    /// Their indices are inputs, which are checked before the graph starts.
    given: Vec<Lookup>,
    /// Their indices are checked as soon as they are computed.
    computed: Vec<Lookup>,
    /// The scheduler cannot be stopped, so a node with a bad index has its operation taken away until the graph ends.
    disabled: RefCell<Vec<(Tensor, c_int, Error)>>,
}

impl IndexWatch {
    /// For a graph that the scheduler has not allocated or changed yet.
    pub fn new(graph: &Graph) -> Result<Self> {
        let nodes: Vec<_> = graph.nodes().filter(|_| graph.takes_indices()).map(|node| (node, node.span())).collect();
        for lookup in graph.lookups() {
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

    /// The scheduler's callback, whose user data is this watch. `None` where the graph need not stop.
    pub fn callback(&self) -> Option<Callback> {
        unsafe extern "C" fn after_node(node: *mut ggml_tensor, is_asking: bool, watch: *mut c_void) -> bool {
            // SAFETY: the user data is a watch that outlives the computation.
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

    /// After the graph has ended: restores the disabled nodes, and gives the first bad index.
    pub fn finish(&self) -> Result<()> {
        let mut outcome = Ok(());
        for (node, op, error) in self.disabled.take() {
            replace_op(&node, op);
            outcome = outcome.and(Err(error));
        }
        outcome
    }
}

/// A tensor counts as depending on itself.
fn depends_on(tensor: &Tensor, source: &Tensor) -> Result<bool> {
    Ok(tensor == source || in_order(&[tensor])?.contains(source))
}

fn replace_op(node: &Tensor, op: c_int) -> c_int {
    // SAFETY: a live tensor, which only this thread changes, and which no backend is computing.
    unsafe { std::ptr::replace(&raw mut (*node.as_raw()).op, op) }
}
