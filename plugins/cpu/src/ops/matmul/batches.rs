//! The tasks of MUL_MAT.

use super::product::{MAX_INPUTS, Product};
use crate::isa::Isa;
use crate::plan::Plan;

/// A matrix with fewer rows takes smaller batches, so that it too gives every thread a task.
const TALL: usize = 1024;

pub fn plan<S: Isa>(plan: &mut Plan, product: Product<S>) {
    let ([_, rows, planes, volumes], [_, tokens, out_planes, out_volumes]) =
        (product.weights.shape(), product.out.shape());
    // Neighbouring planes of the input that share a matrix are one batch, as are the heads that share keys.
    let (plane_share, volume_share) = (out_planes / planes, out_volumes / volumes);
    let inputs = tokens * plane_share * volume_share;
    let batches = inputs.div_ceil(if rows < TALL { MAX_INPUTS / 4 } else { MAX_INPUTS });
    let batch_len = inputs.div_ceil(batches);
    let bounds = product.split_rows(batches * planes * volumes, batch_len, plan.threads());

    let all_batches = batches * planes * volumes;
    plan.add((product.reads(), product.out.span()), all_batches * (bounds.len() - 1), move |task, worker| {
        let (range, batch) = (task / all_batches, task % all_batches);
        let (first, matrix) = (batch % batches * batch_len, batch / batches);
        let (plane, volume) = (matrix % planes, matrix / planes);
        let results = (first..inputs.min(first + batch_len)).map(|input| match input {
            _ if input < tokens => [input, plane * plane_share, volume * volume_share],
            _ => {
                let (token, shared) = (input % tokens, input / tokens);
                [token, plane * plane_share + shared % plane_share, volume * volume_share + shared / plane_share]
            }
        });
        // SAFETY: the tasks divide the result among them.
        unsafe { product.compute(worker, ([plane, volume], bounds[range]..bounds[range + 1]), results) }
    });
}
