//! Generates the cases' input data from a seed.

use crate::{Tensor, Type, TypeInfo};
use fastrand::Rng;

/// Quantizing is slow, so only this many blocks are quantized for a tensor, and the rest are copies of them.
const DISTINCT_BLOCKS: usize = 127;
/// The smallest number of values that share one scale in the common quantized types.
const RUN: usize = 32;

/// The distribution of an input's values.
#[derive(Clone, Copy, Debug)]
pub enum Fill {
    /// Uniform between two bounds.
    Uniform(f32, f32),
    /// Up to this magnitude. The magnitude varies from block to block, so that using the wrong block's scale is caught.
    Blocks(f32),
    /// Like `Blocks(1.0)`, but every other run of 256 values is zero.
    Gaps,
    /// Exactly this magnitude, and mostly of one sign: the worst case for narrow integer accumulators.
    Saturated(f32),
    /// Near 1, except that the first 32 values of each row are near 3000. Their sum overflows F16.
    Outliers,
    /// All different within a row, so that sorting has only one correct result.
    Distinct,
    /// Integers below this limit, distinct within a row if the limit is at least the row's length.
    Indices(usize),
    /// An attention mask that hides a causal tail of each row and some random keys, but never the first key.
    Mask,
}

/// A random generator that depends only on the seed and the case's name, so that a case gets the same data when run
/// alone.
pub fn generator(seed: u64, name: &str) -> Rng {
    name.bytes().fold(Rng::with_seed(seed), |mut rng, byte| Rng::with_seed(rng.u64(..) ^ u64::from(byte)))
}

pub fn random_bytes(rng: &mut Rng, count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    rng.fill(&mut bytes);
    bytes
}

/// Generates the data of a contiguous tensor.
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
    // Some IQ types have no quantizer or a very slow one, but any bit pattern is a valid block. Draw random blocks
    // until one has the wanted magnitude.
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

/// Converts whole blocks to `f32`. The integers that the cases use are small enough to convert exactly.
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
