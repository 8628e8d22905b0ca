//! Compute graphs: building them in topological order, and checking that a device can run them.

use super::Tensor;
use super::arena::raw_context;
use super::lookup::Lookup;
use crate::error::require;
use crate::ggml::runtime::Owned;
use crate::{Device, Error, Result};
use ggml_plugin_abi::sys::{ggml_cgraph, ggml_context};
use std::collections::HashSet;
use std::fmt;
use std::rc::Rc;

/// A compute graph (`ggml_cgraph`): the operations needed to compute a set of outputs.
#[derive(Clone)]
pub struct Graph(Rc<Inner>);

struct Inner {
    raw: *mut ggml_cgraph,
    _memory: Owned<ggml_context>,
    /// Every tensor, in topological order.
    tensors: Vec<Tensor>,
    /// The nodes that use row or expert indices.
    lookups: Vec<Lookup>,
}

impl Graph {
    /// Builds the graph of everything that `outputs` depend on. The operations for earlier outputs run first.
    pub fn new(outputs: &[&Tensor]) -> Result<Self> {
        require!("graph", !outputs.is_empty(), "a graph needs an output");
        let tensors = in_order(outputs)?;
        outputs.iter().for_each(|output| output.mark_output());
        let core = outputs[0].core();
        let api = core.api();
        // SAFETY: the context is sized for a graph of `tensors.len()` nodes, and `tensors` includes every source, so
        // the graph cannot overflow. `Inner` keeps the context and the tensors alive.
        let (raw, memory) = unsafe {
            let memory = raw_context(core, (api.ggml_graph_overhead_custom)(tensors.len(), false))?;
            let raw = (api.ggml_new_graph_custom)(memory.get(), tensors.len(), false);
            // Add the tensors in topological order, so that ggml's recursion stays shallow however deep the graph is.
            tensors.iter().for_each(|tensor| (api.ggml_build_forward_expand)(raw, tensor.as_raw()));
            (raw, memory)
        };
        let lookups = tensors.iter().filter_map(Lookup::of).collect();
        Ok(Self(Rc::new(Inner { raw, _memory: memory, tensors, lookups })))
    }

    /// The raw graph, for calling ggml's C functions.
    pub fn as_raw(&self) -> *mut ggml_cgraph {
        self.0.raw
    }

    /// Every input, view and result in the graph, in topological order.
    pub fn tensors(&self) -> &[Tensor] {
        &self.0.tensors
    }

    /// The tensors that a backend has to compute, in order. Inputs and plain views are omitted.
    pub fn nodes(&self) -> impl Iterator<Item = &Tensor> {
        self.tensors().iter().filter(|tensor| tensor.is_computed())
    }

    /// Checks that every tensor is allocated in a buffer type that `device` supports, and that it supports every node.
    pub(crate) fn check_runs_on(&self, device: &Device) -> Result<()> {
        self.check_unscheduled()?;
        for tensor in self.tensors() {
            let buffer_type = tensor.buffer_type()?;
            if !device.supports_buffer_type(&buffer_type)? {
                return Err(Error::unsupported(device.name(), format!("{tensor} in {}", buffer_type.name())));
            }
        }
        for node in self.nodes() {
            if !device.supports(node)? {
                return Err(Error::unsupported(device.name(), node.describe()));
            }
        }
        Ok(())
    }

    /// Fails if a scheduler has replaced a source of any node with its own copy. Only that scheduler can compute it.
    pub(super) fn check_unscheduled(&self) -> Result<()> {
        self.tensors().iter().try_for_each(|tensor| sources_of(tensor).map(drop))
    }

    /// Whether any node selects rows or experts by index.
    pub(crate) fn takes_indices(&self) -> bool {
        !self.0.lookups.is_empty()
    }

    pub(super) fn lookups(&self) -> &[Lookup] {
        &self.0.lookups
    }
}

impl Tensor {
    /// The operation with its operands, such as `MUL_MAT of Q4_0[64, 8], F32[64]`.
    pub(crate) fn describe(&self) -> String {
        let sources: Vec<_> = self.sources().unwrap_or_default().iter().map(Self::to_string).collect();
        format!("{} of {}", self.op_name(), sources.join(", "))
    }
}

fn sources_of(tensor: &Tensor) -> Result<Vec<Tensor>> {
    let taken =
        || Error::invalid("graph", format!("{tensor:?} was given to a scheduler, and only that can compute it"));
    tensor.sources().ok_or_else(taken)
}

/// The outputs and everything that they depend on, in topological order.
pub(super) fn in_order(outputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    let (mut order, mut seen) = (Vec::new(), HashSet::new());
    let mut stack: Vec<_> = outputs.iter().rev().map(|&output| (output.clone(), false)).collect();
    while let Some((tensor, sources_done)) = stack.pop() {
        if sources_done {
            order.push(tensor);
        } else if seen.insert(tensor.as_raw()) {
            let sources = sources_of(&tensor)?;
            stack.push((tensor, true));
            stack.extend(sources.into_iter().rev().map(|source| (source, false)));
        }
    }
    Ok(order)
}

impl Tensor {
    /// The byte offset of each block, in logical element order. In an unquantized type, a block is one element.
    pub(crate) fn block_offsets(&self) -> impl Iterator<Item = usize> + use<> {
        let (mut shape, strides) = (self.shape(), self.strides());
        shape[0] /= self.type_info().block_len();
        (0..shape.iter().product()).map(move |mut index: usize| {
            let steps = shape.iter().zip(strides).map(|(extent, stride)| {
                let step = index % extent * stride;
                index /= extent;
                step
            });
            steps.sum()
        })
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.nodes()).finish()
    }
}
