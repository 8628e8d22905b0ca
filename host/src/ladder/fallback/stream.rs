//! The fallback backend's stream, which splits a graph into runs of consecutive nodes for the accelerator and the CPU.

use super::buffer::Mirrored;
use super::device::Pair;
use super::shadows::{Shadows, Side};
use super::{FallbackReason, FallbackReport, guarded, lock};
use ggml_plugin_sdk::{Error, Fallback, Graph, Node, Result, Stream, Tensor, ThreadPoolSettings, Threaded};
use std::cell::Cell;
use std::sync::{Arc, Mutex};

/// The state that each stream of an accelerator and CPU pair has for itself.
#[derive(Default)]
pub struct Settings {
    /// The operations that always run on the CPU, in upper case.
    pub deny: Vec<String>,
    pub report: Arc<Mutex<FallbackReport>>,
}

thread_local! {
    /// Passes the settings to the stream being opened, because ggml's `init_backend` takes only a string.
    static OPENING: Cell<Option<Settings>> = const { Cell::new(None) };
}

impl Settings {
    /// Gives these settings to the stream that `open` opens.
    pub fn apply_to<T>(self, open: impl FnOnce() -> T) -> T {
        OPENING.set(Some(self));
        let stream = open();
        OPENING.set(None);
        stream
    }
}

pub struct SplitStream {
    pair: Pair,
    settings: Settings,
    accelerator: Worker,
    cpu: Worker,
}

struct Worker {
    stream: Fallback,
    shadows: Shadows,
}

/// A node and its shadow on the side that computes it.
struct Step<'g> {
    node: Node<'g>,
    shadow: Node<'g>,
    op: &'static str,
    fell_back: Option<FallbackReason>,
}

impl Step<'_> {
    fn side(&self) -> Side {
        if self.fell_back.is_some() { Side::Cpu } else { Side::Accelerator }
    }

    /// Copies the node's stale operands to its side, and marks its outputs as written there. Returns the number of
    /// bytes copied.
    fn stage(&self) -> Result<u64> {
        let output = *self.node.output();
        // An output that is a view may overwrite only part of its byte range, so it must be up to date first too.
        let read = output.sources().chain(output.view_of().map(|_| output));
        // An optimizer step also writes to its sources, which hold the moments.
        let written = self.node.tensors().take(if self.op.starts_with("OPT_STEP") { usize::MAX } else { 1 });
        let mut moved = 0;
        for (tensor, buffer, start) in read.filter_map(mirrored) {
            moved += buffer.bring(self.side(), tensor, start)? as u64;
        }
        written.filter_map(mirrored).for_each(|(tensor, buffer, start)| buffer.written(self.side(), tensor, start));
        Ok(moved)
    }
}

fn mirrored(tensor: Tensor<'_>) -> Option<(Tensor<'_>, &Mirrored, usize)> {
    Mirrored::of(tensor).filter(|_| !tensor.is_empty()).map(|(buffer, start)| (tensor, buffer, start))
}

impl SplitStream {
    pub fn open(pair: &Pair) -> Result<Self> {
        let settings = OPENING.take().unwrap_or_default();
        let core = pair.hardware.core();
        let worker =
            |device, side| Ok(Worker { stream: Fallback::new(device)?, shadows: Shadows::new(core, Some(side)) });
        let accelerator = worker(&pair.accelerator, Side::Accelerator)?;
        Ok(Self { pair: pair.clone(), settings, accelerator, cpu: worker(&pair.cpu, Side::Cpu)? })
    }

    fn plan<'g>(&mut self, node: Node<'g>) -> Result<Step<'g>> {
        let operands = || node.tensors().filter(|tensor| !tensor.is_empty());
        if let Some(tensor) = operands().find(|tensor| tensor.address() == 0) {
            return Err(Error::Failed(format!("{tensor:?} has no memory: allocate the graph before computing it")));
        }
        // `ggml_op_desc` gives the specific name, such as `SILU` rather than `UNARY`.
        // SAFETY: the node is valid while borrowed, and the function returns a string literal of the core.
        let op = unsafe { ggml_plugin_abi::c_text((self.pair.op_description)(node.output().as_raw())) }
            .to_str()
            .unwrap_or("?");
        let names_it = |name: &String| name == op || name == node.name();
        // SAFETY: a `Step` is dropped at the end of `compute`, and the shadows are cleared only at the start of the
        // next.
        let shadow = unsafe { self.accelerator.shadows.node(&node) }?;
        let reason = if self.settings.deny.iter().any(names_it) {
            lock(&self.settings.report).unmatched_denials.retain(|name| !names_it(name));
            FallbackReason::Denied
        } else if operands().all(|tensor| tensor.buffer_type().is_some()) && self.pair.accelerator.can_compute(&shadow)
        {
            return Ok(Step { node, shadow, op, fell_back: None });
        } else if self.pair.accelerator.supports(&shadow) {
            FallbackReason::OutOfReach
        } else {
            FallbackReason::Unsupported
        };
        if let Some(tensor) = operands().find(|&tensor| Mirrored::of(tensor).is_none() && tensor.host_ptr().is_err()) {
            return Err(Error::Failed(format!(
                "{op} needs the CPU ({reason}), which cannot reach {tensor:?}: \
                 allocate that from the fallback backend, not from the accelerator"
            )));
        }
        // SAFETY: the CPU's shadows are also cleared only by the next `compute`, after this `Step` is dropped.
        Ok(Step { node, shadow: unsafe { self.cpu.shadows.node(&node) }?, op, fell_back: Some(reason) })
    }

    fn run<'g>(&mut self, graph: &mut Graph<'g>, steps: &[Step<'g>]) -> Result<()> {
        let moved = steps.iter().map(Step::stage).sum::<Result<u64>>()?;
        let on_cpu = steps[0].side() == Side::Cpu;
        let worker = if on_cpu { &mut self.cpu } else { &mut self.accelerator };
        worker.stream.compute(graph, &steps.iter().map(|step| step.shadow).collect::<Vec<_>>())?;
        let mut report = lock(&self.settings.report);
        *(if on_cpu { &mut report.bytes_to_cpu } else { &mut report.bytes_to_accelerator }) += moved;
        steps.iter().for_each(|step| report.count(step.op, step.fell_back));
        Ok(())
    }
}

impl Stream for SplitStream {
    fn compute(&mut self, graph: &mut Graph<'_>) -> Result<()> {
        self.accelerator.shadows.clear();
        self.cpu.shadows.clear();
        guarded(|| {
            // Link views as well as computed nodes, because some accelerators inspect the op of a source that is a
            // view.
            graph.tensors().try_for_each(|tensor| self.accelerator.shadows.link(tensor).map(drop))?;
            let steps = graph.nodes().map(|node| self.plan(node)).collect::<Result<Vec<_>>>()?;
            for run in steps.chunk_by(|a, b| a.side() == b.side()) {
                graph.check_abort()?;
                self.run(graph, run)?;
            }
            Ok(())
        })?
    }
}

impl Threaded for SplitStream {
    fn set_thread_count(&mut self, count: usize) -> Result<()> {
        self.accelerator.stream.set_thread_count(count);
        self.cpu.stream.set_thread_count(count);
        Ok(())
    }

    fn set_thread_pool(&mut self, settings: Option<&ThreadPoolSettings>) -> Result<()> {
        self.cpu.stream.set_thread_pool(settings);
        Ok(())
    }
}
