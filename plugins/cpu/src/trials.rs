//! Finding out, by timing the application's own products, how this machine streams weights fastest.
//!
//! The ways differ by a quarter and more, and which is fastest depends on the processor and on the shape of the
//! matrix. So products of each kind try the ways in rounds: often at first, and then seldom.

use crate::kernels::matmul::Fetch;
use ggml_plugin_sdk::{Type, log};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

/// The first is taken until another has proved faster.
const WAYS: [Fetch; 3] = [Fetch::Near, Fetch::Unaided, Fetch::Chunks];

/// The timings that are kept of each way.
const SAMPLES: usize = 5;

/// The pause between rounds doubles up to so many products.
const LONGEST_PAUSE: usize = 512;

/// Products that are alike. Sizes are rounded up to powers of two, so that there are only so many kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub ty: Type,
    pub is_repacked: bool,
    /// A layer's products of one size cost differently when only some are fused.
    pub is_fused: bool,
    pub row_bytes: usize,
    pub row_stride: usize,
    pub rows: usize,
    pub inputs: usize,
    pub threads: usize,
}

/// What the tasks of one product took together.
#[derive(Default)]
pub struct Timing {
    nanoseconds: AtomicU64,
    bytes: AtomicU64,
}

impl Timing {
    /// Counts a task that began at `start`, and has read so many bytes of weights.
    pub fn add(&self, start: Instant, bytes: usize) {
        self.nanoseconds.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }
}

#[derive(Default)]
struct Standings {
    /// The graph that first had such a product. It waits for pages of the model, which hides all else.
    first_graph: u64,
    trials: usize,
    /// The products until the next trial.
    pause: usize,
    /// Nanoseconds for a byte, the oldest first.
    costs: [Vec<f32>; WAYS.len()],
    /// Kept, so that planning sorts nothing.
    fastest: usize,
}

impl Standings {
    /// The way that the next product tries, if it is a trial.
    fn next_trial(&mut self) -> Option<usize> {
        if self.pause > 0 {
            self.pause -= 1;
            return None;
        }
        let (round, turn) = (self.trials / WAYS.len(), self.trials % WAYS.len());
        self.trials += 1;
        if turn + 1 == WAYS.len() {
            self.pause = 1 << round.min(LONGEST_PAUSE.ilog2() as usize);
        }
        // Each round starts with another way, so that none always meets the same matrix of a layer.
        Some((round + turn) % WAYS.len())
    }

    fn record(&mut self, way: usize, cost: f32) {
        if self.costs[way].len() == SAMPLES {
            self.costs[way].remove(0);
        }
        self.costs[way].push(cost);
        let usual = self.usual_costs();
        self.fastest = (0..WAYS.len()).min_by(|&a, &b| usual[a].total_cmp(&usual[b])).unwrap_or_default();
    }

    /// The lower quartiles, since an interruption only ever adds time.
    fn usual_costs(&self) -> [f32; WAYS.len()] {
        self.costs.clone().map(|mut costs| {
            costs.sort_by(f32::total_cmp);
            costs.get(costs.len().saturating_sub(1) / 4).copied().unwrap_or(f32::INFINITY)
        })
    }
}

/// What one stream has learnt.
#[derive(Default)]
pub struct Trials {
    standings: HashMap<Kind, Standings>,
    graphs: u64,
    running: Vec<(Kind, usize, Arc<Timing>)>,
}

impl Trials {
    /// How a product fetches its weights, and for a trial where it reports.
    pub fn choose(&mut self, kind: Kind) -> (Fetch, Option<Arc<Timing>>) {
        let first_graph = self.graphs;
        let standings = self.standings.entry(kind).or_insert_with(|| Standings { first_graph, ..Default::default() });
        let trial = if standings.first_graph < self.graphs { standings.next_trial() } else { None };
        let Some(way) = trial else { return (WAYS[standings.fastest], None) };
        let timing = Arc::new(Timing::default());
        self.running.push((kind, way, timing.clone()));
        (WAYS[way], Some(timing))
    }

    /// Takes in the last graph's timings, and says how many there were. A product that was aborted has none.
    pub fn begin_graph(&mut self) -> usize {
        self.graphs += 1;
        let mut timed = 0;
        for (kind, way, timing) in self.running.drain(..) {
            if let bytes @ 1.. = timing.bytes.load(Relaxed) {
                let cost = timing.nanoseconds.load(Relaxed) as f32 / bytes as f32;
                self.standings.entry(kind).or_default().record(way, cost);
                timed += 1;
            }
        }
        timed
    }
}

/// Explains the speed on a processor that we have not seen.
impl Drop for Trials {
    fn drop(&mut self) {
        for (kind, standings) in self.standings.iter().filter(|(_, standings)| standings.trials > 0) {
            let speeds = standings.usual_costs().map(f32::recip);
            log::debug!("CPU: a thread reads {speeds:.1?} GB/s with {WAYS:?} for {kind:?}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PER_GRAPH: usize = 32;

    /// The ways of the products of some graphs, on a made-up machine. Every seventh timing is ten times too long,
    /// and in the first graph page faults make the ways look alike, but for the last.
    fn ways(trials: &mut Trials, ty: Type, fastest: Fetch, graphs: usize) -> Vec<Fetch> {
        let (row_bytes, row_stride, rows) = (1024, 1024, 1024);
        let kind = Kind { ty, is_repacked: false, is_fused: false, row_bytes, row_stride, rows, inputs: 1, threads: 2 };
        let (mut timed, mut ways) = (0, Vec::new());
        for graph in 0..graphs {
            trials.begin_graph();
            for _ in 0..PER_GRAPH {
                let (way, timing) = trials.choose(kind);
                ways.push(way);
                let Some(timing) = timing else { continue };
                timed += 1;
                let usual = if way == fastest { 100 } else { 120 } * if timed % 7 == 0 { 10 } else { 1 };
                let cost = if graph == 0 { 900 - u64::from(way == Fetch::Chunks) } else { usual };
                timing.nanoseconds.store(cost * timed, Relaxed);
                timing.bytes.store(1000 * timed, Relaxed);
            }
        }
        ways
    }

    fn share(ways: &[Fetch], way: Fetch) -> f32 {
        ways.iter().filter(|&&taken| taken == way).count() as f32 / ways.len() as f32
    }

    #[test]
    fn each_kind_settles_on_its_own_fastest_way_despite_interruptions() {
        let mut trials = Trials::default();
        for (ty, fastest) in [Type::F32, Type::F16, Type::Q4_0].into_iter().zip(WAYS) {
            let ways = ways(&mut trials, ty, fastest, 200);
            assert!(share(&ways[2 * PER_GRAPH..12 * PER_GRAPH], fastest) > 0.95, "{fastest:?} at once");
            assert!(share(&ways[20 * PER_GRAPH..], fastest) > 0.99, "{fastest:?} in the long run");
        }
    }

    #[test]
    fn a_choice_is_undone_when_another_way_has_become_faster() {
        let mut trials = Trials::default();
        ways(&mut trials, Type::F16, Fetch::Unaided, 20);
        assert!(share(&ways(&mut trials, Type::F16, Fetch::Chunks, 200)[80 * PER_GRAPH..], Fetch::Chunks) > 0.99);
    }
}
