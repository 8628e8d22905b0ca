//! Timing devices on the operations that a language model spends its time in.

pub mod estimate;
pub mod replica;
mod workloads;

pub use workloads::{Workload, workloads};

use crate::check::data::{bytes_for, generator};
use crate::check::remote::server_of;
use crate::check::trial::Stop;
use crate::{BufferType, Device, DeviceReport, Error, Result, Stream};
use serde::Serialize;
use std::time::{Duration, Instant};

/// The speed ratio from which one backend counts as faster than another. Anything less is run-to-run noise.
pub const CLEAR_LEAD: f64 = 1.05;
const FEWEST_SAMPLES: usize = 5;
const MOST_SAMPLES: usize = 200;
/// How long each workload is sampled on each device, if that gives more than the fewest samples.
const SAMPLING: Duration = Duration::from_millis(300);

/// One workload on one device, in one buffer type.
#[derive(Serialize)]
pub struct Timing {
    pub device: String,
    pub buffer_type: String,
    pub samples: usize,
    pub median_seconds: f64,
    /// The interquartile range of the samples, divided by their median.
    pub spread: f64,
    pub gflops: f64,
    pub gigabytes_per_second: f64,
}

/// A workload with its input data, which is the same for every device.
pub struct Prepared<'a> {
    workload: &'a Workload,
    inputs: Vec<Option<Vec<u8>>>,
}

impl Workload {
    pub fn prepare(&self, device: &Device) -> Result<Prepared<'_>> {
        let (built, mut rng) = (self.case.build(device.core())?, generator(0, &self.case.parameters));
        let inputs = built.inputs.iter().map(|input| Some(bytes_for(&input.tensor, input.fill, &mut rng))).collect();
        Ok(Prepared { workload: self, inputs })
    }
}

impl Prepared<'_> {
    /// One timing for each buffer type in which the device can run it.
    pub fn time(&self, listed: &DeviceReport, stream: &Stream) -> Result<Vec<Timing>> {
        let (device, label, mut timings) = (stream.device(), &listed.label, Vec::new());
        for buffer_type in [device.buffer_type()?].into_iter().chain(device.extra_buffer_types()?) {
            match self.sample(stream, &buffer_type, server_of(listed).is_some()) {
                Ok(samples) => timings.push(self.summarize(label, &buffer_type, samples)),
                Err(Stop::Failed(failure)) => return Err(Error::backend(label, failure.message)),
                Err(Stop::NotApplicable | Stop::Unsupported(_)) => {}
            }
        }
        Ok(timings)
    }

    fn sample(&self, stream: &Stream, buffer_type: &BufferType, is_remote: bool) -> Result<Vec<f64>, Stop> {
        let built = self.workload.case.build(buffer_type.core())?;
        let repacked = built.plan(stream.device(), buffer_type)?;
        built.allocate(stream.device(), buffer_type, &repacked)?;
        built.write(&self.inputs)?;
        // For ggml's RPC client, synchronizing returns once the graph is sent. Only a read waits for the server's
        // result.
        let await_result = || if is_remote { built.outputs[0].read_bytes(0, &mut [0; 4]) } else { Ok(()) };
        // The warm-up run is not timed: it validates the graph, starts threads and compiles shaders.
        stream.compute(&built.graph)?;
        await_result()?;
        let (began, mut samples) = (Instant::now(), Vec::new());
        while samples.len() < FEWEST_SAMPLES || (samples.len() < MOST_SAMPLES && began.elapsed() < SAMPLING) {
            let start = Instant::now();
            // SAFETY: the warm-up run checked that the device supports the graph and that its indices are valid, and no
            // input has been written since.
            unsafe { stream.compute_unchecked(&built.graph) }.and(stream.synchronize())?;
            await_result()?;
            samples.push(start.elapsed().as_secs_f64());
        }
        Ok(samples)
    }

    fn summarize(&self, label: &str, buffer_type: &BufferType, mut samples: Vec<f64>) -> Timing {
        let [low, median, high] = quartiles(&mut samples);
        Timing {
            device: label.into(),
            buffer_type: buffer_type.name().into(),
            samples: samples.len(),
            median_seconds: median,
            spread: (high - low) / median,
            gflops: self.workload.flops as f64 / median / 1e9,
            gigabytes_per_second: self.workload.bytes as f64 / median / 1e9,
        }
    }
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    quartiles(&mut Vec::from_iter(samples))[1]
}

fn quartiles(samples: &mut [f64]) -> [f64; 3] {
    samples.sort_by(f64::total_cmp);
    [0.25, 0.5, 0.75].map(|share| {
        let place = share * (samples.len() - 1) as f64;
        let (below, above) = (samples[place.floor() as usize], samples[place.ceil() as usize]);
        below + (above - below) * place.fract()
    })
}

/// A device's speed relative to the fastest device.
#[derive(Serialize)]
pub struct DeviceSpeed {
    pub device: String,
    pub score: Option<i32>,
    /// The geometric mean over the workloads that every device ran, each in its best buffer type. The fastest has 1.
    pub relative_speed: f64,
}

/// The devices, fastest first. Empty when they have no workload in common.
pub fn rank_by_speed(devices: &[(&str, Option<i32>)], workloads: &[&[Timing]]) -> Vec<DeviceSpeed> {
    let best = |timings: &[Timing], device: &str| {
        timings.iter().filter(|timing| timing.device == device).map(|timing| timing.median_seconds).reduce(f64::min)
    };
    let mut common = workloads.to_vec();
    common.retain(|timings| devices.iter().all(|(device, _)| best(timings, device).is_some()));
    let speed = |&(device, score): &(&str, _)| {
        let logs: f64 = common.iter().filter_map(|timings| best(timings, device)).map(f64::ln).sum();
        DeviceSpeed { device: device.into(), score, relative_speed: (-logs / common.len() as f64).exp() }
    };
    let mut speeds: Vec<_> = devices.iter().filter(|_| !common.is_empty()).map(speed).collect();
    speeds.sort_by(|a, b| b.relative_speed.total_cmp(&a.relative_speed));
    let fastest = speeds.first().map_or(1.0, |first| first.relative_speed);
    speeds.iter_mut().for_each(|speed| speed.relative_speed /= fastest);
    speeds
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timing(device: &str, median_seconds: f64) -> Timing {
        let (device, buffer_type) = (device.into(), String::new());
        Timing { device, buffer_type, samples: 5, median_seconds, spread: 0.0, gflops: 0.0, gigabytes_per_second: 0.0 }
    }

    #[test]
    fn one_slow_sample_moves_no_quartile() {
        assert_eq!(quartiles(&mut [900.0, 2.0, 1.0, 4.0, 3.0]), [2.0, 3.0, 4.0]);
    }

    #[test]
    fn devices_are_ranked_on_common_workloads_in_their_best_buffers() {
        let both = [timing("high", 4.0), timing("low", 8.0), timing("low", 1.0)];
        let speeds = rank_by_speed(&[("high", Some(9)), ("low", Some(1))], &[&both, &[timing("high", 0.001)]]);
        assert_eq!((speeds[0].device.as_str(), speeds[0].relative_speed), ("low", 1.0));
        assert!((speeds[1].relative_speed - 0.25).abs() < 1e-12);
    }
}
