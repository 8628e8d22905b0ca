//! Letting the plugin reorder a graph before it is allocated, which Vulkan and CUDA do to fuse and overlap nodes.

use super::describe::{Described, Purpose};
use super::{send_tensors, update_usages};
use crate::protocol::{Answer, Command, Order, Record};
use crate::proxy::stream::RemoteStream;
use ggml_plugin_sdk::{GraphEditor, Result, log};
use rustc_hash::FxHashMap;

/// At this many tensors in the graphs whose order is known, all orders are forgotten.
const MAX_KNOWN_TENSORS: usize = 1 << 15;

/// The plugin's orders for recent graphs. An application that builds its graph anew for each token asks for the same.
#[derive(Default)]
pub struct Orders {
    known: FxHashMap<(Vec<Record>, Vec<u32>), Order>,
    tensor_count: usize,
    /// The plugin has answered that it does not optimize.
    is_unneeded: bool,
}

impl RemoteStream {
    pub fn optimize(&mut self, editor: &mut GraphEditor<'_>) -> Result<()> {
        let (graph, orders) = (editor.graph(), &self.graphs.orders);
        let described = (!orders.is_unneeded).then(|| Described::new(self, graph, Purpose::Optimize).ok()).flatten();
        // An order of only some of the nodes would say nothing about the others.
        let is_whole = |it: &Described<'_>| !it.nodes.is_empty() && it.nodes.len() == graph.tensors().count();
        let Some(mut described) = described.filter(is_whole) else { return Ok(()) };
        let order = self.order_of(&mut described)?;
        let tensor = |index: u32| described.tensors.get(index as usize).copied();
        let nodes = Vec::from_iter(order.nodes.iter().filter_map(|&node| tensor(node)));
        if !nodes.is_empty()
            && let Err(error) = editor.reorder(&nodes)
        {
            log::debug!("the plugin's order of a graph is ignored: {error}");
        }
        for (kept, until) in order.keep_alive.iter().filter_map(|&(kept, until)| tensor(kept).zip(tensor(until))) {
            editor.keep_alive(kept, until);
        }
        Ok(())
    }

    fn order_of(&mut self, described: &mut Described<'_>) -> Result<Order> {
        let (orders, key) =
            (&mut self.graphs.orders, (std::mem::take(&mut described.records), described.nodes.clone()));
        if let Some(order) = orders.known.get(&key) {
            return Ok(order.clone());
        }
        let order = self.session.with(|link| {
            update_usages(link, &described.buffers)?;
            send_tensors(link, key.0.clone())?;
            let pick = |answer| if let Answer::Order(order) = answer { Some(order) } else { None };
            link.call(&Command::Optimize { stream: self.id, nodes: key.1.clone() }, pick)
        })?;
        if orders.tensor_count > MAX_KNOWN_TENSORS {
            *orders = Orders::default();
        }
        (orders.tensor_count, orders.is_unneeded) = (orders.tensor_count + key.0.len(), order.nodes.is_empty());
        Ok(orders.known.entry(key).or_insert(order).clone())
    }
}
