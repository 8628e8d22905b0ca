//! Hyper-connections, which keep several residual streams for each token.

use crate::job::Job;
use crate::math::{add_scaled, scale, sigmoid, soft_max, sum};
use crate::values::Read;
use ggml_plugin_sdk::Result;
use ggml_plugin_sdk::op::{HyperMerge, HyperMix, HyperSpread};

pub fn mix<'g>(job: Job<'_, 'g>, op: HyperMix<'g>) -> Result<()> {
    let (out, [mixes, scales, bias]) = job.open_dense([op.mixes, op.scales, op.bias])?;
    let (streams, eps) = (out.shape()[0], f64::from(op.eps));
    let normalize_columns = |matrix: &mut [f64]| {
        for column in 0..streams {
            let total: f64 = matrix[column..].iter().step_by(streams).sum();
            matrix[column..].iter_mut().step_by(streams).for_each(|value| *value /= total + eps);
        }
    };
    out.fill_chunks(streams * streams, 8 * op.iterations, |token, matrix| {
        matrix.copy_from_slice(&bias.values[2 * streams..]);
        add_scaled(matrix, scales.values[2], &mixes.row([token, 0, 0])[2 * streams..]);
        matrix.chunks_mut(streams).for_each(|row| soft_max(row, None));
        matrix.iter_mut().for_each(|value| *value += eps);
        normalize_columns(matrix);
        for _ in 1..op.iterations {
            matrix.chunks_mut(streams).for_each(|row| scale(row, (sum(row) + eps).recip()));
            normalize_columns(matrix);
        }
    })
}

pub fn merge<'g>(job: Job<'_, 'g>, op: HyperMerge<'g>) -> Result<()> {
    let (out, [x, weights]) = job.open([op.x, op.weights])?;
    let streams = x.shape()[1];
    out.fill_rows(4 * streams, |[token, ..], sums| {
        for stream in 0..streams {
            let x = x.values([stream, token, 0]);
            if op.gated {
                let gated = x.iter().zip(weights.values([stream, token, 0])).map(|(x, gate)| x * sigmoid(gate));
                sums.iter_mut().zip(gated).for_each(|(sum, gated)| *sum += gated);
            } else {
                add_scaled(sums, weights.values([token, 0, 0])[stream], &x);
            }
        }
        scale(sums, op.scale.into());
    })
}

pub fn spread<'g>(job: Job<'_, 'g>, op: HyperSpread<'g>) -> Result<()> {
    let (out, ([x, residual, weights], mix)) = job.open(([op.x, op.residual, op.weights], op.mix))?;
    let streams = out.shape()[1];
    out.fill_rows(2 * streams, |row @ [to, token, _], sums| {
        match &mix {
            Some(mix) => (0..streams).map(|from| [from, token, 0]).for_each(|from| {
                add_scaled(sums, mix.values(from)[to], &residual.values(from));
            }),
            None => residual.read(row, sums),
        }
        add_scaled(sums, weights.values([token, 0, 0])[to], &x.values([token, 0, 0]));
    })
}
