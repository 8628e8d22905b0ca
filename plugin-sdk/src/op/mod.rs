//! Graph nodes as typed operations.
//!
//! Operations are found by name, since their numbers differ between releases. The decoder checks the shapes that
//! kernels rely on, and any parameter or source that it does not know makes the node [`Op::Unknown`]: a meaning
//! added by a later ggml is declined, never ignored. Element types and strides are for each backend to judge.

mod attention;
mod convolution;
mod decoder;
mod elementwise;
mod layout;
mod matrix;
mod node;
mod normalize;
mod reduce;
mod rope;

pub use attention::{FlashAttention, SoftMax};
pub use convolution::{Im2Col, Window};
pub use decoder::Unknown;
pub use elementwise::{BinaryOp, Glu, GluOp, UnaryOp};
pub use layout::Pad;
pub use matrix::{MulMat, MulMatId, Precision};
pub use node::Node;
pub use normalize::NormOp;
pub use reduce::{ReduceOp, SortOrder};
pub use rope::{Rope, RopeMode, Yarn};

use crate::Tensor;

/// What a node computes. Shapes are written innermost first, as ggml does.
///
/// A variant never gains a field: a new meaning becomes a new variant, which existing backends decline.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Op<'a> {
    /// A function of each element: UNARY, SQR, SQRT, LOG, SIN, COS, SCALE, CLAMP and LEAKY_RELU.
    Unary { op: UnaryOp, x: Tensor<'a> },
    /// `a op b`, with `b` repeated to the shape of `a`: ADD, SUB, MUL and DIV.
    Binary { op: BinaryOp, a: Tensor<'a>, b: Tensor<'a> },
    /// `out[c, i, t] = a[c, i, t] + rows[c, ids[i, t]]`. An id of -1 adds nothing.
    AddId { a: Tensor<'a>, rows: Tensor<'a>, ids: Tensor<'a> },
    /// A gated activation.
    Glu(Glu<'a>),
    /// Every element becomes `value`.
    Fill { value: f32 },

    /// Each row normalized, with no learned scale: NORM, RMS_NORM and L2_NORM.
    Norm { op: NormOp, x: Tensor<'a>, eps: f32 },
    /// Dimension 2 is cut into `groups` of `ceil(length / groups)` planes, each normalized to mean 0 and variance 1.
    GroupNorm { x: Tensor<'a>, groups: usize, eps: f32 },

    /// A matrix product.
    MulMat(MulMat<'a>),
    /// Matrix products with a choice of expert for each.
    MulMatId(MulMatId<'a>),

    /// A soft max over each row.
    SoftMax(SoftMax<'a>),
    /// Fused attention.
    FlashAttention(FlashAttention<'a>),
    /// Rotary position embedding.
    Rope(Rope<'a>),

    /// The elements of `x` in order, in the result's type, shape and strides: CPY, CONT and DUP.
    Copy { x: Tensor<'a> },
    /// `out[.., i, j, k] = table[.., indices[i, j, k], j, k]`, with I32 indices.
    GetRows { table: Tensor<'a>, indices: Tensor<'a> },
    /// `out[.., indices[i, j, k], j, k] = rows[.., i, j, k]`, with I32 or I64 indices that repeat along `j` and `k`.
    /// The result's other rows keep their values.
    SetRows { rows: Tensor<'a>, indices: Tensor<'a> },
    /// `x` tiled to the result's shape.
    Repeat { x: Tensor<'a> },
    /// `a` followed by `b` along `dim`.
    Concat { a: Tensor<'a>, b: Tensor<'a>, dim: usize },
    /// `x` with a border.
    Pad(Pad<'a>),

    /// Each row reduced to one value: SUM_ROWS, MEAN and ARGMAX.
    ReduceRows { op: ReduceOp, x: Tensor<'a> },
    /// The sum of all elements.
    Sum { x: Tensor<'a> },
    /// For each row, the I32 indices that sort it.
    Argsort { x: Tensor<'a>, order: SortOrder },
    /// For each row, the I32 indices of its largest elements, in no set order. The result's rows say how many.
    TopK { x: Tensor<'a> },

    /// The patches that a convolution reads, as rows.
    Im2Col(Im2Col<'a>),

    /// A node that this SDK cannot vouch for. Decline it, or hand it to a [`Fallback`](crate::Fallback).
    Unknown(Unknown),
}
