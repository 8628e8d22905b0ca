//! Operations defined by each element's index: ARANGE, timestep embeddings, and diagonal and triangular matrices.

use crate::job::Job;
use crate::values::Read;
use ggml_plugin_sdk::op::Triangle;
use ggml_plugin_sdk::{Result, Tensor};

pub fn arange(job: Job<'_, '_>, start: f64, step: f64) -> Result<()> {
    job.open(())?.0.fill(1, |[index, ..]| start + index as f64 * step)
}

pub fn timestep_embedding<'g>(job: Job<'_, 'g>, timesteps: Tensor<'g>, max_period: usize) -> Result<()> {
    let (out, [timesteps]) = job.open_dense([timesteps])?;
    let half = out.shape()[0] / 2;
    out.fill_rows(16, |[step, ..], values| {
        for i in 0..half {
            let angle = timesteps.values[step] / (max_period as f64).powf(i as f64 / half as f64);
            (values[half + i], values[i]) = angle.sin_cos();
        }
    })
}

pub fn diagonal<'g>(job: Job<'_, 'g>, x: Tensor<'g>) -> Result<()> {
    let (out, [x]) = job.open_dense([x])?;
    out.fill_rows(1, |[i, j, k], values| values[i] = x[[i, 0, j, k]])
}

pub fn triangle<'g>(job: Job<'_, 'g>, x: Tensor<'g>, kept: Triangle, otherwise: f64) -> Result<()> {
    let (out, x) = job.open(x)?;
    out.fill_rows(2, |row @ [i, ..], values| {
        x.read(row, values);
        (0..values.len()).filter(|&column| !kept.contains(column, i)).for_each(|column| values[column] = otherwise);
    })
}
