//! Chooses the fastest prefetch strategy by timing the application's own matmuls.
//!
//! The strategies differ in speed by 25% or more, and the best depends on the CPU and the matrix shape. So for each
//! kind of matmul, every strategy is timed once per round: rounds are frequent at first, and then rare.

use crate::kernels::matmul::Prefetch;
use ggml_plugin_sdk::{Type, log};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

/// The first is the default until timings show that another is faster.
const STRATEGIES: [Prefetch; 3] = [Prefetch::Near, Prefetch::Unaided, Prefetch::Chunks];

/// How many recent timings are kept for each strategy.
const SAMPLES: usize = 5;

/// The pause between rounds of trials doubles until it reaches this many matmuls.
const LONGEST_PAUSE: usize = 512;

/// A class of similar matmuls that share one choice of strategy. Sizes are rounded up to powers of two, which bounds
/// the number of classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub ty: Type,
    pub is_repacked: bool,
    /// Fusion changes the cost, and a layer may have both fused and unfused matmuls of one size.
    pub is_fused: bool,
    pub row_bytes: usize,
    pub row_stride: usize,
    pub rows: usize,
    pub inputs: usize,
    pub threads: usize,
}

/// The time spent and the bytes of weights read, summed over all tasks of one matmul.
#[derive(Default)]
pub struct Timing {
    nanoseconds: AtomicU64,
    bytes: AtomicU64,
}

impl Timing {
    /// Records a task that began at `start`, ends now, and read `bytes` of weights.
    pub fn add(&self, start: Instant, bytes: usize) {
        self.nanoseconds.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }
}

/// The trials so far for one kind of matmul.
#[derive(Default)]
struct History {
    /// The number of the first graph with this kind of matmul. That graph is not timed, because page faults on the
    /// model's weights dominate it.
    first_graph: u64,
    trials: usize,
    /// How many matmuls remain before the next trial.
    pause: usize,
    /// Each strategy's recent timings in nanoseconds per byte, oldest first.
    costs: [Vec<f32>; STRATEGIES.len()],
    /// The index of the fastest strategy, cached so that planning does not sort the timings.
    fastest: usize,
}

impl History {
    /// The index of the strategy to time on the next matmul, or `None` during a pause.
    fn next_trial(&mut self) -> Option<usize> {
        if self.pause > 0 {
            self.pause -= 1;
            return None;
        }
        let (round, turn) = (self.trials / STRATEGIES.len(), self.trials % STRATEGIES.len());
        self.trials += 1;
        if turn + 1 == STRATEGIES.len() {
            self.pause = 1 << round.min(LONGEST_PAUSE.ilog2() as usize);
        }
        // Rotate the order in each round, so that no strategy is always timed on the same matrix of a layer.
        Some((round + turn) % STRATEGIES.len())
    }

    fn record(&mut self, strategy: usize, cost: f32) {
        if self.costs[strategy].len() == SAMPLES {
            self.costs[strategy].remove(0);
        }
        self.costs[strategy].push(cost);
        let usual = self.typical_costs();
        self.fastest = (0..STRATEGIES.len()).min_by(|&a, &b| usual[a].total_cmp(&usual[b])).unwrap_or_default();
    }

    /// The lower quartile of each strategy's timings. Preemption only ever adds time, so the low values are reliable.
    fn typical_costs(&self) -> [f32; STRATEGIES.len()] {
        self.costs.clone().map(|mut costs| {
            costs.sort_by(f32::total_cmp);
            costs.get(costs.len().saturating_sub(1) / 4).copied().unwrap_or(f32::INFINITY)
        })
    }
}

/// One stream's timings of the prefetch strategies.
#[derive(Default)]
pub struct Trials {
    history: HashMap<Kind, History>,
    graphs: u64,
    running: Vec<(Kind, usize, Arc<Timing>)>,
}

