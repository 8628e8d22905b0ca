//! Pooling, and the window partitioning and relative position biases of vision transformers.

use super::undefined;
use crate::job::Job;
use crate::sliding::Sliding;
use crate::values::Read;
use ggml_plugin_sdk::op::{Pool, PoolOp};
use ggml_plugin_sdk::{Result, Tensor};

const LOWEST: f64 = f32::MIN as f64;

pub fn pool<'g>(job: Job<'_, 'g>, Pool { op, x, across, down }: Pool<'g>) -> Result<()> {
    let (out, [x]) = job.open_dense([x])?;
    let sliding = Sliding::flat(across, down, &out.shape(), &x.shape);
    let reduce: &(dyn Fn(&[f64]) -> f64 + Sync) = match op {
        PoolOp::Max => &|covered| covered.iter().copied().fold(LOWEST, f64::max),
        PoolOp::Mean if down.is_some() => &|covered| covered.iter().sum::<f64>() / sliding.tap_count() as f64,
        PoolOp::Mean => &|covered| covered.iter().sum::<f64>() / covered.len().max(1) as f64,
        _ => return Err(undefined(op)),
    };
    out.fill_chunks(sliding.position_count(), sliding.tap_count(), |number, values| {
        let plane = sliding.plane(&x.values, number);
        for (position, value) in values.iter_mut().enumerate() {
            *value = reduce(&sliding.taps(position).map(|(_, element)| plane[element]).collect::<Vec<_>>());
        }
    })
}

pub fn pool_back<'g>(job: Job<'_, 'g>, Pool { op, x, across, down }: Pool<'g>, gradient: Tensor<'g>) -> Result<()> {
    let (out, [x, gradient]) = job.open_dense([x, gradient])?;
    let sliding = Sliding::flat(across, down, &gradient.shape, &x.shape);
    let (taps, positions) = (sliding.tap_count(), sliding.position_count());
    let gradient_of = |number: usize| &gradient.values[number * positions..][..positions];
    match op {
        PoolOp::Mean => out.fill_chunks(sliding.plane_len(), taps, |number, plane| {
            sliding.scatter(plane, |position, _| gradient_of(number)[position] / taps as f64);
        }),
        PoolOp::Max => out.fill_chunks(sliding.plane_len(), taps, |number, plane| {
            let x = sliding.plane(&x.values, number);
            for (position, gradient) in gradient_of(number).iter().enumerate() {
                let covered = sliding.taps(position).map(|(_, element)| element).filter(|&element| x[element] > LOWEST);
                if let Some(largest) = covered.reduce(|best, next| if x[next] > x[best] { next } else { best }) {
                    plane[largest] += gradient;
                }
            }
        }),
        _ => Err(undefined(op)),
    }
}

pub fn split_windows<'g>(job: Job<'_, 'g>, x: Tensor<'g>, size: usize) -> Result<()> {
    let (out, image) = job.open(x)?;
    let [_, width, height, _] = image.shape();
    let across = width.div_ceil(size);
    out.fill_rows(1, |[x, y, window], values| {
        let (x, y) = (window % across * size + x, window / across * size + y);
        if x < width && y < height {
            image.read([x, y, 0], values);
        }
    })
}

pub fn join_windows<'g>(job: Job<'_, 'g>, x: Tensor<'g>, size: usize) -> Result<()> {
    let (out, windows) = job.open(x)?;
    let across = out.shape()[1].div_ceil(size);
    out.fill_rows(1, |[x, y, _], values| windows.read([x % size, y % size, y / size * across + x / size], values))
}

pub fn relative_positions<'g>(job: Job<'_, 'g>, table: Tensor<'g>) -> Result<()> {
    let (out, table) = job.open(table)?;
    let keys = out.shape()[1];
    out.fill_rows(1, |[key, query, _], values| table.read([query + keys - 1 - key, 0, 0], values))
}

pub fn add_relative_positions<'g>(job: Job<'_, 'g>, x: Tensor<'g>, across: Tensor<'g>, down: Tensor<'g>) -> Result<()> {
    let (out, [x, across, down]) = job.open([x, across, down])?;
    let [side, width, ..] = across.shape();
    out.fill_rows(3, |row @ [query, head, _], values| {
        x.read(row, values);
        let [across, down] = [&across, &down].map(|biases| biases.values([query % width, query / width, head]));
        values.iter_mut().enumerate().for_each(|(key, value)| *value += across[key % side] + down[key / side]);
    })
}
