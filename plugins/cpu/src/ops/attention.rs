//! Flash attention. See the parent module for why tasks may use their pointers.

use super::reduce::sink_of;
use super::{Planner, checked_index, is_f32};
use crate::counters::Counter;
use crate::isa::Isa;
use crate::kernels::attention::{Attention, Cache, KEYS, Mask, QUERIES, Running, finish};
use crate::kernels::convert::decoder;
use crate::kernels::reduce::sum;
use crate::plan::{Slot, Worker};
use crate::strided::Strided;
use ggml_plugin_sdk::op::FlashAttention;
use ggml_plugin_sdk::{Result, Tensor, Type};
use std::ops::Range;
use std::sync::Arc;

/// With fewer tasks the keys are split too. It is not the thread count, so that results do not depend on that.
const WANTED_TASKS: usize = 64;
const MIN_KEYS_PER_TASK: usize = 4 * KEYS;

/// Floats that a partial result's [`Running`] takes before its values.
const RUNNING: usize = size_of::<Running>() / size_of::<f32>();

pub fn accepts<S: Isa>(op: &FlashAttention<'_>, out: Tensor<'_>) -> bool {
    [op.q, out].into_iter().chain(op.sinks).all(is_f32)
        && [op.k, op.v].iter().all(|cache| decoder::<S>(cache.ty()).is_some() && cache.has_contiguous_rows())
        && op.k.shape()[2] == op.v.shape()[2]
        && op.mask.is_none_or(|mask| mask.ty() == Type::F16 && mask.has_contiguous_rows())
}

struct Job<S> {
    isa: S,
    q: Strided,
    k: Strided,
    v: Strided,
    mask: Option<Strided>,
    sinks: Option<Strided>,
    kv_rows: Option<Strided>,
    out: Strided,
    scale: f32,
    soft_cap: f32,
    slopes: Vec<f32>,
    keys: usize,
    /// Heads that share a key head. Its queries are numbered token by token, and within a token head by head.
    group: usize,
    /// Blocks of queries for each key head.
    blocks: usize,
    keys_per_split: usize,
    splits: usize,
}

/// The keys that a task attends to.
#[derive(Clone, Copy)]
struct Part {
    split: usize,
    key_head: usize,
    sequence: usize,
}

impl<'g, S: Isa> Planner<'_, 'g, S> {
    pub(super) fn flash_attention(&mut self, op: &FlashAttention<'g>, out: Tensor<'g>) -> Result<()> {
        self.counters.add(Counter::FlashAttention, 1);
        let ([_, tokens, heads, sequences], key_heads) = (op.q.shape(), op.k.shape()[2]);
        let keys = op.kv_rows.map_or(op.k.shape()[1], |rows| rows.shape()[0]);
        let blocks = (tokens * heads / key_heads).div_ceil(QUERIES);
        let unsplit = blocks * key_heads * sequences;
        let keys_per_split =
            keys.div_ceil(WANTED_TASKS.div_ceil(unsplit)).next_multiple_of(KEYS).max(MIN_KEYS_PER_TASK);
        let optional = |tensor: Option<Tensor<'_>>| tensor.map(Strided::of).transpose();
        let job = Arc::new(Job {
            isa: self.isa,
            q: Strided::of(op.q)?,
            k: Strided::of(op.k)?,
            v: Strided::of(op.v)?,
            mask: optional(op.mask)?,
            sinks: optional(op.sinks)?,
            kv_rows: optional(op.kv_rows)?,
            out: Strided::of(out)?,
            scale: op.scale,
            soft_cap: op.soft_cap,
            slopes: (0..heads).map(|head| op.slope(head)).collect(),
            keys,
            group: heads / key_heads,
            blocks,
            keys_per_split,
            splits: keys.div_ceil(keys_per_split),
        });

        let sources = [Some(job.q), Some(job.k), Some(job.v), job.mask, job.sinks, job.kv_rows];
        let (reads, out, splits) = (sources.iter().flatten().map(Strided::span), job.out, job.splits);
        let (attending, written) = (job.clone(), if splits == 1 { out.span() } else { Slot::Partials.span() });
        self.plan.add((reads, written), unsplit * splits, move |task, worker| attending.attend(task, worker));
        if splits > 1 {
            let [width, ..] = out.shape();
            self.plan.reserve(Slot::Partials, out.row_count() * splits * (RUNNING + width) * size_of::<f32>());
            let reads = [Slot::Partials.span()].into_iter().chain(job.sinks.map(|sinks| sinks.span()));
            self.plan.add_rows((reads, out.span()), [width * splits, heads, tokens, sequences], move |row, worker| {
                let parts = (0..splits).map(|split| job.partial(worker, row, split));
                // SAFETY: the first step wrote every part.
                unsafe { job.finish(row, parts.map(|part| (*part.cast(), part.add(RUNNING).cast_const()))) };
                Ok(())
            });
        }
        Ok(())
    }
}

