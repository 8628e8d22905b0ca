//! Matmuls, outer products and triangular solves. Activations are never quantized, even if the node allows it.

use crate::band::{BAND, Band};
use crate::dense::Dense;
use crate::job::{Job, Target};
use crate::math::{add_scaled, scale};
use crate::threads::chunk_range;
use crate::values::{Read, Row, optional_index_below};
use ggml_plugin_sdk::op::{MulMat, MulMatId};
use ggml_plugin_sdk::{Result, Tensor, View};

/// One weight matrix, and the activation rows that it multiplies.
struct Matmul {
    /// The matrix's index in dimensions 2 and 3 of the weights.
    matrix: [usize; 2],
    /// Each activation row, paired with the output row that it produces.
    rows: Vec<(Row, Row)>,
}

pub fn mul_mat<'g>(job: Job<'_, 'g>, op: MulMat<'g>) -> Result<()> {
    let (out, (weights, input)) = job.open((op.weights, op.input))?;
    let ([_, _, planes, volumes], [_, _, input_planes, input_volumes]) = (weights.shape(), input.shape());
    let mut matmuls: Vec<_> = (0..planes * volumes)
        .map(|number| Matmul { matrix: [number % planes, number / planes], rows: Vec::new() })
        .collect();
    for row @ [_, j, k] in input.rows() {
        matmuls[k / (input_volumes / volumes) * planes + j / (input_planes / planes)].rows.push((row, row));
    }
    multiply(&out, &weights, &input, &matmuls)
}

pub fn mul_mat_id<'g>(job: Job<'_, 'g>, op: MulMatId<'g>) -> Result<()> {
    let (out, [experts, input, ids]) = job.open([op.experts, op.input, op.ids])?;
    let mut matmuls: Vec<_> =
        (0..experts.shape()[2]).map(|expert| Matmul { matrix: [expert, 0], rows: Vec::new() }).collect();
    for row @ [slot, token, _] in out.rows() {
        match optional_index_below(ids.integer([slot, token, 0, 0]), matmuls.len())? {
            Some(expert) => matmuls[expert].rows.push((input.wrap(row), row)),
            None => out.lock().write_row(row, &vec![0.0; out.shape()[0]]),
        }
    }
    matmuls.retain(|matmul| !matmul.rows.is_empty());
    multiply(&out, &experts, &input, &matmuls)
}

fn multiply(out: &Target<'_>, weights: &View<'_>, input: &View<'_>, matmuls: &[Matmul]) -> Result<()> {
    let ([length, weight_rows, ..], input) = (weights.shape(), Dense::read(input)?);
    let bands = weight_rows.div_ceil(BAND);
    let cost = BAND * length * (1 + out.row_count() / matmuls.len().max(1));
    out.threads.run(matmuls.len() * bands, cost, |task| {
        let Matmul { matrix: [j, k], ref rows } = matmuls[task / bands];
        let band = chunk_range(task % bands, BAND, weight_rows);
        let decoded = Band::decode(weights, band.clone().map(|i| [i, j, k]));
        let sums: Vec<_> = rows.iter().map(|&(row, _)| decoded.dots(input.row(row))).collect();
        let mut out = out.lock();
        for (&(_, [i, j, k]), sums) in rows.iter().zip(sums) {
            band.clone().zip(sums).for_each(|(column, sum)| out.set([column, i, j, k], sum as f32));
        }
        Ok(())
    })
}

pub fn outer_product<'g>(job: Job<'_, 'g>, a: Tensor<'g>, b: Tensor<'g>) -> Result<()> {
    let (out, [a, b]) = job.open_dense([a, b])?;
    out.fill_rows(a.shape[1], |[n, j, k], sums| {
        let (a_j, a_k) = (j / (b.shape[2] / a.shape[2]), k / (b.shape[3] / a.shape[3]));
        (0..a.shape[1]).for_each(|term| add_scaled(sums, b[[n, term, j, k]], a.row([term, a_j, a_k])));
    })
}

/// Solves `a x = b` for a lower triangular `a` by forward substitution, one row of `x` at a time.
pub fn solve_triangular<'g>(job: Job<'_, 'g>, a: Tensor<'g>, b: Tensor<'g>) -> Result<()> {
    let (out, [a, b]) = job.open_dense([a, b])?;
    let [width, rows, planes, _] = b.shape;
    out.fill_chunks(width * rows, rows, |number, solution| {
        for i in 0..rows {
            let row = [i, number % planes, number / planes];
            let (solved, rest) = solution.split_at_mut(i * width);
            let unknowns = &mut rest[..width];
            unknowns.copy_from_slice(b.row(row));
            solved.chunks(width).zip(a.row(row)).for_each(|(known, factor)| add_scaled(unknowns, -factor, known));
            scale(unknowns, a.row(row)[i].recip());
        }
    })
}
