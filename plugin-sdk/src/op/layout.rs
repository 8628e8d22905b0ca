//! Operations that move elements without arithmetic.

use super::Op;
use super::decoder::{Decode, Decoded, Decoder, Unknown, require};
use crate::{Tensor, Type};

/// PAD: `x` with a border. The result's shape determines how much padding follows `x`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pad<'a> {
    /// The tensor to pad.
    pub x: Tensor<'a>,
    /// The number of padding elements before `x` along each dimension.
    pub before: [usize; 4],
    /// If true, the padding wraps around `x` periodically. Otherwise it is zeros.
    pub circular: bool,
}

/// SET and ACC: the contiguous `base`, with a strided part of it replaced or added to.
///
/// `part[c, i, j, k]` goes to element number `offset + c + i strides[0] + j strides[1] + k strides[2]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Insert<'a> {
    /// The values of the elements outside `part`. If the node is in place, this is the result's own memory.
    pub base: Tensor<'a>,
    /// The values to insert or add.
    pub part: Tensor<'a>,
    /// Where `part` starts in `base`, in elements.
    pub offset: usize,
    /// The strides in `base` for dimensions 1 to 3 of `part`, in elements.
    pub strides: [usize; 3],
    /// If true (ACC), `part` is added to `base`. Otherwise (SET) it replaces those elements.
    pub accumulate: bool,
}

pub(super) const DECODERS: &[(&str, Decode)] = &[
    ("DUP", copy),
    ("CONT", copy),
    // CPY's second source is the destination, of which the result is a view, so a kernel needs only the result.
    ("CPY", |node| node.source(1).and_then(|_| copy(node))),
    ("GET_ROWS", get_rows),
    ("SET_ROWS", set_rows),
    ("REPEAT", repeat),
    ("CONCAT", concat),
    ("PAD", pad),
    ("PAD_REFLECT_1D", pad_reflect),
    ("ROLL", |node| Ok(Op::Roll { x: node.same_shape(0)?, shifts: [0, 1, 2, 3].map(|dim| node.int(dim) as isize) })),
    ("SET", |node| insert(node, false)),
    ("ACC", |node| insert(node, true)),
];

fn copy<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let x = node.source(0)?;
    require(x.len() == node.output.len())?;
    Ok(Op::Copy { x })
}

fn get_rows<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (table, indices) = (node.source(0)?, node.source(1)?);
    let ([width, _, planes, volumes], [count, j, k, last]) = (table.shape(), indices.shape());
    require(indices.ty() == Type::I32 && j <= planes && k <= volumes && last == 1)?;
    require(node.output.shape() == [width, count, j, k])?;
    Ok(Op::GetRows { table, indices })
}

fn set_rows<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (rows, indices) = (node.source(0)?, node.source(1)?);
    // Source 2 is the destination, of which the result is a view, so a kernel needs only the result.
    node.optional(2);
    let ([width, count, planes, volumes], [index_count, j, k, last]) = (rows.shape(), indices.shape());
    require(matches!(indices.ty(), Type::I32 | Type::I64) && index_count == count && last == 1)?;
    require(planes.is_multiple_of(j) && volumes.is_multiple_of(k))?;
    require(node.output.shape() == [width, node.output.shape()[1], planes, volumes])?;
    Ok(Op::SetRows { rows, indices })
}

fn repeat<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let x = node.source(0)?;
    require(x.geometry().tiles(&node.output.geometry()))?;
    Ok(Op::Repeat { x })
}

fn concat<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (a, b, dim) = (node.source(0)?, node.source(1)?, node.choice(0, &[(0, 0), (1, 1), (2, 2), (3, 3)])?);
    let (mut joined, mut second) = (a.shape(), a.shape());
    second[dim] = b.shape()[dim];
    joined[dim] += second[dim];
    require(b.shape() == second && node.output.shape() == joined)?;
    Ok(Op::Concat { a, b, dim })
}

fn pad<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let x = node.source(0)?;
    let mut before = [0; 4];
    for (dim, before) in before.iter_mut().enumerate() {
        *before = node.count(2 * dim)?;
        // The padding after `x` may be negative, which crops it.
        let after = node.int(2 * dim + 1) as isize;
        require((*before + x.shape()[dim]).checked_add_signed(after) == Some(node.output.shape()[dim]))?;
    }
    Ok(Op::Pad(Pad { x, before, circular: node.flag(8)? }))
}

fn pad_reflect<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (x, before, after) = (node.source(0)?, node.count(0)?, node.count(1)?);
    let [width, rows, planes, volumes] = x.shape();
    require(before.max(after) < width && node.output.shape() == [before + width + after, rows, planes, volumes])?;
    Ok(Op::PadReflect { x, before })
}

fn insert<'a>(node: &mut Decoder<'a>, accumulate: bool) -> Decoded<'a> {
    let (base, part) = (node.same_shape(0)?, node.source(1)?);
    // The in-place flag needs no field, because the tensors' addresses tell the same.
    node.flag(4)?;
    let info = base.geometry().type_info();
    require(info.block_len() == 1 && base.is_contiguous() && node.output.is_contiguous())?;
    let mut elements = |index| {
        let bytes = node.count(index)?;
        bytes.is_multiple_of(info.block_bytes()).then(|| bytes / info.block_bytes()).ok_or(Unknown::Parameter(index))
    };
    let (strides, offset) = ([elements(0)?, elements(1)?, elements(2)?], elements(3)?);
    let [width, rows @ ..] = part.shape();
    let last_row: usize = rows.iter().zip(strides).map(|(rows, stride)| rows.saturating_sub(1) * stride).sum();
    require(part.is_empty() || offset + last_row + width <= base.len())?;
    Ok(Op::Insert(Insert { base, part, offset, strides, accumulate }))
}