impl<S: Isa> Job<S> {
    fn attend(&self, task: usize, worker: &mut Worker<'_>) -> Result<()> {
        let (tokens, key_heads) = (self.q.shape()[1], self.k.shape()[2]);
        let (split, task) = (task % self.splits, task / self.splits);
        // In a prompt the last queries see the most keys, so they go first.
        let (block, task) = (self.blocks - 1 - task % self.blocks, task / self.blocks);
        let part = Part { split, key_head: task % key_heads, sequence: task / key_heads };
        let queries = block * QUERIES..(tokens * self.group).min((block + 1) * QUERIES);
        // Queries meet the values that they mask with a weight of 0, which an infinity turns into NaN. A query
        // that goes alone skips them, so one request's overflow does not spoil the others in its batch.
        for query in self.attend_together(part, queries, worker)? {
            self.attend_together(part, query..query + 1, worker)?;
        }
        Ok(())
    }

    /// Gives the queries that it has left out, which are those of several whose results are not finite.
    fn attend_together(&self, part: Part, queries: Range<usize>, worker: &mut Worker<'_>) -> Result<Vec<usize>> {
        let (Part { split, key_head, sequence }, key_width, value_width) = (part, self.k.shape()[0], self.v.shape()[0]);
        // Their rows in the result.
        let rows =
            queries.clone().map(|query| [key_head * self.group + query % self.group, query / self.group, sequence]);

        let cache = |tensor: &Strided| Cache {
            first: tensor.repeated_row([0, key_head, sequence]),
            stride: tensor.strides()[1],
            width: tensor.shape()[0],
            row_bytes: tensor.row_bytes(),
            decode: decoder(tensor.ty()).expect("an accepted type"),
        };
        let mut left_out = Vec::new();
        let scratch = worker.scratch(Attention::<S>::scratch_len(key_width, value_width))?;
        // SAFETY: the mask covers the queries and keys, and each row of the cache is checked.
        unsafe {
            let mut attention = Attention::new(self.isa, cache(&self.k), cache(&self.v), self.soft_cap, scratch);
            for [head, token, _] in rows.clone() {
                let row =
                    self.mask.as_ref().map_or(std::ptr::null(), |mask| mask.repeated_row([token, head, sequence]));
                attention.push(self.q.row([token, head, sequence]), self.scale, Mask { row, slope: self.slopes[head] });
            }
            let (mut cache_rows, end) = ([None; KEYS], self.keys.min((split + 1) * self.keys_per_split));
            for first in (split * self.keys_per_split..end).step_by(KEYS) {
                let columns = first..end.min(first + KEYS);
                attention.attend(first, self.cache_rows(columns, sequence, &mut cache_rows)?);
            }
            for (query, row) in rows.enumerate() {
                let (running, gathered) = attention.result(query);
                if queries.len() > 1 && !sum(self.isa, gathered, value_width).is_finite() {
                    left_out.push(queries.start + query);
                } else if self.splits == 1 {
                    self.finish(row, std::iter::once((running, gathered)));
                } else {
                    let partial = self.partial(worker, row, split);
                    partial.cast::<Running>().write(running);
                    partial.add(RUNNING).copy_from_nonoverlapping(gathered, value_width);
                }
            }
        }
        Ok(left_out)
    }

    /// The row of the cache for each of some columns of the mask.
    fn cache_rows<'r>(
        &self,
        columns: Range<usize>,
        sequence: usize,
        rows: &'r mut [Option<usize>; KEYS],
    ) -> Result<&'r mut [Option<usize>]> {
        let rows = &mut rows[..columns.len()];
        for (row, column) in rows.iter_mut().zip(columns) {
            // SAFETY: there is an index for each column and sequence.
            *row =
                match self.kv_rows.as_ref().map(|indices| unsafe { *indices.element::<i32>([column, sequence, 0, 0]) })
                {
                    None => Some(column),
                    Some(..0) => None,
                    Some(index) => Some(checked_index(index.into(), self.k.shape()[1], "cache row")?),
                };
        }
        Ok(rows)
    }

    fn partial(&self, worker: &Worker<'_>, [head, token, sequence]: [usize; 3], split: usize) -> *mut f32 {
        let [width, heads, tokens, _] = self.out.shape();
        let part = ((sequence * tokens + token) * heads + head) * self.splits + split;
        worker.slot::<f32>(Slot::Partials).wrapping_add(part * (RUNNING + width))
    }

    /// # Safety
    /// Each part is as wide as the result's row.
    unsafe fn finish(&self, row: [usize; 3], parts: impl Iterator<Item = (Running, *const f32)> + Clone) {
        // SAFETY: the caller's contract, and there is a sink for each head.
        unsafe { finish(self.isa, parts, sink_of(self.sinks.as_ref(), row[0]), self.out.row(row), self.out.shape()[0]) }
    }
}
