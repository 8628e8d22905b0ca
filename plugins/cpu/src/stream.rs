//! The stream, which divides a graph between this backend's kernels and the fallback, and chooses the thread pool.

use crate::Shared;
use crate::counters::Counter;
use crate::plan::{Plan, Workspace};
use crate::pool::Pool;
use crate::trials::Trials;
use ggml_plugin_sdk::{Fallback, Graph, Node, Result, Stream, ThreadPoolSettings, Threaded, default_thread_count, log};
use std::sync::Arc;

/// A stream of [`CpuDevice`](crate::CpuDevice), with its threads and scratch memory.
pub struct CpuStream {
    shared: Arc<Shared>,
    thread_count: usize,
    settings: Option<Arc<ThreadPoolSettings>>,
    pool: Pool,
    workspace: Workspace,
    trials: Trials,
    /// Opened only when first needed, so that most applications never start the fallback's threads.
    fallback: Option<Fallback>,
}

impl CpuStream {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        let (pool, workspace, trials) = Default::default();
        Self { shared, thread_count: default_thread_count(), settings: None, pool, workspace, trials, fallback: None }
    }

    fn threads(&self) -> usize {
        self.thread_count.min(self.settings.as_ref().map_or(usize::MAX, |settings| settings.max_threads))
    }

    fn fallback(&mut self) -> Result<&mut Fallback> {
        let fallback = match self.fallback.take() {
            Some(fallback) => fallback,
            None => {
                let mut fallback = Fallback::new(&self.shared.fallback)?;
                fallback.set_thread_pool(self.settings.as_deref());
                fallback
            }
        };
        let (threads, fallback) = (self.threads(), self.fallback.insert(fallback));
        fallback.set_thread_count(threads);
        Ok(fallback)
    }

    fn plan<'g>(&mut self, graph: &Graph<'g>, nodes: &[Node<'g>]) -> Result<Plan> {
        let mut plan = Plan::new(self.threads());
        self.shared.engine.plan(graph, nodes, &mut plan, &self.shared, &mut self.trials)?;
        self.shared.counters.add(Counter::Own, nodes.len());
        Ok(plan)
    }

    fn compute_on_pool<'g>(&mut self, graph: &Graph<'g>, nodes: &[Node<'g>]) -> Result<()> {
        let execution = Arc::new(self.plan(graph, nodes)?.prepare(&mut self.workspace)?);
        self.pool.start(&execution, self.settings.as_ref());
        execution.lead(|| graph.check_abort())
    }

    /// Runs our nodes on the stock plugin's threads. If two thread pools alternated within a graph, the idle pool would
    /// spin on the cores that the working pool needs.
    fn compute_on_borrowed_threads<'g>(&mut self, graph: &Graph<'g>, nodes: &[Node<'g>]) -> Result<()> {
        let execution = self.plan(graph, nodes)?.prepare(&mut self.workspace)?;
        let lead = || execution.lead(|| graph.check_abort());
        if execution.threads() == 1 {
            return lead();
        }
        self.shared.counters.add(Counter::BorrowedRuns, 1);
        self.fallback()?.broadcast_with(lead, &|| execution.help())?
    }
}

impl Stream for CpuStream {
    fn compute(&mut self, graph: &mut Graph<'_>) -> Result<()> {
        self.shared.counters.add(Counter::Trials, self.trials.begin_graph());
        let nodes: Vec<_> = graph.nodes().collect();
        let own: Vec<_> = nodes.iter().map(|node| self.shared.engine.accepts(node, &self.shared.fallback)).collect();
        // Only a stock plugin, which has a path, can lend its threads. It also knows how to place them on NUMA nodes.
        let borrows = self.shared.fallback.path().is_some() && (own.contains(&false) || self.shared.is_numa());
        let mut rest = nodes.as_slice();
        for run in own.chunk_by(|a, b| a == b) {
            let nodes = rest.split_off(..run.len()).expect("a flag for each node");
            graph.check_abort()?;
            if run[0] && !borrows {
                self.compute_on_pool(graph, nodes)?;
                continue;
            }
            self.pool.stop_spinning();
            if run[0] {
                self.compute_on_borrowed_threads(graph, nodes)?;
            } else {
                self.shared.counters.add(Counter::HandedOver, nodes.len());
                nodes.iter().for_each(|node| log::debug!("CPU: handing over {node}"));
                self.fallback()?.compute(graph, nodes)?;
            }
        }
        Ok(())
    }
}

impl Threaded for CpuStream {
    fn set_thread_count(&mut self, count: usize) -> Result<()> {
        self.thread_count = count;
        Ok(())
    }

    fn set_thread_pool(&mut self, settings: Option<&ThreadPoolSettings>) -> Result<()> {
        self.settings = settings.cloned().map(Arc::new);
        if let Some(fallback) = &mut self.fallback {
            fallback.set_thread_pool(settings);
        }
        Ok(())
    }
}
