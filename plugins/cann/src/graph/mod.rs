//! Graph execution. Operators are launched one by one. If capture is on, a graph's second run instead captures them as
//! an ACL graph, which that run and later ones replay.

mod cache;
mod key;

use crate::acl::{CaptureError, Queue, Recording};
use crate::counters;
use crate::device::Shared;
use crate::ops::{self, Launcher, RopeTables, Scratch};
use cache::{Cache, Lookup};
use ggml_plugin_sdk::{Error, Graph, Node, Result};
use key::Key;

/// One stream's cache of captured ACL graphs.
pub type Recordings = Cache<Key, Recording>;

/// The parts of a stream that running a graph needs.
pub struct Runner<'a> {
    pub device: &'a Shared,
    pub queue: &'a Queue,
    pub scratch: &'a mut Scratch,
    pub recordings: &'a mut Recordings,
}

impl Runner<'_> {
    /// Enqueues the graph. It is split into segments wherever a ROPE node's positions or frequency factors are computed
    /// by the graph itself, because the host must read them to build the RoPE tables.
    pub fn run(&mut self, graph: &Graph<'_>) -> Result<()> {
        let nodes: Vec<_> = graph.nodes().collect();
        let mut rest = &nodes[..];
        while !rest.is_empty() {
            let (segment, later) = rest.split_at(RopeTables::segment_len(rest));
            self.run_segment(segment)?;
            counters::NODES.add(segment.len());
            rest = later;
        }
        Ok(())
    }

    /// Uploads the RoPE tables for `nodes`, then replays or launches the nodes with no further input from the host.
    fn run_segment(&mut self, nodes: &[Node<'_>]) -> Result<()> {
        let tables = RopeTables::upload(nodes, self.queue, self.scratch, self.recordings)?;
        if self.device.settings.capture && ops::can_capture(nodes, self.device) {
            let key = Key::of(nodes);
            if matches!(self.recordings.look_up(&key), Lookup::Repeated) {
                let recording = self.capture(nodes, &tables)?;
                self.recordings.insert(key.clone(), recording);
            }
            if let Some(recording) = self.recordings.get(&key) {
                return self.queue.replay(recording).inspect(|()| counters::GRAPHS_REPLAYED.add(1));
            }
        }
        counters::GRAPHS_LAUNCHED.add(1);
        let mut launcher = Launcher::new(self.queue, self.scratch, &tables, Some(self.recordings));
        ops::launch_all(nodes, self.device, &mut launcher)
    }

    /// Captures the nodes without running them. `None` if the capture failed but they can still be launched directly.
    fn capture(&mut self, nodes: &[Node<'_>], tables: &RopeTables<'_>) -> Result<Option<Recording>> {
        // Caching the new recording may evict an older one, whose replay must have finished by then.
        self.queue.synchronize()?;
        let mut launcher = Launcher::new(self.queue, self.scratch, tables, None);
        match self.queue.capture(|| ops::launch_all(nodes, self.device, &mut launcher)) {
            Ok(recording) => {
                counters::GRAPHS_CAPTURED.add(1);
                Ok(Some(recording))
            }
            Err(CaptureError::Declined(why)) => {
                log::warn!("{}: a graph could not be captured, and runs without: {why}", self.device.name());
                Ok(None)
            }
            Err(CaptureError::Stuck(why)) => Err(Error::DeviceLost(why.to_string())),
        }
    }
}
