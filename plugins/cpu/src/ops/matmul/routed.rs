//! The tasks of MUL_MAT_ID. The ids are not known yet when it is planned, so each task looks for its own.

use super::product::{MAX_INPUTS, Product};
use crate::isa::Isa;
use crate::ops::checked_index;
use crate::plan::{Plan, Worker};
use crate::strided::Strided;
use ggml_plugin_sdk::Result;

pub fn plan<S: Isa>(plan: &mut Plan, product: Product<S>, ids: Strided) {
    let (experts, choices) = (product.weights.shape()[2], ids.len());
    // With few tokens most experts are idle. Then there is a batch for each choice, which the first of equals computes.
    let batches = experts.min(choices);
    let bounds = product.split_rows(batches, choices / batches, plan.threads());
    let tasks = batches * (bounds.len() - 1);
    plan.add((product.reads().chain([ids.span()]), product.out.span()), tasks + 1, move |task, worker| {
        if task == tasks {
            return finish_unrouted(&product, &ids, worker);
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
        results.chunks(MAX_INPUTS).try_for_each(|results| {
            // SAFETY: the expert exists, and one batch has all of its results.
            unsafe { product.compute(worker, ([expert, 0], bounds[range]..bounds[range + 1]), results.iter().copied()) }
        })
    });
}

/// Each row of the result, with its id.
fn routes(ids: &Strided) -> impl Iterator<Item = ([usize; 3], i32)> {
    let [chosen, tokens, ..] = ids.shape();
    // SAFETY: the step declared that it reads the ids.
    let route = |choice, token| ([choice, token, 0], unsafe { *ids.element([choice, token, 0, 0]) });
    (0..tokens).flat_map(move |token| (0..chosen).map(move |choice| route(choice, token)))
}

/// Gives the rows whose id is -1 sums of zero, and refuses any other id that names no expert.
fn finish_unrouted<S: Isa>(product: &Product<S>, ids: &Strided, worker: &mut Worker<'_>) -> Result<()> {
    let [_, rows, experts, _] = product.weights.shape();
    for (result, id) in routes(ids) {
        if id != -1 {
            checked_index(id.into(), experts, "expert")?;
            continue;
        }
        let zeros = worker.scratch::<f32>(rows)?;
        // SAFETY: no expert's task writes this row.
        unsafe {
            zeros.write_bytes(0, rows);
            product.finish([zeros, zeros], result, 0..rows);
        }
    }
    Ok(())
}
