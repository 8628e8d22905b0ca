//! Losses, gradients and optimizers. The gradients of RoPE, pooling and IM2COL are decoded in those operations'
//! modules.

use super::Op;
use super::decoder::{Decode, Decoded, Decoder, Unknown, require};
use crate::{Output, Tensor, Type};

/// The forward function, of a row `x`, whose gradient [`Op::Back`] computes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum BackOp {
    /// `silu(x)`
    Silu,
    /// `sigmoid(x)`
    Sigmoid,
    /// `x / sqrt(mean(x²) + eps)`
    RmsNorm { eps: f32 },
    /// The softmax of logits multiplied by `scale`. For this function `x` is the softmax's result, not the logits.
    SoftMax { scale: f32 },
}

/// OPT_STEP_ADAMW. It updates both moments, and the result is a view of `weights`:
///
/// `m = beta1 m + (1 - beta1) g`, `v = beta2 v + (1 - beta2) g²`, and
/// `w = w (1 - rate decay) - rate m correction1 / (sqrt(v correction2) + eps)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdamW<'a> {
    /// The weights `w`.
    pub weights: Tensor<'a>,
    /// The gradient `g`.
    pub gradient: Tensor<'a>,
    /// The first moment `m`.
    pub first_moment: Output<'a>,
    /// The second moment `v`.
    pub second_moment: Output<'a>,
    /// Seven F32 values: `rate`, `beta1`, `beta2`, `eps`, `decay`, `correction1` and `correction2`.
    pub settings: Tensor<'a>,
}

pub(super) const DECODERS: &[(&str, Decode)] = &[
    ("SILU_BACK", |node| back(BackOp::Silu, node)),
    ("SIGMOID_BACK", |node| back(BackOp::Sigmoid, node)),
    ("RMS_NORM_BACK", |node| back(BackOp::RmsNorm { eps: node.float(0) }, node)),
    // No release implements this gradient with ALiBi, so parameter 1 is left unread, which declines a node that sets
    // it.
    ("SOFT_MAX_BACK", |node| back(BackOp::SoftMax { scale: node.float(0) }, node)),
    ("REPEAT_BACK", repeat_back),
    ("GET_ROWS_BACK", get_rows_back),
    ("CROSS_ENTROPY_LOSS", cross_entropy),
    ("CROSS_ENTROPY_LOSS_BACK", cross_entropy_back),
    ("OPT_STEP_ADAMW", adamw),
    ("OPT_STEP_SGD", sgd),
];

fn back<'a>(op: BackOp, node: &mut Decoder<'a>) -> Decoded<'a> {
    Ok(Op::Back { op, gradient: node.same_shape(0)?, x: node.same_shape(1)? })
}

fn repeat_back<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let gradient = node.source(0)?;
    require(node.output.geometry().tiles(&gradient.geometry()))?;
    Ok(Op::RepeatBack { gradient })
}

fn get_rows_back<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let ([gradient, indices], [width, _, rest @ ..]) = (node.sources([0, 1])?, node.output.shape());
    let count = indices.len();
    require(indices.ty() == Type::I32 && indices.shape()[0] == count)?;
    let [gradient_width, rows, gradient_rest @ ..] = gradient.shape();
    require((gradient_width, gradient_rest, rest) == (width, [1, 1], [1, 1]) && rows >= count)?;
    Ok(Op::GetRowsBack { gradient, indices })
}

fn cross_entropy<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let [logits, labels] = node.sources([0, 1])?;
    require(logits.shape() == labels.shape() && node.output.len() == 1)?;
    Ok(Op::CrossEntropy { logits, labels })
}

fn cross_entropy_back<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let gradient = node.source(0)?;
    require(gradient.len() == 1)?;
    Ok(Op::CrossEntropyBack { gradient, logits: node.same_shape(1)?, labels: node.same_shape(2)? })
}

fn settings<'a>(node: &mut Decoder<'a>, index: usize, count: usize) -> Result<Tensor<'a>, Unknown> {
    let settings = node.source(index)?;
    require(settings.ty() == Type::F32 && settings.len() == count)?;
    Ok(settings)
}

fn adamw<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    Ok(Op::AdamW(AdamW {
        weights: node.same_shape(0)?,
        gradient: node.same_shape(1)?,
        first_moment: Output(node.same_shape(2)?),
        second_moment: Output(node.same_shape(3)?),
        settings: settings(node, 4, 7)?,
    }))
}

fn sgd<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    Ok(Op::Sgd { weights: node.same_shape(0)?, gradient: node.same_shape(1)?, settings: settings(node, 2, 2)? })
}
