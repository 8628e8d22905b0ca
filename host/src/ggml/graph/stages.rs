//! Cutting a graph where it computes indices, so that a stream can check them before they are used.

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
    /// `None` when the stage is the whole graph.
    _memory: Option<Owned<ggml_context>>,
    _graph: Graph,
    lookups: Vec<Lookup>,
}

impl Stage {
    pub fn as_raw(&self) -> *mut ggml_cgraph {
        self.raw
    }

    /// The stages before it must have finished.
    pub fn check_indices(&self) -> Result<()> {
        self.lookups.iter().try_for_each(Lookup::check)
    }
}

impl Graph {
    /// Most graphs are one stage. Every tensor has memory.
    pub(crate) fn stages(&self) -> Result<Vec<Stage>> {
        let nodes = self.nodes_as_run();
        let lookups: HashMap<_, _> = self.lookups().iter().map(|lookup| (lookup.node.as_raw(), lookup)).collect();
        let spans: Vec<_> = nodes.iter().map(|node| node.is_computed().then(|| node.span())).collect();
        let (mut stages, mut start, mut to_check) = (Vec::new(), 0, Vec::new());
        for (position, node) in nodes.iter().enumerate() {
            let Some(&lookup) = lookups.get(&node.as_raw()) else { continue };
            // By address: a copy into the indices, or a result that was placed over them, changes them too.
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

    /// In the order of the core's graph, which a backend may have changed under a scheduler.
    fn nodes_as_run(&self) -> Vec<Tensor> {
        let known: HashMap<_, _> = self.tensors().iter().map(|tensor| (tensor.as_raw(), tensor)).collect();
        let api = self.tensors()[0].core().api();
        // SAFETY: a live graph, asked only for the nodes that it counts.
        let raw_nodes = unsafe {
            (0..(api.ggml_graph_n_nodes)(self.as_raw())).map(|index| (api.ggml_graph_node)(self.as_raw(), index))
        };
        raw_nodes.map(|raw| known[&raw].clone()).collect()
    }

    /// The stage's graph has no use counts, so no backend fuses away a result that a later stage reads.
    fn stage_of(&self, nodes: &[Tensor], lookups: Vec<Lookup>) -> Result<Stage> {
        let core = nodes[0].core();
        let api = core.api();
        // SAFETY: the context has room for the graph, and the graph for the nodes, which the stage keeps alive.
        unsafe {
            let memory = raw_context(core, (api.ggml_graph_overhead_custom)(nodes.len(), false))?;
            let raw = (api.ggml_new_graph_custom)(memory.get(), nodes.len(), false);
            nodes.iter().for_each(|node| (api.ggml_graph_add_node)(raw, node.as_raw()));
            Ok(Stage { raw, _memory: Some(memory), _graph: self.clone(), lookups })
        }
    }
}
