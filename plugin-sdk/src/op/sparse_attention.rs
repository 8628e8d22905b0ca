//! Sparse attention: choosing the keys that a query attends to.

use super::Op;
use super::decoder::{Decode, Decoded, Decoder, require};
use crate::{Tensor, Type};

/// LIGHTNING_INDEXER: `out[key, token, 0, s] = mask + Σ weights[head] relu(q[head] · k[key])`, summed over heads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LightningIndexer<'a> {
    /// `[width, heads, tokens, sequences]`
    pub q: Tensor<'a>,
    /// `[width, 1, keys, sequences]`
    pub k: Tensor<'a>,
    /// `[heads, tokens, 1, sequences]`
    pub weights: Tensor<'a>,
    /// An additive mask, `[keys, tokens, 1, ..]`, broadcast over sequences.
    pub mask: Tensor<'a>,
}

/// TOP_K_MASK: each row of the result has the values of `mask` in the chosen columns, and -∞ in the others.
///
/// An index that is out of range is ignored. `picks`, `scores` and `extra` have one row for each row of the result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TopKMask<'a> {
    /// The input mask, whose rows are broadcast to the result's shape.
    pub mask: Tensor<'a>,
    /// I32 indices of the columns to keep or, if `blocks` is present, of the blocks to keep.
    pub picks: Tensor<'a>,
    /// F32 scores, indexed by the values in `picks`. A pick whose score is not above -∞ is dropped.
    pub scores: Option<Tensor<'a>>,
    /// The I32 column indices that make up each block, `[columns in a block, blocks]`.
    pub blocks: Option<Tensor<'a>>,
    /// I32 indices of additional columns to keep.
    pub extra: Option<Tensor<'a>>,
}

pub(super) const DECODERS: &[(&str, Decode)] = &[("LIGHTNING_INDEXER", lightning_indexer), ("TOP_K_MASK", top_k_mask)];

fn lightning_indexer<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let [q, k, weights, mask] = node.sources([0, 1, 2, 3])?;
    let ([width, heads, tokens, sequences], keys) = (q.shape(), k.shape()[2]);
    require(k.shape() == [width, 1, keys, sequences] && weights.shape() == [heads, tokens, 1, sequences])?;
    require(mask.shape()[..3] == [keys, tokens, 1] && sequences.is_multiple_of(mask.shape()[3]))?;
    require(node.output.shape() == [keys, tokens, 1, sequences])?;
    Ok(Op::LightningIndexer(LightningIndexer { q, k, weights, mask }))
}

fn top_k_mask<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let [mask, picks] = node.sources([0, 1])?;
    let (scores, blocks, extra, shape) = (node.optional(2), node.optional(3), node.optional(4), node.output.shape());
    let per_row = |tensor: Tensor<'_>, ty| tensor.ty() == ty && tensor.shape()[1..] == shape[1..];
    require(mask.shape()[0] == shape[0] && mask.geometry().tiles(&node.output.geometry()))?;
    require(per_row(picks, Type::I32) && extra.is_none_or(|extra| per_row(extra, Type::I32)))?;
    require(scores.is_none_or(|scores| per_row(scores, Type::F32)))?;
    require(blocks.is_none_or(|blocks| blocks.ty() == Type::I32 && blocks.shape()[2..] == [1, 1]))?;
    require(blocks.zip(scores).is_none_or(|(blocks, scores)| blocks.shape()[1] == scores.shape()[0]))?;
    Ok(Op::TopKMask(TopKMask { mask, picks, scores, blocks, extra }))
}
