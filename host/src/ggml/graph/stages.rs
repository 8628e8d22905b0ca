//! Splits a graph into stages where it computes row or expert indices, so that a stream can validate the indices before
//! the next stage uses them.

use super::arena::raw_context;
use super::lookup::Lookup;
use super::{Graph, Tensor};
use crate::Result;
use crate::ggml::runtime::Owned;
use ggml_plugin_abi::sys::{ggml_cgraph, ggml_context};
use std::collections::HashMap;

/// Consecutive nodes whose indices can all be checked before the first of them runs.
pub(crate) struct Stage {
    raw: *mut ggml_cgraph,
    /// The context that holds `raw`. `None` if the stage is the whole graph.
    _memory: Option<Owned<ggml_context>>,
    _graph: Graph,
    lookups: Vec<Lookup>,
}

impl Stage {
    pub fn as_raw(&self) -> *mut ggml_cgraph {
        self.raw
    }

    /// Validates the indices that this stage uses. All earlier stages must have finished.
    pub fn check_indices(&self) -> Result<()> {
        self.lookups.iter().try_for_each(Lookup::check)
    }
}

impl Graph {
    /// Splits the graph into stages. Most graphs need only one. Every tensor must be allocated.
    pub(crate) fn stages(&self) -> Result<Vec<Stage>> {
        let nodes = self.nodes_as_run();
        let lookups: HashMap<_, _> = self.lookups().iter().map(|lookup| (lookup.node.as_raw(), lookup)).collect();
        let spans: Vec<_> = nodes.iter().map(|node| node.is_computed().then(|| node.span())).collect();
        let (mut stages, mut start, mut to_check) = (Vec::new(), 0, Vec::new());
        for (position, node) in nodes.iter().enumerate() {
            let Some(&lookup) = lookups.get(&node.as_raw()) else { continue };
            lookup.check_placement()?;
            // Find the last writer by address rather than by dependency: a CPY into the indices changes them too, and
            // so does a result that the allocator placed in the same memory.
            let indices = lookup.indices.span();
            let last_writer = spans[..position].iter().rposition(|span| span.is_some_and(|it| it.overlaps(indices)));
            if last_writer.is_some_and(|writer| lookup.is_valid_by_construction && nodes[writer] == lookup.producer) {
                continue;
            }
            if last_writer.is_some_and(|writer| writer >= start) {
                stages.push(self.stage_of(&nodes[start..position], std::mem::take(&mut to_check))?);
                start = position;
            }
            to_check.push(lookup.clone());
        }
        stages.push(match start {
            0 => Stage { raw: self.as_raw(), _memory: None, _graph: self.clone(), lookups: to_check },
            _ => self.stage_of(&nodes[start..], to_check)?,
        });
        Ok(stages)
    }

    /// The nodes in the order of the raw `ggml_cgraph`, which a backend may have reordered under a scheduler.
    fn nodes_as_run(&self) -> Vec<Tensor> {
        let known: HashMap<_, _> = self.tensors().iter().map(|tensor| (tensor.as_raw(), tensor)).collect();
        let api = self.tensors()[0].core().api();
        // SAFETY: `self` keeps the graph alive, and every index is below its node count.
        let raw_nodes = unsafe {
            (0..(api.ggml_graph_n_nodes)(self.as_raw())).map(|index| (api.ggml_graph_node)(self.as_raw(), index))
        };
        raw_nodes.map(|raw| known[&raw].clone()).collect()
    }

    /// Builds a stage from `nodes`. Its graph has no use counts, so no backend fuses away a result that a later stage
    /// reads.
    fn stage_of(&self, nodes: &[Tensor], lookups: Vec<Lookup>) -> Result<Stage> {
        let core = nodes[0].core();
        let api = core.api();
        // SAFETY: the context is sized for a graph of `nodes.len()` nodes, and exactly that many are added. The stage
        // keeps the context and the nodes alive.
        unsafe {
            let memory = raw_context(core, (api.ggml_graph_overhead_custom)(nodes.len(), false))?;
            let raw = (api.ggml_new_graph_custom)(memory.get(), nodes.len(), false);
            nodes.iter().for_each(|node| (api.ggml_graph_add_node)(raw, node.as_raw()));
            Ok(Stage { raw, _memory: Some(memory), _graph: self.clone(), lookups })
        }
    }
}
