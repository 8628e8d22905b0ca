//! Reductions and sorting.

use super::Op;
use super::decoder::{Decode, Decoded, Decoder, require};
use crate::Type;

/// How a row is reduced to one value. The result holds one element for each row, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// The row's sum. The result is `[1, ..]`.
    Sum,
    /// The row's mean. The result is `[1, ..]`.
    Mean,
    /// The I32 index of the row's largest element. `x` is a matrix, and the result is `[rows]`.
    Argmax,
}

/// The direction of a sort.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SortOrder {
    /// Smallest first.
    Ascending,
    /// Largest first.
    Descending,
}

impl SortOrder {
    /// Converts to ggml's `enum ggml_sort_order`.
    pub const fn to_raw(self) -> i32 {
        match self {
            Self::Ascending => 0,
            Self::Descending => 1,
        }
    }
}

pub(super) const DECODERS: &[(&str, Decode)] = &[
    ("SUM", sum),
    ("SUM_ROWS", |node| reduce_rows(node, ReduceOp::Sum)),
    ("MEAN", |node| reduce_rows(node, ReduceOp::Mean)),
    ("ARGMAX", |node| reduce_rows(node, ReduceOp::Argmax)),
    ("CUMSUM", |node| Ok(Op::CumulativeSum { x: node.same_shape(0)? })),
    ("COUNT_EQUAL", count_equal),
    ("ARGSORT", argsort),
    ("TOP_K", top_k),
];

fn sum<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    require(node.output.len() == 1)?;
    Ok(Op::Sum { x: node.source(0)? })
}

fn reduce_rows<'a>(node: &mut Decoder<'a>, op: ReduceOp) -> Decoded<'a> {
    let x = node.source(0)?;
    let [_, rows, planes, volumes] = x.shape();
    let shape = if op == ReduceOp::Argmax { [rows * planes * volumes, 1, 1, 1] } else { [1, rows, planes, volumes] };
    require(node.output.shape() == shape)?;
    Ok(Op::ReduceRows { op, x })
}

fn count_equal<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let [a, b] = node.sources([0, 1])?;
    require(a.shape() == b.shape() && node.output.len() == 1)?;
    Ok(Op::CountEqual { a, b })
}

fn argsort<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    require(node.output.ty() == Type::I32)?;
    let order = node.one_of(0, &[SortOrder::Ascending, SortOrder::Descending], SortOrder::to_raw)?;
    Ok(Op::Argsort { x: node.same_shape(0)?, order })
}

fn top_k<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (x, shape) = (node.source(0)?, node.output.shape());
    require(node.output.ty() == Type::I32 && shape[0] <= x.shape()[0] && shape[1..] == x.shape()[1..])?;
    Ok(Op::TopK { x })
}
