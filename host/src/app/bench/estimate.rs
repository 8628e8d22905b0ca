//! One device's speed on a model, with the thread counts that suit it best.

use super::replica::{Replica, Speed, Streams};
use crate::app::model::Model;
use crate::os::resources::{available_threads, usual_threads};
use crate::{Device, DeviceType, Result};
use serde::Serialize;
use std::time::{Duration, Instant};

/// The most times that each thread count is measured.
const MOST_ROUNDS: usize = 5;

#[derive(Serialize)]
pub struct Estimate {
    /// The best speeds, which may come from different thread counts.
    #[serde(flatten)]
    pub speed: Speed,
    /// The counts that give them. `None` for a GPU.
    pub best_threads: Option<BestThreads>,
    /// The median speeds for each count that was tried.
    pub by_threads: Vec<WithThreads>,
    pub buffer_types: Vec<String>,
}

#[derive(Clone, Copy, Serialize)]
pub struct BestThreads {
    pub prompt: usize,
    pub generation: usize,
}

#[derive(Clone, Copy, Serialize)]
pub struct WithThreads {
    pub threads: usize,
    #[serde(flatten)]
    pub speed: Speed,
}

/// Measures the first of `devices`, which must end with a CPU, for about `time`. Without `threads` it tries several
/// counts. `progress` is called after each measurement.
pub fn estimate(
    model: &Model,
    devices: &[Device],
    threads: Option<usize>,
    time: Duration,
    progress: &dyn Fn(),
) -> Result<Estimate> {
    let deadline = Instant::now() + time;
    let uses_threads = matches!(devices[0].device_type(), DeviceType::Cpu | DeviceType::Accelerator);
    let counts = match threads {
        None if uses_threads => thread_counts(usual_threads(), available_threads()),
        given => vec![given.unwrap_or_else(usual_threads)],
    };
    let replica = Replica::new(model, Streams::open(devices)?, counts[0], 1)?;
    let mut by_threads = in_turn(&counts, deadline, |threads| replica.measure(threads).inspect(|_| progress()))?;
    by_threads.sort_by_key(|measured| measured.threads);

    let best = |part: fn(&Speed) -> f64| {
        *by_threads.iter().max_by(|a, b| part(&a.speed).total_cmp(&part(&b.speed))).expect("one count is always tried")
    };
    let (prompt, generation) = (best(|speed| speed.prompt), best(|speed| speed.generation));
    Ok(Estimate {
        speed: Speed { prompt: prompt.speed.prompt, generation: generation.speed.generation },
        best_threads: uses_threads.then_some(BestThreads { prompt: prompt.threads, generation: generation.threads }),
        by_threads,
        buffer_types: replica.buffer_types,
    })
}

/// The counts to try, the likeliest first. Generation is often fastest on fewer threads than there are cores, since a
/// few of them already use all the memory bandwidth.
fn thread_counts(cores: usize, available: usize) -> Vec<usize> {
    let mut counts = Vec::new();
    for count in [cores, cores / 2, available, cores * 3 / 4, cores / 4, cores / 8] {
        if count > 0 && !counts.contains(&count) {
            counts.push(count);
        }
    }
    counts
}

/// Measures the counts in turn until the deadline, so that a disturbance affects them all alike.
fn in_turn(counts: &[usize], deadline: Instant, measure: impl Fn(usize) -> Result<Speed>) -> Result<Vec<WithThreads>> {
    let mut speeds = vec![Vec::new(); counts.len()];
    for turn in 0..MOST_ROUNDS * counts.len() {
        // Two counts are the least that says anything about threads.
        if turn >= counts.len().min(2) && Instant::now() >= deadline {
            break;
        }
        speeds[turn % counts.len()].push(measure(counts[turn % counts.len()])?);
    }
    let tried = counts.iter().zip(speeds).filter(|(_, speeds)| !speeds.is_empty());
    Ok(tried.map(|(&threads, speeds)| WithThreads { threads, speed: Speed::median(&speeds) }).collect())
}

#[cfg(test)]
mod tests {
    use super::thread_counts;

    #[test]
    fn the_counts_start_with_one_thread_a_core_and_include_every_logical_cpu() {
        assert_eq!(thread_counts(1, 1), [1]);
        assert_eq!(thread_counts(2, 2), [2, 1]);
        assert_eq!(thread_counts(16, 32), [16, 8, 32, 12, 4, 2]);
    }
}
