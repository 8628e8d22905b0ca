//! The cosine and sine tables that aclnn's RoPE operator takes in place of positions.
//!
//! Before every run, including replays, the host downloads the positions, computes the tables, and uploads them to the
//! addresses that the captured graph reads. Nodes with the same positions and parameters, such as a model's layers,
//! share their tables.

use super::Scratch;
use super::rope::{has_table, rotated_len};
use crate::acl::{Address, Array, DataType, DeviceMemory, Npu, Queue, padded};
use crate::buffer::DeviceBuffer;
use crate::graph::Recordings;
use ggml_plugin_sdk::op::{Rope, RopeMode};
use ggml_plugin_sdk::{Node, Op, Result, Tensor};

/// For each distinct ROPE in a graph segment, the device addresses of its cosine and sine tables.
pub struct RopeTables<'g>(Vec<(Rope<'g>, [Address; 2])>);

fn rope_of<'g>(node: &Node<'g>) -> Option<Rope<'g>> {
    if let Op::Rope(rope) = *node.op() { has_table(&rope).then_some(rope) } else { None }
}

/// The tensors that the host reads to build the tables: the positions and any frequency factors.
fn inputs<'g>(rope: &Rope<'g>) -> impl Iterator<Item = Tensor<'g>> + use<'g> {
    [rope.positions].into_iter().chain(rope.freq_factors)
}

/// Compares tensors by their memory rather than by identity. The graph cache's key holds only addresses, so graphs with
/// equal keys must lay out their tables in the same way.
fn is_same_memory(a: Tensor<'_>, b: Tensor<'_>) -> bool {
    (a.address(), a.byte_len()) == (b.address(), b.byte_len()) && a.overlaps(&b)
}

fn share_a_table(a: &Rope<'_>, b: &Rope<'_>) -> bool {
    let parameters = |rope: &Rope<'_>| {
        let yarn = rope.yarn;
        let floats = [rope.freq_base, yarn.freq_scale, yarn.ext_factor, yarn.ramp_start, yarn.ramp_end, yarn.magnitude];
        (rope.mode, rope.dims, rope.freq_factors.is_some(), floats.map(f32::to_bits))
    };
    parameters(a) == parameters(b) && inputs(a).zip(inputs(b)).all(|(a, b)| is_same_memory(a, b))
}

/// One ROPE node for each pair of tables that `nodes` need, in order of first use.
fn distinct<'g>(nodes: &[Node<'g>]) -> Vec<Rope<'g>> {
    let mut distinct = Vec::new();
    for rope in nodes.iter().filter_map(rope_of) {
        if !distinct.iter().any(|other| share_a_table(&rope, other)) {
            distinct.push(rope);
        }
    }
    distinct
}

impl<'g> RopeTables<'g> {
    /// The number of leading nodes, at least one, whose tables can be built before any of them runs. The node after
    /// them, if any, is a ROPE whose positions or frequency factors they compute.
    pub fn segment_len(nodes: &[Node<'g>]) -> usize {
        let mut unwritten: Vec<_> = distinct(nodes).iter().flat_map(inputs).collect();
        let mut written = Vec::new();
        let is_blocked = |node: &Node<'g>| {
            let is_written = |input: Tensor<'g>| written.iter().any(|other| input.overlaps(other));
            let blocked = rope_of(node).is_some_and(|rope| inputs(&rope).any(is_written));
            written.extend(unwritten.extract_if(.., |input| input.overlaps(&node.output())));
            blocked
        };
        nodes.iter().position(is_blocked).unwrap_or(nodes.len())
    }

