//! Elementwise operations.

use super::Op;
use super::decoder::{Decode, Decoded, Decoder, Unknown, require};
use crate::{Tensor, Type};

/// A function of one element `x`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "most are named for what they are")]
pub enum UnaryOp {
    Abs,
    /// -1, 0 or 1.
    Sign,
    Neg,
    /// 1 above zero, else 0.
    Step,
    Tanh,
    Elu,
    Relu,
    Sigmoid,
    /// The approximation with `tanh`.
    Gelu,
    /// `x * sigmoid(1.702 x)`
    GeluQuick,
    GeluErf,
    Silu,
    HardSwish,
    HardSigmoid,
    Exp,
    ExpM1,
    Softplus,
    /// `alpha_p x² + beta x` above zero, else `(expm1(min(x, eps)) - x) alpha_n + beta x`.
    Xielu {
        alpha_n: f32,
        alpha_p: f32,
        beta: f32,
        eps: f32,
    },
    Floor,
    Ceil,
    /// Halves go away from zero.
    Round,
    Trunc,
    Square,
    Sqrt,
    Log,
    Sin,
    Cos,
    /// `x * scale + bias`
    Scale {
        scale: f32,
        bias: f32,
    },
    Clamp {
        min: f32,
        max: f32,
    },
    /// `x` above zero, else `x * slope`.
    LeakyRelu {
        slope: f32,
    },
}

/// A function of two elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "they are named for what they are")]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div,
}

/// The function of a gated linear unit, of an element `g` of the gate and the matching element `u` of the up
/// projection.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum GluOp {
    /// `relu(g) * u`
    Reglu,
    /// `gelu(g) * u`
    Geglu,
    /// `gelu_erf(g) * u`
    GegluErf,
    /// `gelu_quick(g) * u`
    GegluQuick,
    /// `silu(g) * u`
    Swiglu,
    /// With `g = min(g, limit)` and `u` clamped to `±limit`: `g * sigmoid(alpha g) * (u + 1)`.
    SwigluOai { alpha: f32, limit: f32 },
    /// `silu(min(g, limit)) * clamp(u, -limit, limit)`
    SwigluClamp { limit: f32 },
}

/// GLU: a gated linear unit. `gate` and `up` may be the two halves of one tensor's rows, so each has a starting column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Glu<'a> {
    /// The activation, and how it is combined with `up`.
    pub op: GluOp,
    /// The tensor that holds the gate, to which the activation is applied.
    pub gate: Tensor<'a>,
    /// The column at which the gate starts in each row of `gate`.
    pub gate_column: usize,
    /// The tensor that holds the up projection, which multiplies the activated gate.
    pub up: Tensor<'a>,
    /// The column at which the up projection starts in each row of `up`.
    pub up_column: usize,
}

pub(super) const DECODERS: &[(&str, Decode)] = &[
    ("ADD", |node| binary(node, BinaryOp::Add)),
    ("ADD1", |node| binary(node, BinaryOp::Add)),
    ("SUB", |node| binary(node, BinaryOp::Sub)),
    ("MUL", |node| binary(node, BinaryOp::Mul)),
    ("DIV", |node| binary(node, BinaryOp::Div)),
    ("ADD_ID", add_id),
    ("SQR", |node| unary(UnaryOp::Square, node)),
    ("SQRT", |node| unary(UnaryOp::Sqrt, node)),
    ("LOG", |node| unary(UnaryOp::Log, node)),
    ("SIN", |node| unary(UnaryOp::Sin, node)),
    ("COS", |node| unary(UnaryOp::Cos, node)),
    ("SCALE", |node| unary(UnaryOp::Scale { scale: node.float(0), bias: node.float(1) }, node)),
    ("CLAMP", |node| unary(UnaryOp::Clamp { min: node.float(0), max: node.float(1) }, node)),
    ("LEAKY_RELU", |node| unary(UnaryOp::LeakyRelu { slope: node.float(0) }, node)),
    ("UNARY", |node| unary(named_unary(node)?, node)),
    ("GLU", glu),
    ("FILL", |node| node.same_shape(0).map(|_| Op::Fill { value: node.float(0) })),
];

