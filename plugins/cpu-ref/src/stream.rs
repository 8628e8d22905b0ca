//! The stream, which computes a graph's nodes one at a time.

use crate::job::Job;
use crate::ops;
use crate::threads::Threads;
use ggml_plugin_sdk::{Error, Graph, Result, Stream, ThreadPoolSettings, Threaded};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// ggml's default thread count, used until the application sets one.
const DEFAULT_THREADS: usize = 4;

/// A stream of `CPU-ref`. It is synchronous: a graph has been computed when the call returns.
#[derive(Debug)]
pub struct ReferenceStream {
    thread_count: usize,
    pool_size: usize,
    computed_nodes: Arc<AtomicU64>,
}

impl ReferenceStream {
    pub(crate) fn new(computed_nodes: Arc<AtomicU64>) -> Self {
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        Self { thread_count: DEFAULT_THREADS.min(processors), pool_size: usize::MAX, computed_nodes }
    }
}

impl Stream for ReferenceStream {
    fn compute(&mut self, graph: &mut Graph<'_>) -> Result<()> {
        let threads = Threads(self.thread_count.min(self.pool_size));
        for node in graph.nodes() {
            graph.check_abort()?;
            if !ops::supports(&node) {
                return Err(Error::unsupported(&node));
            }
            ops::compute(Job { graph, output: node.output(), threads }, &node).map_err(|error| match error {
                Error::Failed(why) => Error::Failed(format!("{why}, in {node}")),
                other => other,
            })?;
            self.computed_nodes.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }
}

impl Threaded for ReferenceStream {
    fn set_thread_count(&mut self, count: usize) -> Result<()> {
        self.thread_count = count;
        Ok(())
    }

    fn set_thread_pool(&mut self, settings: Option<&ThreadPoolSettings>) -> Result<()> {
        self.pool_size = settings.map_or(usize::MAX, |settings| settings.max_threads);
        Ok(())
    }
}
