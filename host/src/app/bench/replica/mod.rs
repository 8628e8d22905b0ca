//! A replica of a model: some of its layers, with its shapes and types and random weights, run as llama.cpp runs them.
//!
//! The time of those layers is scaled up to the whole model. Generation runs enough of them that their weights stream
//! from memory. A prompt is bound by arithmetic and takes far longer, so it runs only a few.

mod graph;
mod weights;

use super::median;
use crate::app::model::{Layer, Model, usable_memory};
use crate::os::resources::available_memory;
use crate::{BufferType, Device, DeviceType, Error, Result, Stream};
use graph::{Builder, Pass};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};
use weights::{Loaded, Loader};

/// The length of the prompt, as in `llama-bench`'s pp512.
pub const PROMPT_TOKENS: usize = 512;
/// The tokens in the KV cache during generation: the average in `llama-bench`'s tg128.
const GENERATION_DEPTH: usize = 64;
/// The most bytes of layers that a replica holds. This is far more than a CPU's caches.
const MOST_BYTES: u64 = 1 << 30;
/// The batch that shows how many layers and tokens a prompt can afford.
const TRIAL_TOKENS: usize = 32;
/// A prompt gets as many layers as take this many seconds, and fewer tokens if the fewest layers take over the limit.
const PROMPT_SECONDS: f64 = 0.5;
const PROMPT_LIMIT: f64 = 2.5;
/// One measurement repeats its graph for this long, or this often.
const SAMPLING: Duration = Duration::from_millis(400);
const MOST_SAMPLES: usize = 32;

/// Tokens per second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Speed {
    pub prompt: f64,
    pub generation: f64,
}

impl Speed {
    pub fn median(speeds: &[Self]) -> Self {
        let of = |part: fn(&Self) -> f64| median(speeds.iter().map(part));
        Self { prompt: of(|speed| speed.prompt), generation: of(|speed| speed.generation) }
    }
}

/// The streams that compute a model, in llama.cpp's order: a GPU if there is one, helpers such as BLAS, and the CPU.
pub struct Streams(Vec<Stream>);

impl Streams {
    /// `devices` must end with a CPU.
    pub fn open(devices: &[Device]) -> Result<Self> {
        devices.iter().map(Device::stream).collect::<Result<_>>().map(Self)
    }

    /// The device that holds the layers and the KV cache.
    fn main(&self) -> &Device {
        let mut devices = self.0.iter().map(Stream::device);
        devices.find(|device| device.device_type() != DeviceType::Accelerator).expect("the last stream is a CPU's")
    }

    /// Where llama.cpp tries to put a weight, in order: the device's own memory, and then the CPU's repacking buffer
    /// types before its plain one.
    fn homes(&self) -> Result<Vec<(Device, BufferType)>> {
        let mut homes = Vec::new();
        for device in self.0.iter().map(Stream::device) {
            let (own, extra) = (device.buffer_type()?, device.extra_buffer_types()?);
            let types = match device.device_type() {
                DeviceType::Cpu => [extra, vec![own]].concat(),
                DeviceType::Accelerator if own.is_host() => Vec::new(),
                _ => [vec![own], extra].concat(),
            };
            homes.extend(types.into_iter().map(|buffer_type| (device.clone(), buffer_type)));
        }
        Ok(homes)
    }

    fn with_threads<T>(&self, threads: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _pools = self.0.iter().map(|stream| stream.start_threads(threads)).collect::<Result<Vec<_>>>()?;
        work()
    }
}

/// Some of the model's layers, for one number of tokens.
struct Sample {
    pass: Pass,
    /// The whole model's work, divided by that of these layers.
    scale: f64,
}

pub struct Replica {
    prompt: Sample,
    generation: Sample,
    /// The last norm and matmul, which run once for a whole prompt.
    logits: Option<Pass>,
    streams: Streams,
    /// The names of the buffer types that hold the weights.
    pub buffer_types: Vec<String>,
}

impl Replica {
    /// Builds the replica and warms it up. `sharers` is the number of replicas that will exist at once.
    pub fn new(model: &Model, streams: Streams, threads: usize, sharers: usize) -> Result<Self> {
        let layers = model.layers();
        let (mut loader, output) = (Loader::new(streams.homes()?), model.output_matrix());
        let room = room_on(streams.main())?.saturating_sub(output.map_or(0, |it| it.bytes) * sharers as u64);
        let held = layers_within(&layers, room / sharers as u64)?;
        let held = held.into_iter().map(|layer| loader.layer(layer)).collect::<Result<Vec<_>>>()?;
        let output = output.map(|matrix| loader.matrix(matrix)).transpose()?;
        let buffer_types = loader.fill()?;

        let (prompt, generation, logits) = streams.with_threads(threads, || {
            // This comes first because it frees a buffer, whereupon an RPC server forgets the graphs that it has run.
            let prompt = prompt(&layers, &held, &streams)?;
            let logits = output.map(|matrix| Builder::new(&streams, 1, 0)?.logits(&matrix)).transpose()?;
            Ok((prompt, generation(&layers, &held, &streams)?, logits))
        })?;
        Ok(Self { prompt, generation, logits, streams, buffer_types })
    }

