//! Running a graph: operator by operator the first time, and from a recording once it comes again.

mod cache;
mod key;

use crate::acl::{CaptureError, Queue, Recording};
use crate::counters;
use crate::device::Shared;
use crate::ops::{self, Launcher, RopeTables, Scratch};
use cache::{Cache, Lookup};
use ggml_plugin_sdk::{Error, Graph, Node, Result};
use key::Key;

/// A stream's recorded graphs.
pub type Recordings = Cache<Key, Recording>;

pub struct Runner<'a> {
    pub device: &'a Shared,
    pub queue: &'a Queue,
    pub scratch: &'a mut Scratch,
    pub recordings: &'a mut Recordings,
}

impl Runner<'_> {
    pub fn run(&mut self, graph: &Graph<'_>) -> Result<()> {
        let nodes: Vec<_> = graph.nodes().collect();
        let mut rest = &nodes[..];
        while !rest.is_empty() {
            let (segment, later) = rest.split_at(RopeTables::reach(rest));
            self.run_segment(segment)?;
            counters::NODES.add(segment.len());
            rest = later;
        }
        Ok(())
    }

    /// Runs nodes that need nothing from the host once they have started.
    fn run_segment(&mut self, nodes: &[Node<'_>]) -> Result<()> {
        let tables = RopeTables::upload(nodes, self.queue, self.scratch, self.recordings)?;
        if self.device.settings.capture {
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
        ops::launch_all(nodes, self.device.chip, &mut launcher)
    }

    /// `None` when the nodes cannot be recorded, but can still be launched.
    fn capture(&mut self, nodes: &[Node<'_>], tables: &RopeTables<'_>) -> Result<Option<Recording>> {
        // The recording that this one evicts may still be running.
        self.queue.synchronize()?;
        let mut launcher = Launcher::new(self.queue, self.scratch, tables, None);
        match self.queue.capture(|| ops::launch_all(nodes, self.device.chip, &mut launcher)) {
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