    /// Builds and uploads the tables for `nodes`. Synchronizes the queue first, unless there is no ROPE node.
    pub fn upload(
        nodes: &[Node<'g>],
        queue: &Queue,
        scratch: &mut Scratch,
        recordings: &mut Recordings,
    ) -> Result<Self> {
        let ropes = distinct(nodes);
        if ropes.is_empty() {
            return Ok(Self(Vec::new()));
        }
        // Queued work may still be writing the positions, or reading the previous tables.
        queue.synchronize()?;
        let (mut bytes, mut offsets) = (Vec::new(), Vec::new());
        for rope in &ropes {
            let mut places = [0; 2];
            for (place, table) in places.iter_mut().zip(build(rope, queue.npu())?) {
                *place = bytes.len();
                bytes.extend_from_slice(bytemuck::cast_slice(&table));
                bytes.resize(*place + padded(bytes.len() - *place)?, 0);
            }
            offsets.push(places);
        }
        let memory = match &mut scratch.rope_tables {
            Some(memory) if memory.len() >= bytes.len() => memory,
            outgrown => {
                if outgrown.is_some() {
                    recordings.clear();
                    *outgrown = None;
                }
                outgrown.insert(DeviceMemory::new(queue.npu(), bytes.len().next_power_of_two())?)
            }
        };
        memory.write(0, &bytes)?;
        let addresses = offsets.into_iter().map(|places| places.map(|offset| memory.start() + offset));
        Ok(Self(ropes.into_iter().zip(addresses).collect()))
    }

    /// The cosine and sine tables for `rope`, which must be among the nodes given to `upload`. Their shape is
    /// `[1, tokens, 1, rotated elements]`, which broadcasts over sequences and heads.
    pub fn of(&self, rope: &Rope<'_>) -> [Array; 2] {
        let (_, tables) = self.0.iter().find(|(other, _)| share_a_table(rope, other)).expect("an uploaded table");
        tables.map(|address| Array::contiguous(address, DataType::F32, &[1, rope.x.shape()[2], 1, rotated_len(rope)]))
    }
}

fn download<T: bytemuck::Pod>(list: Tensor<'_>, len: usize, npu: &Npu) -> Result<Vec<T>> {
    let (buffer, start) = DeviceBuffer::holding(list, npu)?;
    let mut values = vec![T::zeroed(); len];
    buffer.memory().read(start, bytemuck::cast_slice_mut(&mut values))?;
    Ok(values)
}

/// Computes the cosine and sine tables, with one row per token. Each rotated pair's value appears twice in the row, in
/// the columns of both of its elements.
fn build(rope: &Rope<'_>, npu: &Npu) -> Result<[Vec<f32>; 2]> {
    let (tokens, width) = (rope.x.shape()[2], rotated_len(rope));
    let pairs = width / 2;
    let positions = download::<i32>(rope.positions, rope.positions.len(), npu)?;
    let divisors = rope.freq_factors.map_or(Ok(vec![1_f32; pairs]), |factors| download(factors, pairs, npu))?;

    let [mut cos, mut sin] = [(); 2].map(|()| vec![0.0; tokens * width]);
    for (pair, divisor) in divisors.into_iter().enumerate() {
        let (list, exponent) = angle_source(rope.mode, pair);
        let plain = f64::from(rope.freq_base).powf(-2.0 * exponent as f64 / rope.dims as f64);
        let frequency = plain / f64::from(divisor) * f64::from(rope.yarn.angle_factor(pair));
        let columns = if rope.mode == RopeMode::Normal { [2 * pair, 2 * pair + 1] } else { [pair, pairs + pair] };
        for (token, &position) in positions[list * tokens..][..tokens].iter().enumerate() {
            let (sine, cosine) = (f64::from(position) * frequency).sin_cos();
            for column in columns {
                cos[token * width + column] = cosine as f32 * rope.yarn.magnitude;
                sin[token * width + column] = sine as f32 * rope.yarn.magnitude;
            }
        }
    }
    Ok([cos, sin])
}

/// Which list of positions gives a pair its angle, and the index of the pair's frequency.
fn angle_source(mode: RopeMode, pair: usize) -> (usize, usize) {
    // The sections repeat if they cover fewer pairs than a row has.
    let consecutive = |sections: [usize; 4]| {
        let places = (0..4).flat_map(|list| (0..sections[list]).map(move |index| (list, index)));
        places.cycle().nth(pair).expect("the decoder refuses sections that are all empty")
    };
    match mode {
        RopeMode::Multi(sections) => (consecutive(sections).0, pair),
        RopeMode::Vision(sections) => consecutive(sections),
        RopeMode::Interleaved(sections) => {
            let place = pair % sections.iter().sum::<usize>();
            let (round, list) = (place / 3, place % 3);
            (if round < sections[list] { list } else { 3 }, pair)
        }
        _ => (0, pair),
    }
}
