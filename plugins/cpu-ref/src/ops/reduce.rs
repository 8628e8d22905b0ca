//! Sums, means, argmax, sorting and top-k.

use super::undefined;
use crate::job::Job;
use crate::math;
use crate::values::Read;
use ggml_plugin_sdk::op::{ReduceOp, SortOrder};
use ggml_plugin_sdk::{Result, Tensor};
use std::cmp::Ordering;

/// The index of the maximum. If several elements tie, the last wins, as in ggml.
fn argmax(values: &[f64]) -> f64 {
    let largest = math::max(values);
    values.iter().rposition(|&value| value == largest).unwrap_or(0) as f64
}

pub fn reduce_rows<'g>(job: Job<'_, 'g>, op: ReduceOp, x: Tensor<'g>) -> Result<()> {
    let reduce = match op {
        ReduceOp::Sum => math::sum,
        ReduceOp::Mean => math::mean,
        ReduceOp::Argmax => argmax,
        _ => return Err(undefined(op)),
    };
    let (out, x) = job.open(x)?;
    out.store(&x.rows().map(|row| reduce(&x.values(row))).collect::<Vec<_>>())
}

pub fn sum<'g>(job: Job<'_, 'g>, x: Tensor<'g>) -> Result<()> {
    let (out, x) = job.open(x)?;
    out.store(&[x.rows().map(|row| math::sum(&x.values(row))).sum()])
}

pub fn cumulative_sum<'g>(job: Job<'_, 'g>, x: Tensor<'g>) -> Result<()> {
    let (out, x) = job.open(x)?;
    out.fill_rows(2, |row, values| {
        x.read(row, values);
        (1..values.len()).for_each(|column| values[column] += values[column - 1]);
    })
}

pub fn count_equal<'g>(job: Job<'_, 'g>, a: Tensor<'g>, b: Tensor<'g>) -> Result<()> {
    let (out, [a, b]) = job.open([a, b])?;
    let pairs = a.rows().flat_map(|row| a.values(row).into_iter().zip(b.values(row)));
    out.store(&[pairs.filter(|(a, b)| a == b).count() as f64])
}

/// A stable argsort of each row of `x`. If the result's rows are shorter, they get only the first indices.
pub fn argsort<'g>(job: Job<'_, 'g>, x: Tensor<'g>, order: SortOrder) -> Result<()> {
    let (out, x) = job.open(x)?;
    out.fill_rows(16 * x.shape()[0] / out.shape()[0], |row, indices| {
        let sign = if order == SortOrder::Ascending { 1.0 } else { -1.0 };
        // Adding 0.0 turns -0.0 into 0.0, which `total_cmp` would otherwise tell apart.
        let mut keys: Vec<_> = x.values(row).iter().map(|value| sign * value + 0.0).zip(0usize..).collect();
        let compare = |a: &(f64, usize), b: &(f64, usize)| -> Ordering { a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)) };
        keys.select_nth_unstable_by(indices.len() - 1, compare);
        keys[..indices.len()].sort_unstable_by(compare);
        indices.iter_mut().zip(keys).for_each(|(index, (_, column))| *index = column as f64);
    })
}

pub fn top_k<'g>(job: Job<'_, 'g>, x: Tensor<'g>) -> Result<()> {
    argsort(job, x, SortOrder::Descending)
}
