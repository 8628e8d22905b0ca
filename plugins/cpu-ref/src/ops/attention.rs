//! Softmax and flash attention.

use crate::dense::Dense;
use crate::job::Job;
use crate::math::{self, add_scaled, dot, scale};
use crate::values::{Read, Row, Write, index_below};
use ggml_plugin_sdk::op::{FlashAttention, SoftMax};
use ggml_plugin_sdk::{Result, View};

/// Queries in one task, which decodes each key and value once for all of them.
const QUERIES_PER_TASK: usize = 32;

pub fn soft_max<'g>(job: Job<'_, 'g>, op: SoftMax<'g>) -> Result<()> {
    let (out, (x, mask, sinks)) = job.open((op.x, op.mask, op.sinks))?;
    let sinks = sinks.map(|sinks| sinks.values([0; 3]));
    out.fill_rows(8, |row @ [_, head, _], logits| {
        x.read(row, logits);
        scale(logits, op.scale.into());
        if let Some(mask) = &mask {
            add_scaled(logits, op.slope(head).into(), &mask.values(mask.wrap(row)));
        }
        math::soft_max(logits, sinks.as_ref().map(|sinks| sinks[head]));
    })
}

pub fn flash_attention<'g>(job: Job<'_, 'g>, op: FlashAttention<'g>) -> Result<()> {
    let (out, ([q, k, v], [mask, sinks, kv_rows])) = job.open(([op.q, op.k, op.v], [op.mask, op.sinks, op.kv_rows]))?;
    let attention = Attention { op, q, k, v, mask, kv_rows, sinks: sinks.map(|sinks| sinks.values([0; 3])) };
    let queries: Vec<_> = attention.q.rows().collect();
    let tasks: Vec<_> = queries
        .chunk_by(|&a, &b| attention.cache_of(a) == attention.cache_of(b))
        .flat_map(|group| group.chunks(QUERIES_PER_TASK))
        .collect();
    let cost = tasks[0].len() * attention.key_count() * (op.k.shape()[0] + op.v.shape()[0]);
    out.threads.run(tasks.len(), cost, |task| {
        let results = attention.attend(tasks[task])?;
        let mut out = out.lock();
        for (number, &[query, head, sequence]) in tasks[task].iter().enumerate() {
            out.write([head, query, sequence], results.row([number, 0, 0]));
        }
        Ok(())
    })
}

struct Attention<'a> {
    op: FlashAttention<'a>,
    q: View<'a>,
    k: View<'a>,
    v: View<'a>,
    mask: Option<View<'a>>,
    kv_rows: Option<View<'a>>,
    sinks: Option<Vec<f64>>,
}

/// The part of the KV cache that a query attends to.
#[derive(Clone, Copy, PartialEq)]
struct KvHeads {
    key_head: usize,
    value_head: usize,
    sequence: usize,
}

impl Attention<'_> {
    fn key_count(&self) -> usize {
        self.kv_rows.as_ref().map_or(self.k.shape()[1], |rows| rows.shape()[0])
    }

    fn cache_of(&self, [_, head, sequence]: Row) -> KvHeads {
        let shared = |cache: &View<'_>| head / (self.q.shape()[2] / cache.shape()[2]);
        KvHeads { key_head: shared(&self.k), value_head: shared(&self.v), sequence }
    }

    /// The row of `cache` (K or V) for mask column `key`. `None` if `kv_rows` has a negative index there.
    fn cached_row(&self, cache: &View<'_>, key: usize, head: usize, sequence: usize) -> Result<Option<Row>> {
        let row = self.kv_rows.as_ref().map_or(key as i64, |rows| rows.integer([key, sequence, 0, 0]));
        let sequence = sequence / (self.q.shape()[3] / cache.shape()[3]);
        (row >= 0).then(|| Ok([index_below(row, cache.shape()[1])?, head, sequence])).transpose()
    }

    /// Computes one output row for each of `queries`, which must share their KV heads and sequence.
    fn attend(&self, queries: &[Row]) -> Result<Dense> {
        let KvHeads { value_head, sequence, .. } = self.cache_of(queries[0]);
        let mut weights = self.logits(queries)?;
        for (number, &[_, head, _]) in queries.iter().enumerate() {
            math::soft_max(weights.row_mut([number, 0, 0]), self.sinks.as_ref().map(|sinks| sinks[head]));
        }
        let mut results = Dense::zeros([self.v.shape()[0], queries.len(), 1, 1])?;
        for key in 0..self.key_count() {
            // Never read a masked value: unused KV cache cells may hold anything, including NaN.
            let mut readers = (0..queries.len()).filter(|&number| weights[[key, number, 0, 0]] != 0.0).peekable();
            if readers.peek().is_some()
                && let Some(row) = self.cached_row(&self.v, key, value_head, sequence)?
            {
                let value = self.v.values(row);
                readers.for_each(|n| add_scaled(results.row_mut([n, 0, 0]), weights[[key, n, 0, 0]], &value));
            }
        }
        Ok(results)
    }

    /// The scaled and masked attention logits, with shape `[keys, queries]`.
    fn logits(&self, queries: &[Row]) -> Result<Dense> {
        let KvHeads { key_head, sequence, .. } = self.cache_of(queries[0]);
        let mut logits = Dense::zeros([self.key_count(), queries.len(), 1, 1])?;
        if let Some(mask) = &self.mask {
            for (number, &query @ [_, head, _]) in queries.iter().enumerate() {
                mask.read(mask.wrap(query), logits.row_mut([number, 0, 0]));
                scale(logits.row_mut([number, 0, 0]), self.op.slope(head).into());
            }
        }
        let queries: Vec<_> = queries.iter().map(|&query| self.q.values(query)).collect();
        for key in 0..self.key_count() {
            if (0..queries.len()).all(|number| logits[[key, number, 0, 0]] == f64::NEG_INFINITY) {
                continue;
            }
            let values = self.cached_row(&self.k, key, key_head, sequence)?.map(|row| self.k.values(row));
            for (number, query) in queries.iter().enumerate() {
                let logit = &mut logits[[key, number, 0, 0]];
                match &values {
                    Some(values) if *logit != f64::NEG_INFINITY => *logit += self.score(query, values),
                    _ => *logit = f64::NEG_INFINITY,
                }
            }
        }
        Ok(logits)
    }

    fn score(&self, query: &[f64], key: &[f64]) -> f64 {
        let (score, cap) = (dot(query, key) * f64::from(self.op.scale), f64::from(self.op.soft_cap));
        if cap == 0.0 { score } else { cap * (score / cap).tanh() }
    }
}
