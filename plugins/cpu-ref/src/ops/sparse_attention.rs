//! Sparse attention: scores the keys with an indexer, and masks all but the top k.

use crate::band::{BAND, Band};
use crate::job::Job;
use crate::threads::chunk_range;
use crate::values::{Read, Row};
use ggml_plugin_sdk::op::{LightningIndexer, TopKMask};
use ggml_plugin_sdk::{Result, View};

pub fn lightning_indexer<'g>(job: Job<'_, 'g>, op: LightningIndexer<'g>) -> Result<()> {
    let (out, [q, k, weights, mask]) = job.open([op.q, op.k, op.weights, op.mask])?;
    let ([width, heads, _, sequences], keys) = (q.shape(), k.shape()[2]);
    let bands_of = |sequence| {
        let band = |band| Band::decode(&k, chunk_range(band, BAND, keys).map(|key| [0, key, sequence]));
        (0..keys.div_ceil(BAND)).map(band).collect::<Vec<_>>()
    };
    let bands: Vec<_> = (0..sequences).map(bands_of).collect();
    out.fill_rows(width * heads, |row @ [token, _, sequence], scores| {
        mask.read(mask.wrap(row), scores);
        let queries: Vec<_> = (0..heads).map(|head| q.values([head, token, sequence])).collect();
        let weights = weights.values(row);
        for (scores, band) in scores.chunks_mut(BAND).zip(&bands[sequence]) {
            for (query, weight) in queries.iter().zip(&weights) {
                scores.iter_mut().zip(band.dots(query)).for_each(|(score, dot)| *score += weight * dot.max(0.0));
            }
        }
    })
}

/// The indices in one row of an integer tensor, skipping negative ones.
fn indices<'a>(view: &'a View<'_>, [i, j, k]: Row) -> impl Iterator<Item = usize> + 'a {
    (0..view.shape()[0]).filter_map(move |column| usize::try_from(view.integer([column, i, j, k])).ok())
}

pub fn top_k_mask<'g>(job: Job<'_, 'g>, op: TopKMask<'g>) -> Result<()> {
    let (out, ([mask, picks], [scores, blocks, extra])) =
        job.open(([op.mask, op.picks], [op.scores, op.blocks, op.extra]))?;
    out.fill_rows(2, |row, values| {
        let scores = scores.as_ref().map(|scores| scores.values(row));
        let is_scored = |&pick: &usize| {
            scores.as_ref().is_none_or(|scores| scores.get(pick).is_some_and(|&score| score > f64::NEG_INFINITY))
        };
        let picks = indices(&picks, row).filter(is_scored);
        let mut kept: Vec<_> = match &blocks {
            Some(blocks) => {
                picks.filter(|&pick| pick < blocks.shape()[1]).flat_map(|pick| indices(blocks, [pick, 0, 0])).collect()
            }
            None => picks.collect(),
        };
        kept.extend(extra.iter().flat_map(|extra| indices(extra, row)));

        let mask = mask.values(mask.wrap(row));
        values.fill(f64::NEG_INFINITY);
        kept.into_iter().filter(|&column| column < mask.len()).for_each(|column| values[column] = mask[column]);
    })
}
