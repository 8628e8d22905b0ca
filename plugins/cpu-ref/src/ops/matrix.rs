//! Matrix products. The input is never quantized, whatever precision the application allows.

use crate::band::{BAND, Band};
use crate::dense::Dense;
use crate::job::{Job, Target};
use crate::math::{add_scaled, scale};
use crate::threads::run_of;
use crate::values::{Read, Row, optional_index_below};
use ggml_plugin_sdk::op::{MulMat, MulMatId};
use ggml_plugin_sdk::{Result, Tensor, View};

/// One matrix of weights, and the rows that it multiplies.
struct Product {
    /// Its position along dimensions 2 and 3.
    matrix: [usize; 2],
    /// Each row of the input, with the row of the result that it gives.
    rows: Vec<(Row, Row)>,
}

pub fn mul_mat<'g>(job: Job<'_, 'g>, op: MulMat<'g>) -> Result<()> {
    let (out, (weights, input)) = job.open((op.weights, op.input))?;
    let ([_, _, planes, volumes], [_, _, input_planes, input_volumes]) = (weights.shape(), input.shape());
    let mut products: Vec<_> = (0..planes * volumes)
        .map(|number| Product { matrix: [number % planes, number / planes], rows: Vec::new() })
        .collect();
    for row @ [_, j, k] in input.rows() {
        products[k / (input_volumes / volumes) * planes + j / (input_planes / planes)].rows.push((row, row));
    }
    multiply(&out, &weights, &input, &products)
}

pub fn mul_mat_id<'g>(job: Job<'_, 'g>, op: MulMatId<'g>) -> Result<()> {
    let (out, [experts, input, ids]) = job.open([op.experts, op.input, op.ids])?;
    let mut products: Vec<_> =
        (0..experts.shape()[2]).map(|expert| Product { matrix: [expert, 0], rows: Vec::new() }).collect();
    for row @ [slot, token, _] in out.rows() {
        match optional_index_below(ids.integer([slot, token, 0, 0]), products.len())? {
            Some(expert) => products[expert].rows.push((input.wrap(row), row)),
            None => out.lock().write_row(row, &vec![0.0; out.shape()[0]]),
        }
    }
    products.retain(|product| !product.rows.is_empty());
    multiply(&out, &experts, &input, &products)
}

fn multiply(out: &Target<'_>, weights: &View<'_>, input: &View<'_>, products: &[Product]) -> Result<()> {
    let ([length, weight_rows, ..], input) = (weights.shape(), Dense::read(input)?);
    let bands = weight_rows.div_ceil(BAND);
    let steps = BAND * length * (1 + out.row_count() / products.len().max(1));
    out.threads.run(products.len() * bands, steps, |task| {
        let Product { matrix: [j, k], ref rows } = products[task / bands];
        let band = run_of(task % bands, BAND, weight_rows);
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

/// Forward substitution, a row of unknowns at a time.
pub fn solve_triangular<'g>(job: Job<'_, 'g>, a: Tensor<'g>, b: Tensor<'g>) -> Result<()> {
    let (out, [a, b]) = job.open_dense([a, b])?;
    let [width, rows, planes, _] = b.shape;
    out.fill_runs(width * rows, rows, |number, solution| {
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