    /// Measures once, which takes about a second.
    pub fn measure(&self, threads: usize) -> Result<Speed> {
        self.streams.with_threads(threads, || {
            let logits = || self.logits.as_ref().map_or(Ok(0.0), Pass::time);
            let token = || Ok(self.generation.pass.time()? * self.generation.scale + logits()?);
            // The first token wakes the threads, and refills the caches after whatever ran before.
            token()?;
            let generation = 1.0 / mean_time(token)?;
            let batch = mean_time(|| Ok(self.prompt.pass.time()? * self.prompt.scale))?;
            Ok(Speed { prompt: PROMPT_TOKENS as f64 / (batch + logits()?), generation })
        })
    }
}

/// The mean and not the median, since a user also waits for a backend's occasional slow tokens.
fn mean_time(run: impl Fn() -> Result<f64>) -> Result<f64> {
    let (start, mut samples) = (Instant::now(), vec![run()?]);
    while samples.len() < MOST_SAMPLES && start.elapsed() < SAMPLING {
        samples.push(run()?);
    }
    Ok(samples.iter().sum::<f64>() / samples.len() as f64)
}

/// The bytes that replicas may take. A quarter is left for their activations and for other programs.
fn room_on(device: &Device) -> Result<u64> {
    Ok(usable_memory(device.device_type(), device.memory()?).unwrap_or_else(available_memory) / 4 * 3)
}

/// The most layers that fit. One layer may exceed [`MOST_BYTES`], but not `room`.
fn layers_within(layers: &[Layer], room: u64) -> Result<Vec<&Layer>> {
    if layers.is_empty() {
        return Err(Error::invalid("the model", "it has no layers of a language model, whose tensors are named blk.N"));
    }
    // Sorting puts like layers together, so that evenly spaced picks have each kind in proportion.
    let mut sorted = Vec::from_iter(layers);
    sorted.sort_by_key(|layer| layer.bytes());
    let fits = |picked: &Vec<&Layer>| {
        let bytes: u64 = picked.iter().map(|layer| layer.bytes()).sum();
        bytes <= room && (bytes <= MOST_BYTES || picked.len() == 1)
    };
    let picks = (1..=sorted.len()).rev().map(|count| evenly_spaced(&sorted, count).copied().collect());
    picks.into_iter().find(fits).ok_or_else(|| Error::invalid("the model", "not even one layer fits the free memory"))
}

fn evenly_spaced<T>(items: &[T], count: usize) -> impl Iterator<Item = &T> {
    (0..count).map(move |index| &items[(2 * index + 1) * items.len() / (2 * count)])
}

fn generation(layers: &[Layer], held: &[Loaded], streams: &Streams) -> Result<Sample> {
    let pass = Builder::new(streams, 1, GENERATION_DEPTH)?.layers(held)?;
    let timed: f64 = held.iter().map(|loaded| loaded.layer.bytes_per_token()).sum();
    Ok(Sample { pass, scale: layers.iter().map(Layer::bytes_per_token).sum::<f64>() / timed })
}

fn prompt(layers: &[Layer], held: &[Loaded], streams: &Streams) -> Result<Sample> {
    let pass_of = |count, tokens| Builder::new(streams, tokens, 0)?.layers(evenly_spaced(held, count));
    let token_seconds = pass_of(1, TRIAL_TOKENS)?.time()? / TRIAL_TOKENS as f64;
    let affordable = (PROMPT_SECONDS / (token_seconds * PROMPT_TOKENS as f64)) as usize;
    // Mixed quantizations have two kinds of layers, so two is the least.
    let (count, mut tokens) = (affordable.max(2).min(held.len()), PROMPT_TOKENS);
    while tokens > TRIAL_TOKENS && token_seconds * (count * tokens) as f64 > PROMPT_LIMIT {
        tokens /= 2;
    }
    // llama.cpp runs the last feed-forward block only for the token whose logits it needs.
    let skipped = layers.last().map_or(0.0, |last| last.work_per_token("ffn_"));
    let whole = layers.iter().map(|layer| layer.work_per_token("")).sum::<f64>() - skipped;
    let timed: f64 = evenly_spaced(held, count).map(|loaded| loaded.layer.work_per_token("")).sum();
    Ok(Sample { pass: pass_of(count, tokens)?, scale: whole / timed * (PROMPT_TOKENS / tokens) as f64 })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Type;
    use crate::app::model::gguf::Weights;

    fn layer(bytes: u64) -> Layer {
        let matrix = Weights { name: String::new(), ty: Type::F32, shape: [1; 4], bytes, offset: 0 };
        Layer { matrices: [(String::new(), matrix)].into(), ..Layer::default() }
    }

    fn held(layers: &[Layer], room: u64) -> Vec<u64> {
        layers_within(layers, room).unwrap().iter().map(|layer| layer.bytes()).collect()
    }

    #[test]
    fn a_sample_of_layers_has_each_kind_in_proportion() {
        let layers = Vec::from_iter([10, 10, 10, 20].repeat(8).into_iter().map(layer));
        assert_eq!(held(&layers, 50), [10, 10, 10, 20]);
        assert_eq!(held(&layers, 400).len(), 32);
        assert!(layers_within(&layers, 9).is_err());
    }

    #[test]
    fn a_large_model_keeps_more_than_any_cache_holds_and_at_least_one_layer() {
        assert_eq!(held(&vec![layer(128 << 20); 32], u64::MAX).len(), 8);
        assert_eq!(held(&vec![layer(6 << 30); 61], u64::MAX).len(), 1);
    }
}
