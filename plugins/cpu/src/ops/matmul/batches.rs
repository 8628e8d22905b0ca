//! Divides a MUL_MAT into tasks, each a range of weight rows times a batch of tokens.

use super::task::{MAX_TOKENS, Matmul};
use crate::isa::Isa;
use crate::plan::Plan;

/// A matrix with fewer rows than this uses smaller batches of tokens, so that there are still tasks for every thread.
const TALL: usize = 1024;

pub fn plan<S: Isa>(plan: &mut Plan, matmul: Matmul<S>) {
    let ([_, rows, planes, volumes], [_, tokens, out_planes, out_volumes]) =
        (matmul.weights.shape(), matmul.out.shape());
    // Activation planes that are broadcast against one weight matrix, such as heads sharing a KV head, batch together.
    let (plane_share, volume_share) = (out_planes / planes, out_volumes / volumes);
    let activation_rows = tokens * plane_share * volume_share;
    let batches = activation_rows.div_ceil(if rows < TALL { MAX_TOKENS / 4 } else { MAX_TOKENS });
    let batch_len = activation_rows.div_ceil(batches);
    let bounds = matmul.split_rows(batches * planes * volumes, batch_len, plan.shares());

    let all_batches = batches * planes * volumes;
    plan.add((matmul.reads(), matmul.out.span()), all_batches * (bounds.len() - 1), move |task, worker| {
        let (range, batch) = (task / all_batches, task % all_batches);
        let (first, matrix) = (batch % batches * batch_len, batch / batches);
        let (plane, volume) = (matrix % planes, matrix / planes);
        let results = (first..activation_rows.min(first + batch_len)).map(|index| match index {
            _ if index < tokens => [index, plane * plane_share, volume * volume_share],
            _ => {
                let (token, shared) = (index % tokens, index / tokens);
                [token, plane * plane_share + shared % plane_share, volume * volume_share + shared / plane_share]
            }
        });
        // SAFETY: `bounds` lies within the weight rows, and a batch has at most `MAX_TOKENS` rows of the output. Each
        // task has a different pair of range and batch, so no two write the same elements.
        unsafe { matmul.compute(worker, ([plane, volume], bounds[range]..bounds[range + 1]), results) }
    });
}
