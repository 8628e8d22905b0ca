//! The test's own bytes, made from a seed.

use crate::{Tensor, Type, TypeInfo};
use fastrand::Rng;

/// Quantizing is slow, so a tensor draws its blocks from this many.
const DISTINCT_BLOCKS: usize = 127;
/// The shortest run of values that shares a scale in common types.
const RUN: usize = 32;

/// What an input holds.
#[derive(Clone, Copy, Debug)]
pub enum Fill {
    /// Evenly spread between two bounds.
    Uniform(f32, f32),
    /// Up to this size, which varies from block to block so that a mixed-up scale shows.
    Blocks(f32),
    /// As `Blocks(1.0)`, but every other run of 256 is zero.
    Gaps,
    /// Exactly this size and mostly of one sign: the worst case for narrow integer sums.
    Saturated(f32),
    /// Near 1, but near 3000 in the first run of each row. The sum of that run does not fit in F16.
    Outliers,
    /// No two alike in a row, so that there is one right order.
    Distinct,
    /// Integers below this, distinct in a row where there are enough.
    Indices(usize),
    /// An attention mask that hides a growing tail of each row and scattered keys, but never the first.
    Mask,
}

/// A generator that depends only on the seed and the name, so that a case gets the same bytes when run alone.
pub fn generator(seed: u64, name: &str) -> Rng {
    name.bytes().fold(Rng::with_seed(seed), |mut rng, byte| Rng::with_seed(rng.u64(..) ^ u64::from(byte)))
}

pub fn random_bytes(rng: &mut Rng, count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    rng.fill(&mut bytes);
    bytes
}

/// The bytes of a contiguous tensor.
pub fn bytes_for(tensor: &Tensor, fill: Fill, rng: &mut Rng) -> Vec<u8> {
    let (info, count, row) = (tensor.type_info(), tensor.elements(), tensor.shape()[0]);
    if count == 0 {
        return Vec::new();
    }
    if info.block_len() == 1 {
        return encode(info, &values(fill, count, row, rng));
    }
    let blocks = count / info.block_len();
    let distinct: Vec<_> = (0..blocks.min(DISTINCT_BLOCKS)).map(|_| block(info, fill, rng)).collect();
    let mut bytes = Vec::with_capacity(tensor.bytes());
    for index in 0..blocks {
        bytes.extend_from_slice(&distinct[if index < distinct.len() { index } else { rng.usize(..distinct.len()) }]);
    }
    bytes
}

fn values(fill: Fill, count: usize, row: usize, rng: &mut Rng) -> Vec<f32> {
    let mut values = vec![0.0; count];
    match fill {
        Fill::Uniform(low, high) => values.fill_with(|| low + (high - low) * rng.f32()),
        Fill::Blocks(size) => values.chunks_mut(RUN).for_each(|run| {
            let size = size * (0.4 + 0.6 * rng.f32());
            run.fill_with(|| size * (2.0 * rng.f32() - 1.0));
        }),
        Fill::Gaps => {
            values = self::values(Fill::Blocks(1.0), count, row, rng);
            values.chunks_mut(256).step_by(2).for_each(|run| run.fill(0.0));
        }
        Fill::Saturated(size) => values.chunks_mut(row).for_each(|row| {
            let size = if rng.bool() { size } else { -size };
            row.fill_with(|| if rng.usize(..RUN) == 0 { -size } else { size });
        }),
        Fill::Outliers => values.chunks_mut(row).for_each(|row| {
            row.fill_with(|| 0.5 + rng.f32());
            row.iter_mut().take(RUN).for_each(|value| *value *= 3000.0);
        }),
        Fill::Distinct => values.chunks_mut(row).for_each(|values| {
            (0..).zip(&mut *values).for_each(|(rank, value)| *value = 4.0 * rank as f32 / row as f32 - 2.0);
            rng.shuffle(values);
        }),
        Fill::Indices(limit) => values.chunks_mut(row).for_each(|values| {
            let mut choices: Vec<_> = (0..limit.max(row)).map(|index| (index % limit) as f32).collect();
            rng.shuffle(&mut choices);
            values.copy_from_slice(&choices[..row]);
        }),
        Fill::Mask => values.chunks_mut(row).enumerate().for_each(|(query, values)| {
            let visible = row / 2 + query % row.div_ceil(2);
            for (key, value) in values.iter_mut().enumerate() {
                let hidden = key > 0 && (key > visible || rng.usize(..8) == 0);
                *value = if hidden { f32::NEG_INFINITY } else { -rng.f32() };
            }
        }),
    }
    values
}

fn block(info: TypeInfo, fill: Fill, rng: &mut Rng) -> Vec<u8> {
    let values = values(fill, info.block_len(), info.block_len(), rng);
    if info.can_encode() && !matches!(info.ty(), Type::IQ2_S | Type::IQ3_XXS | Type::IQ3_S) {
        return encode(info, &values);
    }
    // The lattice types have no encoder or a very slow one, but any bits are a block. Draw until the size is right.
    let largest = |values: &[f32]| values.iter().map(|value| value.abs()).max_by(f32::total_cmp).unwrap_or(0.0);
    let wanted = largest(&values).max(1e-3);
    loop {
        let bytes = random_bytes(rng, info.block_bytes());
        if (wanted..2.0 * wanted).contains(&largest(&decode(info, &bytes))) {
            return bytes;
        }
    }
}

fn encode(info: TypeInfo, values: &[f32]) -> Vec<u8> {
    match info.ty() {
        Type::F32 => bytemuck::cast_slice(values).to_vec(),
        Type::I32 => values.iter().flat_map(|&value| (value as i32).to_ne_bytes()).collect(),
        Type::I64 => values.iter().flat_map(|&value| (value as i64).to_ne_bytes()).collect(),
        _ => {
            let size = info.row_bytes(values.len());
            let mut words = vec![0_u32; size.div_ceil(4)];
            let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..size];
            info.encode(values, bytes);
            bytes.to_vec()
        }
    }
}

/// The values of whole blocks. The cases' integers are small enough to be exact.
pub fn decode(info: TypeInfo, bytes: &[u8]) -> Vec<f32> {
    match info.ty() {
        Type::F32 => bytemuck::pod_collect_to_vec(bytes),
        Type::I32 => bytemuck::pod_collect_to_vec::<_, i32>(bytes).into_iter().map(|value| value as f32).collect(),
        _ => {
            let words: Vec<u32> = bytemuck::pod_collect_to_vec(bytes);
            let mut values = vec![0.0; bytes.len() / info.block_bytes() * info.block_len()];
            info.decode(&bytemuck::cast_slice(&words)[..bytes.len()], &mut values);
            values
        }
    }
}
