//! Layer, RMS, L2 and group normalization.

use super::undefined;
use crate::job::Job;
use crate::math::{dot, mean, scale};
use crate::values::Read;
use ggml_plugin_sdk::op::NormOp;
use ggml_plugin_sdk::{Result, Tensor};

fn mean_square(values: &[f64]) -> f64 {
    dot(values, values) / values.len() as f64
}

fn rms_norm(values: &mut [f64], eps: f64) {
    scale(values, (mean_square(values) + eps).sqrt().recip());
}

fn layer_norm(values: &mut [f64], eps: f64) {
    let mean = mean(values);
    values.iter_mut().for_each(|value| *value -= mean);
    rms_norm(values, eps);
}

fn l2_norm(values: &mut [f64], eps: f64) {
    scale(values, dot(values, values).sqrt().max(eps).recip());
}

pub fn norm<'g>(job: Job<'_, 'g>, op: NormOp, x: Tensor<'g>, eps: f64) -> Result<()> {
    let normalize = match op {
        NormOp::Layer => layer_norm,
        NormOp::Rms => rms_norm,
        NormOp::L2 => l2_norm,
        _ => return Err(undefined(op)),
    };
    let (out, x) = job.open(x)?;
    out.fill_rows(3, |row, values| {
        x.read(row, values);
        normalize(values, eps);
    })
}

pub fn group_norm<'g>(job: Job<'_, 'g>, x: Tensor<'g>, groups: usize, eps: f64) -> Result<()> {
    let (out, [mut x]) = job.open_dense([x])?;
    let [width, height, channels, _] = x.shape;
    for image in x.values.chunks_mut(width * height * channels) {
        image.chunks_mut(width * height * channels.div_ceil(groups)).for_each(|group| layer_norm(group, eps));
    }
    out.store(&x.values)
}
