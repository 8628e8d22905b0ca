//! Divides a MUL_MAT_ID (an MoE layer's matmul) into tasks. The expert ids are not yet computed when the node is
//! planned, so each task scans them for the tokens that are routed to its expert.

use super::task::{MAX_TOKENS, Matmul};
use crate::isa::Isa;
use crate::ops::checked_index;
use crate::plan::{Plan, Worker};
use crate::strided::Strided;
use ggml_plugin_sdk::Result;

pub fn plan<S: Isa>(plan: &mut Plan, matmul: Matmul<S>, ids: Strided) {
    let (experts, choices) = (matmul.weights.shape()[2], ids.len());
    // With few tokens most experts are unused, so there is a batch for each id rather than for each expert. If several
    // ids name one expert, the batch of the first does all the work.
    let batches = experts.min(choices);
    let bounds = matmul.split_rows(batches, choices / batches, plan.shares());
    let tasks = batches * (bounds.len() - 1);
    plan.add((matmul.reads().chain([ids.span()]), matmul.out.span()), tasks + 1, move |task, worker| {
        if task == tasks {
            return finish_unrouted(&matmul, &ids, worker);
        }
        let (range, batch) = (task / batches, task % batches);
        let expert = if batches == experts {
            batch
        } else {
            let (_, id) = routes(&ids).nth(batch).expect("a batch for each choice");
            match usize::try_from(id) {
                Ok(expert) if expert < experts && routes(&ids).take(batch).all(|(_, other)| other != id) => expert,
                _ => return Ok(()),
            }
        };
        let results: Vec<_> = routes(&ids).filter(|&(_, id)| id == expert as i32).map(|(result, _)| result).collect();
        results.chunks(MAX_TOKENS).try_for_each(|results| {
            // SAFETY: `expert` is in range, and `bounds` lies within the weight rows. Only one batch handles each
            // expert, and its tasks have disjoint ranges of rows.
            unsafe { matmul.compute(worker, ([expert, 0], bounds[range]..bounds[range + 1]), results.iter().copied()) }
        })
    });
}

/// Each row of the output, with the id of the expert that computes it.
fn routes(ids: &Strided) -> impl Iterator<Item = ([usize; 3], i32)> {
    let [chosen, tokens, ..] = ids.shape();
    // SAFETY: the indices are within the shape of the I32 `ids`, and the step declared that it reads them.
    let route = |choice, token| ([choice, token, 0], unsafe { *ids.element([choice, token, 0, 0]) });
    (0..tokens).flat_map(move |token| (0..chosen).map(move |choice| route(choice, token)))
}

/// Writes the output rows whose id is -1, treating their sums as zero. Fails on any other id that names no expert.
fn finish_unrouted<S: Isa>(matmul: &Matmul<S>, ids: &Strided, worker: &mut Worker<'_>) -> Result<()> {
    let [_, rows, experts, _] = matmul.weights.shape();
    for (result, id) in routes(ids) {
        if id != -1 {
            checked_index(id.into(), experts, "expert")?;
            continue;
        }
        let zeros = worker.scratch::<f32>(rows)?;
        // SAFETY: `zeros` has `rows` floats, the width of the output. The row's id is -1, so no other task writes it.
        unsafe {
            zeros.write_bytes(0, rows);
            matmul.finish([zeros, zeros], result, 0..rows);
        }
    }
    Ok(())
}