fn unary<'a>(op: UnaryOp, node: &mut Decoder<'a>) -> Decoded<'a> {
    Ok(Op::Unary { op, x: node.same_shape(0)? })
}

fn named_unary(node: &mut Decoder<'_>) -> Result<UnaryOp, Unknown> {
    Ok(match node.function_name(node.core().api().ggml_unary_op_name) {
        b"ABS" => UnaryOp::Abs,
        b"SGN" => UnaryOp::Sign,
        b"NEG" => UnaryOp::Neg,
        b"STEP" => UnaryOp::Step,
        b"TANH" => UnaryOp::Tanh,
        b"ELU" => UnaryOp::Elu,
        b"RELU" => UnaryOp::Relu,
        b"SIGMOID" => UnaryOp::Sigmoid,
        b"GELU" => UnaryOp::Gelu,
        b"GELU_QUICK" => UnaryOp::GeluQuick,
        b"GELU_ERF" => UnaryOp::GeluErf,
        b"SILU" => UnaryOp::Silu,
        b"HARDSWISH" => UnaryOp::HardSwish,
        b"HARDSIGMOID" => UnaryOp::HardSigmoid,
        b"EXP" => UnaryOp::Exp,
        b"EXPM1" => UnaryOp::ExpM1,
        b"SOFTPLUS" => UnaryOp::Softplus,
        b"XIELU" => {
            UnaryOp::Xielu { alpha_n: node.float(1), alpha_p: node.float(2), beta: node.float(3), eps: node.float(4) }
        }
        b"FLOOR" => UnaryOp::Floor,
        b"CEIL" => UnaryOp::Ceil,
        b"ROUND" => UnaryOp::Round,
        b"TRUNC" => UnaryOp::Trunc,
        _ => return Err(Unknown::Operation),
    })
}

fn binary<'a>(node: &mut Decoder<'a>, op: BinaryOp) -> Decoded<'a> {
    let (a, b) = (node.same_shape(0)?, node.source(1)?);
    require(b.geometry().tiles(&a.geometry()))?;
    Ok(Op::Binary { op, a, b })
}

fn add_id<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (a, rows, ids) = (node.same_shape(0)?, node.source(1)?, node.source(2)?);
    require(ids.ty() == Type::I32 && rows.shape()[0] == a.shape()[0] && ids.shape()[..2] == a.shape()[1..3])?;
    Ok(Op::AddId { a, rows, ids })
}

fn glu<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let op = match node.function_name(node.core().api().ggml_glu_op_name) {
        b"REGLU" => GluOp::Reglu,
        b"GEGLU" => GluOp::Geglu,
        b"GEGLU_ERF" => GluOp::GegluErf,
        b"GEGLU_QUICK" => GluOp::GegluQuick,
        b"SWIGLU" => GluOp::Swiglu,
        b"SWIGLU_OAI" => GluOp::SwigluOai { alpha: node.float(2), limit: node.float(3) },
        b"SWIGLU_CLAMP" => GluOp::SwigluClamp { limit: node.float(3) },
        _ => return Err(Unknown::Operation),
    };
    let (gate, swapped, shape) = (node.source(0)?, node.flag(1)?, node.output.shape());
    if let Some(up) = node.optional(1) {
        require(gate.shape() == shape && up.shape() == shape)?;
        return Ok(Op::Glu(Glu { op, gate, gate_column: 0, up, up_column: 0 }));
    }
    require(gate.shape()[0] / 2 == shape[0] && gate.shape()[1..] == shape[1..])?;
    let (gate_column, up_column) = if swapped { (shape[0], 0) } else { (0, shape[0]) };
    Ok(Op::Glu(Glu { op, gate, gate_column, up: gate, up_column }))
}
