//! FLASH_ATTN_EXT: divides the queries, and if necessary the keys, into tasks.

use super::reduce::sink_of;
use super::{Planner, checked_index, is_f32};
use crate::counters::Counter;
use crate::isa::Isa;
use crate::kernels::attention::{Attention, KEYS, KvCache, Mask, QUERIES, SoftmaxState, finish};
use crate::kernels::convert::decoder;
use crate::kernels::reduce::sum;
use crate::plan::{Slot, Worker};
use crate::strided::Strided;
use ggml_plugin_sdk::op::FlashAttention;
use ggml_plugin_sdk::{Result, Tensor, Type};
use std::ops::Range;
use std::sync::Arc;

/// If the queries give fewer tasks than this, the keys are split too. It is a constant rather than the thread count, so
/// that results do not depend on the number of threads.
const WANTED_TASKS: usize = 64;
const MIN_KEYS_PER_TASK: usize = 4 * KEYS;

/// A partial result is a [`SoftmaxState`], which takes this many floats, followed by the weighted sum of values.
const STATE_LEN: usize = size_of::<SoftmaxState>() / size_of::<f32>();

pub fn accepts<S: Isa>(op: &FlashAttention<'_>, out: Tensor<'_>) -> bool {
    [op.q, out].into_iter().chain(op.sinks).all(is_f32)
        && [op.k, op.v].iter().all(|cache| decoder::<S>(cache.ty()).is_some() && cache.has_contiguous_rows())
        && op.k.shape()[2] == op.v.shape()[2]
        && op.mask.is_none_or(|mask| mask.ty() == Type::F16 && mask.has_contiguous_rows())
}

/// One flash attention node, shared by its tasks.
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
    /// Query heads for each KV head. A KV head's queries are numbered by token, and within a token by head.
    group: usize,
    /// Blocks of up to `QUERIES` queries for each KV head.
    blocks: usize,
    keys_per_split: usize,
    splits: usize,
}

/// The keys that a task attends to: one range of one KV head of one sequence.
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
            self.plan.reserve(Slot::Partials, out.row_count() * splits * (STATE_LEN + width) * size_of::<f32>());
            let reads = [Slot::Partials.span()].into_iter().chain(job.sinks.map(|sinks| sinks.span()));
            self.plan.add_rows((reads, out.span()), [width * splits, heads, tokens, sequences], move |row, worker| {
                let parts = (0..splits).map(|split| job.partial(worker, row, split));
                // SAFETY: the previous step wrote this row's partial result for every split, each as wide as the output
                // row. `add_rows` gives the row to this task alone.
                unsafe { job.finish(row, parts.map(|part| (*part.cast(), part.add(STATE_LEN).cast_const()))) };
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
        // In a causal prompt the last queries see the most keys. Starting with them balances the threads' load.
        let (block, task) = (self.blocks - 1 - task % self.blocks, task / self.blocks);
        let part = Part { split, key_head: task % key_heads, sequence: task / key_heads };
        let queries = block * QUERIES..(tokens * self.group).min((block + 1) * QUERIES);
        // In a block, masked values are multiplied by a weight of 0, which gives NaN if a value is infinite. A query
        // that is recomputed alone skips its masked values, so one sequence's overflow cannot corrupt the others in the
        // batch.
        for query in self.attend_together(part, queries, worker)? {
            self.attend_together(part, query..query + 1, worker)?;
        }
        Ok(())
    }

    /// Computes a block of queries. If there are several, those whose results are not finite are not stored, and are
    /// returned for the caller to recompute one at a time.
    fn attend_together(&self, part: Part, queries: Range<usize>, worker: &mut Worker<'_>) -> Result<Vec<usize>> {
        let (Part { split, key_head, sequence }, key_width, value_width) = (part, self.k.shape()[0], self.v.shape()[0]);
        // Each query's row in the output: `[head, token, sequence]`.
        let rows =
            queries.clone().map(|query| [key_head * self.group + query % self.group, query / self.group, sequence]);

        let cache = |tensor: &Strided| KvCache {
            first: tensor.repeated_row([0, key_head, sequence]),
            stride: tensor.strides()[1],
            width: tensor.shape()[0],
            row_bytes: tensor.row_bytes(),
            decode: decoder(tensor.ty()).expect("an accepted type"),
        };
        let mut left_out = Vec::new();
        let scratch = worker.scratch(Attention::<S>::scratch_len(key_width, value_width))?;
        // SAFETY: `scratch` has `scratch_len` floats. The SDK validated that queries are as wide as keys and that the
        // mask covers every query and key, and `cache_rows` checks the indices into the KV cache. Only this task writes
        // these queries' results for this split.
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
                let (running, accumulated) = attention.result(query);
                if queries.len() > 1 && !sum(self.isa, accumulated, value_width).is_finite() {
                    left_out.push(queries.start + query);
                } else if self.splits == 1 {
                    self.finish(row, std::iter::once((running, accumulated)));
                } else {
                    let partial = self.partial(worker, row, split);
                    partial.cast::<SoftmaxState>().write(running);
                    partial.add(STATE_LEN).copy_from_nonoverlapping(accumulated, value_width);
                }
            }
        }
        Ok(left_out)
    }

    /// Maps mask columns to KV cache rows, through the `kv_rows` indices if the node has them. A negative index gives
    /// `None`.
    fn cache_rows<'r>(
        &self,
        columns: Range<usize>,
        sequence: usize,
        rows: &'r mut [Option<usize>; KEYS],
    ) -> Result<&'r mut [Option<usize>]> {
        let rows = &mut rows[..columns.len()];
        for (row, column) in rows.iter_mut().zip(columns) {
            // SAFETY: the SDK validated that `kv_rows` has an I32 index for each column and sequence.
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

    /// The address in the workspace of one query's partial result for one split of the keys.
    fn partial(&self, worker: &Worker<'_>, [head, token, sequence]: [usize; 3], split: usize) -> *mut f32 {
        let [width, heads, tokens, _] = self.out.shape();
        let part = ((sequence * tokens + token) * heads + head) * self.splits + split;
        worker.slot::<f32>(Slot::Partials).wrapping_add(part * (STATE_LEN + width))
    }

    /// Merges a query's partial results into its row of the output.
    ///
    /// # Safety
    /// `row` must be a row of the output that no other task writes. Each part must be readable for that row's width.
    unsafe fn finish(&self, row: [usize; 3], parts: impl Iterator<Item = (SoftmaxState, *const f32)> + Clone) {
        // SAFETY: the caller guarantees the row and the parts, and the SDK validated that there is a sink for each
        // head.
        unsafe { finish(self.isa, parts, sink_of(self.sinks.as_ref(), row[0]), self.out.row(row), self.out.shape()[0]) }
    }
}