impl Trials {
    /// The strategy for the next matmul of this kind. For a trial, also the `Timing` that its tasks must add to.
    pub fn choose(&mut self, kind: Kind) -> (Prefetch, Option<Arc<Timing>>) {
        let first_graph = self.graphs;
        let history = self.history.entry(kind).or_insert_with(|| History { first_graph, ..Default::default() });
        let trial = if history.first_graph < self.graphs { history.next_trial() } else { None };
        let Some(strategy) = trial else { return (STRATEGIES[history.fastest], None) };
        let timing = Arc::new(Timing::default());
        self.running.push((kind, strategy, timing.clone()));
        (STRATEGIES[strategy], Some(timing))
    }

    /// Records the previous graph's timings and returns their number. A matmul that was aborted before any of its tasks
    /// ran has none.
    pub fn begin_graph(&mut self) -> usize {
        self.graphs += 1;
        let mut timed = 0;
        for (kind, strategy, timing) in self.running.drain(..) {
            if let bytes @ 1.. = timing.bytes.load(Relaxed) {
                let cost = timing.nanoseconds.load(Relaxed) as f32 / bytes as f32;
                self.history.entry(kind).or_default().record(strategy, cost);
                timed += 1;
            }
        }
        timed
    }
}

/// Logs the measured speeds, which help to explain performance on an unfamiliar CPU.
impl Drop for Trials {
    fn drop(&mut self) {
        for (kind, history) in self.history.iter().filter(|(_, history)| history.trials > 0) {
            let speeds = history.typical_costs().map(f32::recip);
            log::debug!("CPU: a thread reads {speeds:.1?} GB/s with {STRATEGIES:?} for {kind:?}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PER_GRAPH: usize = 32;

    /// Simulates some graphs and returns the strategy chosen for each matmul. Every seventh timing is ten times too
    /// long. In the first graph page faults dominate, and make `Chunks` look slightly faster than the rest.
    fn strategies(trials: &mut Trials, ty: Type, fastest: Prefetch, graphs: usize) -> Vec<Prefetch> {
        let (row_bytes, row_stride, rows) = (1024, 1024, 1024);
        let kind = Kind { ty, is_repacked: false, is_fused: false, row_bytes, row_stride, rows, inputs: 1, threads: 2 };
        let (mut timed, mut strategies) = (0, Vec::new());
        for graph in 0..graphs {
            trials.begin_graph();
            for _ in 0..PER_GRAPH {
                let (strategy, timing) = trials.choose(kind);
                strategies.push(strategy);
                let Some(timing) = timing else { continue };
                timed += 1;
                let usual = if strategy == fastest { 100 } else { 120 } * if timed % 7 == 0 { 10 } else { 1 };
                let cost = if graph == 0 { 900 - u64::from(strategy == Prefetch::Chunks) } else { usual };
                timing.nanoseconds.store(cost * timed, Relaxed);
                timing.bytes.store(1000 * timed, Relaxed);
            }
        }
        strategies
    }

    fn share(strategies: &[Prefetch], strategy: Prefetch) -> f32 {
        strategies.iter().filter(|&&taken| taken == strategy).count() as f32 / strategies.len() as f32
    }

    #[test]
    fn each_kind_settles_on_its_own_fastest_strategy_despite_interruptions() {
        let mut trials = Trials::default();
        for (ty, fastest) in [Type::F32, Type::F16, Type::Q4_0].into_iter().zip(STRATEGIES) {
            let strategies = strategies(&mut trials, ty, fastest, 200);
            assert!(share(&strategies[2 * PER_GRAPH..12 * PER_GRAPH], fastest) > 0.95, "{fastest:?} at once");
            assert!(share(&strategies[20 * PER_GRAPH..], fastest) > 0.99, "{fastest:?} in the long run");
        }
    }

    #[test]
    fn a_choice_is_undone_when_another_strategy_has_become_faster() {
        let mut trials = Trials::default();
        strategies(&mut trials, Type::F16, Prefetch::Unaided, 20);
        assert!(
            share(&strategies(&mut trials, Type::F16, Prefetch::Chunks, 200)[80 * PER_GRAPH..], Prefetch::Chunks)
                > 0.99
        );
    }
}
