//! Contract tests for streams: queued work runs in order, and streams work alongside each other and other backends.

use super::memory::Mirror;
use super::{Subject, expect};
use crate::check::case::USUAL_THREADS;
use crate::check::compare::{Tolerance, compare, same_bytes};
use crate::check::data::random_bytes;
use crate::check::trial::Stop;
use crate::{BufferType, Context, Device, Error, Graph, Result, Scheduler, Stream, Tensor, Type};

const LENGTH: usize = 1 << 14;
/// The length of a chain. It keeps a stream busy long enough that missing synchronization gives a wrong result.
const STEPS: usize = 16;

/// A chain of additions that multiplies its input by `STEPS + 1`.
struct Chain {
    input: Tensor,
    output: Tensor,
    graph: Graph,
}

impl Chain {
    fn new(device: &Device) -> Result<Self> {
        let context = Context::new(device.core());
        let input = context.tensor(Type::F32, &[LENGTH])?;
        let output = (0..STEPS).try_fold(input.clone(), |sum, _| context.add(&sum, &input))?;
        let graph = Graph::new(&[&output])?;
        graph.allocate(&device.buffer_type()?)?;
        Ok(Self { input, output, graph })
    }

    fn queue(&self, stream: &Stream, round: usize) -> Result<()> {
        stream.write_async(&self.input, 0, bytes(&ramp(round, 1)))?;
        stream.compute_async(&self.graph)
    }
}

/// Test values that are small integers, so that every sum is exact.
fn ramp(round: usize, factor: usize) -> Vec<f32> {
    (0..LENGTH).map(|index| ((index + 7 * round) % 100 * factor) as f32).collect()
}

fn bytes(values: &[f32]) -> Vec<u8> {
    bytemuck::cast_slice(values).to_vec()
}

fn open(device: &Device, threads: usize) -> Result<Stream> {
    let stream = device.stream()?;
    stream.set_threads(threads)?;
    Ok(stream)
}

pub fn capabilities(subject: &mut Subject<'_>) -> Result<(), Stop> {
    let (device, memory) = (subject.device, subject.device.memory()?);
    expect(memory.free <= memory.total, || format!("it has more memory free than in all: {memory:?}"))?;
    expect(device.supports_buffer_type(subject.buffer_type)?, || "it does not support its own buffer type".into())?;
    expect(!device.caps().events || device.event().is_ok(), || "it claims events and makes none".into())?;
    let host = device.host_buffer_type()?;
    expect(!device.caps().host_buffer || host.is_some(), || "it claims a host buffer type and has none".into())?;
    expect(host.is_none_or(|host| host.is_host()), || "its host buffer type is not host memory".into())
}

pub fn async_order(subject: &mut Subject<'_>) -> Result<(), Stop> {
    let stream = open(subject.device, 1)?;
    let mut mirror = Mirror::new(subject, subject.buffer_type, Type::I8, &[1001])?;
    for (offset, size) in [(0, 1001), (3, 500), (498, 7), (1000, 1)] {
        let fresh = random_bytes(&mut subject.rng, size);
        mirror.bytes[offset..offset + size].copy_from_slice(&fresh);
        stream.write_async(&mirror.tensor, offset, fresh)?;
    }
    same_bytes("a read queued after writes", &mirror.bytes[1..], &stream.read_async(&mirror.tensor, 1, 1000)?.wait()?)?;
    mirror.verify("queued writes")?;

    let chain = Chain::new(subject.device)?;
    let queue = |round| chain.queue(&stream, round).and_then(|()| stream.read_async(&chain.output, 0, 4 * LENGTH));
    for (round, read) in (0..3).map(queue).collect::<Result<Vec<_>>>()?.into_iter().enumerate() {
        same_bytes(&format!("the result of queued graph {round}"), &bytes(&ramp(round, STEPS + 1)), &read.wait()?)?;
    }
    Ok(())
}

pub fn async_copy(subject: &mut Subject<'_>) -> Result<(), Stop> {
    let (producer, consumer) = (open(subject.device, 1)?, open(subject.device, 1)?);
    let (first, second) = (Chain::new(subject.device)?, Chain::new(subject.device)?);
    for (round, consumer) in [&producer, &consumer].into_iter().enumerate() {
        first.queue(&producer, round)?;
        producer.copy_async(&first.output, consumer, &second.input)?;
        consumer.compute(&second.graph)?;
        compare(&second.output, &ramp(round, (STEPS + 1).pow(2)), Tolerance::EXACT)?;
    }
    Ok(())
}

