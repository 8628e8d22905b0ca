//! Normalization.

use super::Op;
use super::decoder::{Decode, Decoded, Decoder, require};

/// How a row `x` is normalized.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NormOp {
    /// `(x - mean) / sqrt(variance + eps)`
    Layer,
    /// `x / sqrt(mean(x²) + eps)`
    Rms,
    /// `x / max(sqrt(sum(x²)), eps)`
    L2,
}

pub(super) const DECODERS: &[(&str, Decode)] = &[
    ("NORM", |node| norm(node, NormOp::Layer)),
    ("RMS_NORM", |node| norm(node, NormOp::Rms)),
    ("L2_NORM", |node| norm(node, NormOp::L2)),
    ("GROUP_NORM", group_norm),
];

fn norm<'a>(node: &mut Decoder<'a>, op: NormOp) -> Decoded<'a> {
    Ok(Op::Norm { op, x: node.same_shape(0)?, eps: node.float(0) })
}

fn group_norm<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let groups = node.count(0)?;
    require(groups > 0)?;
    Ok(Op::GroupNorm { x: node.same_shape(0)?, groups, eps: node.float(1) })
}
