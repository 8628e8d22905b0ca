//! Measures CPU and GPU time for each kernel, and prints a table when the stream is freed.

use crate::engine::Plan;
use crate::gpu::Gpu;
use crate::platform::block_on;
use ggml_plugin_sdk::Result;
use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;
use std::time::{Duration, Instant};
use wgpu::BufferUsages;

/// How many steps are timed before their times are read, with two timestamps each.
const BATCH: usize = 256;

#[derive(Default)]
struct Times {
    calls: u32,
    cpu: Duration,
    gpu: Duration,
}

pub struct Profile {
    device: String,
    /// `None` if the adapter does not support timestamp queries.
    queries: Option<wgpu::QuerySet>,
    kernels: BTreeMap<String, Times>,
}

impl Profile {
    pub fn new(gpu: &Gpu, device: &str) -> Self {
        let descriptor =
            wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 * BATCH as u32 };
        let has_timestamps = gpu.engine.capabilities.features.contains(wgpu::Features::TIMESTAMP_QUERY);
        if !has_timestamps {
            log::warn!("{device} has no timestamp queries, so its profile shows no GPU time");
        }
        let queries = has_timestamps.then(|| gpu.engine.device.create_query_set(&descriptor));
        Self { device: device.into(), queries, kernels: BTreeMap::new() }
    }

    /// Runs a labelled plan and waits for it, with each step in its own compute pass so that it can be timed.
    pub fn run(&mut self, gpu: &Gpu, plan: &Plan) -> Result<()> {
        for (first, labels) in (0..).step_by(BATCH).zip(plan.labels.chunks(BATCH)) {
            let mut commands = Vec::new();
            for (index, label) in labels.iter().enumerate() {
                let timestamps = self.queries.as_ref().map(|query_set| wgpu::ComputePassTimestampWrites {
                    query_set,
                    beginning_of_pass_write_index: Some(2 * index as u32),
                    end_of_pass_write_index: Some(2 * index as u32 + 1),
                });
                let started = Instant::now();
                commands.push(plan.record(&gpu.engine, first + index..first + index + 1, timestamps));
                let times = self.kernels.entry(label.clone()).or_default();
                (times.calls, times.cpu) = (times.calls + 1, times.cpu + started.elapsed());
            }
            // Each step is submitted alone, so that no submission exceeds its budget.
            for commands in commands {
                gpu.submit([commands])?;
            }
            gpu.wait(gpu.flush()?)?;
            for (label, time) in labels.iter().zip(self.gpu_times(gpu, labels.len())?) {
                self.kernels.entry(label.clone()).or_default().gpu += time;
            }
        }
        Ok(())
    }

    fn gpu_times(&self, gpu: &Gpu, steps: usize) -> Result<Vec<Duration>> {
        let Some(queries) = &self.queries else { return Ok(Vec::new()) };
        let mut ticks = vec![[0_u64; 2]; steps];
        let usage = BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC;
        let resolved = block_on(gpu.engine.allocate(size_of_val(&ticks[..]), usage))?;
        gpu.encode(|encoder| encoder.resolve_query_set(queries, 0..2 * steps as u32, &resolved, 0))?;
        gpu.read(&resolved, 0, bytemuck::cast_slice_mut(&mut ticks))?;
        let period = f64::from(gpu.engine.queue.get_timestamp_period());
        Ok(ticks
            .iter()
            .map(|[start, end]| Duration::from_nanos((end.saturating_sub(*start) as f64 * period) as u64))
            .collect())
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut kernels: Vec<_> = self.kernels.iter().collect();
        kernels.sort_by_key(|(_, times)| std::cmp::Reverse(times.gpu));
        writeln!(formatter, "{} profile\n   calls     GPU ms  GPU us/call  CPU us/call  kernel", self.device)?;
        kernels.into_iter().try_for_each(|(label, &Times { calls, cpu, gpu })| {
            let each = |time: Duration| time.as_secs_f64() * 1e6 / f64::from(calls);
            writeln!(
                formatter,
                "{calls:8} {:10.2} {:12.1} {:12.1}  {label}",
                gpu.as_secs_f64() * 1e3,
                each(gpu),
                each(cpu)
            )
        })
    }
}

impl Drop for Profile {
    /// Prints directly to standard error, because benchmarks silence ggml's log.
    fn drop(&mut self) {
        if !self.kernels.is_empty() {
            let _ = write!(std::io::stderr().lock(), "{self}");
        }
    }
}
