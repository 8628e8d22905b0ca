//! Losses, gradients and optimizers.

use super::elementwise::combine;
use super::undefined;
use crate::dense::Dense;
use crate::job::Job;
use crate::math::{add_scaled, dot, max, scale, sigmoid, soft_max};
use crate::values::{Read, index_below};
use ggml_plugin_sdk::op::{AdamW, BackOp};
use ggml_plugin_sdk::{Result, Tensor};

pub fn back<'g>(job: Job<'_, 'g>, op: BackOp, gradient: Tensor<'g>, x: Tensor<'g>) -> Result<()> {
    let by_row = |job: Job<'_, 'g>, transform: &(dyn Fn(&mut [f64], &[f64]) + Sync)| {
        let (out, [gradient, x]) = job.open([gradient, x])?;
        out.fill_rows(4, |row, values| {
            gradient.read(row, values);
            transform(values, &x.values(row));
        })
    };
    match op {
        BackOp::Silu => combine(job, gradient, x, |gradient, x| gradient * sigmoid(x) * (1.0 + x * sigmoid(-x))),
        BackOp::Sigmoid => combine(job, gradient, x, |gradient, x| gradient * sigmoid(x) * sigmoid(-x)),
        BackOp::RmsNorm { eps } => by_row(job, &|gradient, x| {
            let length = x.len() as f64;
            let mean_square = dot(x, x) / length + f64::from(eps);
            add_scaled(gradient, -dot(x, gradient) / length / mean_square, x);
            scale(gradient, mean_square.sqrt().recip());
        }),
        BackOp::SoftMax { scale } => by_row(job, &|gradient, y| {
            let expected = dot(y, gradient);
            gradient
                .iter_mut()
                .zip(y)
                .for_each(|(gradient, y)| *gradient = f64::from(scale) * y * (*gradient - expected));
        }),
        _ => Err(undefined(op)),
    }
}

pub fn repeat_back<'g>(job: Job<'_, 'g>, gradient: Tensor<'g>) -> Result<()> {
    let (out, gradient) = job.open(gradient)?;
    let mut sums = Dense::zeros(out.shape())?;
    for row in gradient.rows() {
        gradient.values(row).chunks(out.shape()[0]).for_each(|tile| add_scaled(sums.row_mut(out.wrap(row)), 1.0, tile));
    }
    out.store(&sums.values)
}

pub fn get_rows_back<'g>(job: Job<'_, 'g>, gradient: Tensor<'g>, indices: Tensor<'g>) -> Result<()> {
    let (out, [gradient, indices]) = job.open([gradient, indices])?;
    let mut sources = vec![Vec::new(); out.shape()[1]];
    for i in 0..indices.len() {
        sources[index_below(indices.integer([i, 0, 0, 0]), out.shape()[1])?].push([i, 0, 0]);
    }
    out.fill_rows(1, |[i, ..], sums| sources[i].iter().for_each(|&row| add_scaled(sums, 1.0, &gradient.values(row))))
}

pub fn cross_entropy<'g>(job: Job<'_, 'g>, logits: Tensor<'g>, labels: Tensor<'g>) -> Result<()> {
    let (out, [logits, labels]) = job.open([logits, labels])?;
    let loss_of = |row| {
        let logits = logits.values(row);
        let largest = max(&logits);
        let log_total = largest + logits.iter().map(|logit| (logit - largest).exp()).sum::<f64>().ln();
        logits.iter().zip(labels.values(row)).map(|(logit, label)| label * (log_total - logit)).sum::<f64>()
    };
    out.store(&[logits.rows().map(loss_of).sum::<f64>() / logits.row_count() as f64])
}

pub fn cross_entropy_back<'g>(
    job: Job<'_, 'g>,
    gradient: Tensor<'g>,
    logits: Tensor<'g>,
    labels: Tensor<'g>,
) -> Result<()> {
    let (out, [gradient, logits, labels]) = job.open([gradient, logits, labels])?;
    let factor = gradient.values([0; 3])[0] / out.row_count() as f64;
    out.fill_rows(8, |row, values| {
        logits.read(row, values);
        soft_max(values, None);
        add_scaled(values, -1.0, &labels.values(row));
        scale(values, factor);
    })
}

fn settings<'g, const N: usize>(job: &Job<'_, 'g>, settings: Tensor<'g>) -> Result<[f64; N]> {
    let [settings] = job.decode([settings])?;
    Ok(std::array::from_fn(|index| settings.values[index]))
}

pub fn adamw<'g>(mut job: Job<'_, 'g>, op: AdamW<'g>) -> Result<()> {
    let [rate, beta1, beta2, eps, decay, correction1, correction2] = settings(&job, op.settings)?;
    let (first, second) = (op.first_moment, op.second_moment);
    combine(job.writing(first), *first, op.gradient, |m, g| beta1 * m + (1.0 - beta1) * g)?;
    combine(job.writing(second), *second, op.gradient, |v, g| beta2 * v + (1.0 - beta2) * g * g)?;
    let (out, [weights, first, second]) = job.open([op.weights, *first, *second])?;
    out.fill_rows(8, |row, values| {
        weights.read(row, values);
        for ((weight, m), v) in values.iter_mut().zip(first.values(row)).zip(second.values(row)) {
            *weight = *weight * (1.0 - rate * decay) - rate * m * correction1 / ((v * correction2).sqrt() + eps);
        }
    })
}

pub fn sgd<'g>(job: Job<'_, 'g>, weights: Tensor<'g>, gradient: Tensor<'g>, values: Tensor<'g>) -> Result<()> {
    let [rate, decay] = settings(&job, values)?;
    combine(job, weights, gradient, |weight, gradient| weight * (1.0 - rate * decay) - rate * gradient)
}