pub fn events(subject: &mut Subject<'_>) -> Result<(), Stop> {
    let event = subject.device.event()?;
    let (producer, consumer, chain) = (open(subject.device, 1)?, open(subject.device, 1)?, Chain::new(subject.device)?);
    // ggml's scheduler waits on events that have never been recorded, so that must work.
    event.synchronize()?;
    consumer.wait(&event)?;
    for round in 0..4 {
        chain.queue(&producer, round)?;
        producer.record(&event)?;
        if round % 2 == 0 {
            event.synchronize()?;
        } else {
            consumer.wait(&event)?;
        }
        let read = consumer.read_async(&chain.output, 0, 4 * LENGTH)?.wait()?;
        same_bytes("a result read on a second stream after its event", &bytes(&ramp(round, STEPS + 1)), &read)?;
    }
    Ok(())
}

pub fn two_streams_at_once(subject: &mut Subject<'_>) -> Result<(), Stop> {
    let device = subject.device;
    let work = |first_round: usize| {
        let (stream, chain) = (open(device, USUAL_THREADS)?, Chain::new(device)?);
        (first_round..first_round + 4).try_for_each(|round| {
            chain.queue(&stream, round)?;
            stream.synchronize()?;
            Ok(compare(&chain.output, &ramp(round, STEPS + 1), Tolerance::EXACT)?)
        })
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(|| work(50));
        work(0).and(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Runs three nodes through ggml's scheduler, on the CPU, the device and the CPU again, to test the copies between
/// them.
pub fn scheduled_with_cpu(subject: &mut Subject<'_>) -> Result<(), Stop> {
    let (context, cpu) = (Context::new(subject.device.core()), subject.reference.device());
    let input = context.tensor(Type::F32, &[LENGTH])?;
    let before = context.add(&input, &input)?;
    let middle = context.add(&before, &input)?;
    let after = context.add(&middle, &before)?;
    let (graph, streams) = (Graph::new(&[&after])?, [open(subject.device, 1)?, subject.reference.clone()]);
    let pinned = [(&before, cpu), (&middle, subject.device), (&after, cpu)];
    let scheduler = Scheduler::with_placement(&streams, &graph, &pinned)?;
    for round in 0..2 {
        input.write(&ramp(round, 1))?;
        scheduler.compute()?;
        compare(&after, &ramp(round, 5), Tolerance::EXACT)?;
    }
    Ok(())
}

/// Tests an in-place node whose target is in host memory, which ggml's scheduler can assign to a device. The device may
/// decline it, fail or compute it, but must not treat the memory as its own.
pub fn in_place_in_foreign_buffer(subject: &mut Subject<'_>) -> Result<(), Stop> {
    let (device, core) = (subject.device, subject.device.core());
    if subject.is_remote {
        let reason = "ggml's RPC client claims every node, and one in the client's memory would crash the server";
        return Err(Stop::Unsupported(reason.into()));
    }
    let (foreign, own) = (Context::new(core), Context::new(core));
    let (target, addend) = (foreign.tensor(Type::F32, &[LENGTH])?, own.tensor(Type::F32, &[LENGTH])?);
    foreign.allocate(&BufferType::host(core)?)?;
    own.allocate(subject.buffer_type)?;
    if !device.supports(&own.add(&addend, &addend)?)? {
        return Err(Error::unsupported(device.name(), "ADD").into());
    }
    target.write(&ramp(0, 1))?;
    addend.write(&ramp(0, 2))?;
    let sum = own.in_place().add(&target, &addend)?;
    sum.attach_view()?;
    let (graph, stream) = (Graph::new(&[&sum])?, open(device, 1)?);
    // SAFETY: every tensor is allocated. A device may still mishandle the foreign buffer, which is what this tests, and
    // the damage is then confined to the check's child process.
    if device.supports(&sum)? && unsafe { stream.compute_unchecked(&graph) }.and(stream.synchronize()).is_ok() {
        compare(&target, &ramp(0, 3), Tolerance::EXACT)?;
    }
    Ok(())
}
