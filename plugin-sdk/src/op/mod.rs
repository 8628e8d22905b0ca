//! Graph nodes as typed operations.
//!
//! Operations are found by name, since their numbers differ between releases. The decoder checks the shapes that
//! kernels rely on, and any parameter or source that it does not know makes the node [`Op::Unknown`]: a meaning
//! added by a later ggml is declined, never ignored. Element types and strides are for each backend to judge.

mod attention;
mod convolution;
mod custom;
mod decoder;
mod elementwise;
mod hyper_connection;
mod image;
mod layout;
mod matrix;
mod node;
mod normalize;
mod pattern;
mod recurrent;
mod reduce;
mod rope;
mod sparse_attention;
mod training;

pub use attention::{FlashAttention, SoftMax};
pub use convolution::{Conv2d, ConvTranspose, Im2Col, Volumes, Window};
pub use custom::Custom;
pub use decoder::Unknown;
pub use elementwise::{BinaryOp, Glu, GluOp, UnaryOp};
pub use hyper_connection::{HyperMerge, HyperMix, HyperSpread};
pub use image::{Pool, PoolOp, ScaleMode, Upscale};
pub use layout::{Insert, Pad};
pub use matrix::{MulMat, MulMatId, Precision};
pub(crate) use node::Effect;
pub use node::Node;
pub use normalize::NormOp;
pub use pattern::Triangle;
pub use recurrent::{GatedDeltaNet, LinearAttention, LinearRule, SsmScan};
pub use reduce::{ReduceOp, SortOrder};
pub use rope::{Rope, RopeMode, Yarn};
pub use sparse_attention::{LightningIndexer, TopKMask};
pub use training::{AdamW, BackOp};

use crate::Tensor;
use std::time::Duration;

/// What a node computes. Shapes are written innermost first, as ggml does.
///
/// A variant never gains a field: a new meaning becomes a new variant, which existing backends decline.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Op<'a> {
    /// A function of each element: UNARY, SQR, SQRT, LOG, SIN, COS, SCALE, CLAMP and LEAKY_RELU.
    Unary { op: UnaryOp, x: Tensor<'a> },
    /// `a op b`, with `b` repeated to the shape of `a`: ADD, ADD1, SUB, MUL and DIV.
    Binary { op: BinaryOp, a: Tensor<'a>, b: Tensor<'a> },
    /// `out[c, i, t] = a[c, i, t] + rows[c, ids[i, t]]`. An id of -1 adds nothing.
    AddId { a: Tensor<'a>, rows: Tensor<'a>, ids: Tensor<'a> },
    /// A gated activation.
    Glu(Glu<'a>),
    /// Every element becomes `value`.
    Fill { value: f32 },

    /// `out[i] = start + i step`
    Arange { start: f32, step: f32 },
    /// Row `t` holds the cosines, then the sines, of `timesteps[t] / max_period^(i / half)` for `i` below half its
    /// length. An odd length ends with 0.
    TimestepEmbedding { timesteps: Tensor<'a>, max_period: usize },
    /// Each plane's one row as the diagonal of a matrix of zeros: DIAG.
    Diagonal { x: Tensor<'a> },
    /// `x` in a triangle of each plane, and `otherwise` outside it: TRI, DIAG_MASK_INF and DIAG_MASK_ZERO.
    Triangle { x: Tensor<'a>, kept: Triangle, otherwise: f32 },

    /// Each row normalized, with no learned scale: NORM, RMS_NORM and L2_NORM.
    Norm { op: NormOp, x: Tensor<'a>, eps: f32 },
    /// Dimension 2 is cut into `groups` of `ceil(length / groups)` planes, each normalized to mean 0 and variance 1.
    GroupNorm { x: Tensor<'a>, groups: usize, eps: f32 },

    /// A matrix product.
    MulMat(MulMat<'a>),
    /// Matrix products with a choice of expert for each.
    MulMatId(MulMatId<'a>),
    /// `out[m, n, ..] = Σₖ a[m, k, ..] b[n, k, ..]`, where planes of `b` share one of `a` as in [`MulMat`]: OUT_PROD.
    OuterProduct { a: Tensor<'a>, b: Tensor<'a> },
    /// In each plane the `out` with `Σₖ a[k, i] out[.., k] = b[.., i]`. Only the lower triangle of `a` is read: SOLVE_TRI.
    SolveTriangular { a: Tensor<'a>, b: Tensor<'a> },

    /// A soft max over each row.
    SoftMax(SoftMax<'a>),
    /// Fused attention.
    FlashAttention(FlashAttention<'a>),
    /// Rotary position embedding.
    Rope(Rope<'a>),
    /// Scores for choosing keys.
    LightningIndexer(LightningIndexer<'a>),
    /// A mask that keeps only chosen keys.
    TopKMask(TopKMask<'a>),

    /// `out[c, t, s] = Σₖ x[t + k, c, s] kernel[k, c]`
    SsmConv { x: Tensor<'a>, kernel: Tensor<'a> },
    /// Mamba's scan. Like the next two it gives one contiguous run: the outputs `[width, heads, tokens, sequences]`,
    /// then the states of each head of each sequence.
    SsmScan(SsmScan<'a>),
    /// RWKV and gated linear attention.
    LinearAttention(LinearAttention<'a>),
    /// Linear attention with the delta rule.
    GatedDeltaNet(GatedDeltaNet<'a>),

    /// The matrices that mix residual streams.
    HyperMix(HyperMix<'a>),
    /// Residual streams merged into a layer's input.
    HyperMerge(HyperMerge<'a>),
    /// A layer's output added to the residual streams.
    HyperSpread(HyperSpread<'a>),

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
    /// Each row mirrored about its first and last elements, with `before` elements ahead of it: PAD_REFLECT_1D.
    PadReflect { x: Tensor<'a>, before: usize },
    /// `x` moved towards higher indices by `shifts`. What leaves one end comes in at the other.
    Roll { x: Tensor<'a>, shifts: [isize; 4] },
    /// One tensor put into another.
    Insert(Insert<'a>),

    /// Each row reduced to one value: SUM_ROWS, MEAN and ARGMAX.
    ReduceRows { op: ReduceOp, x: Tensor<'a> },
    /// The sum of all elements.
    Sum { x: Tensor<'a> },
    /// The sum of each element and those before it in its row: CUMSUM.
    CumulativeSum { x: Tensor<'a> },
    /// In how many places `a` and `b` are equal.
    CountEqual { a: Tensor<'a>, b: Tensor<'a> },
    /// For each row, the I32 indices that sort it.
    Argsort { x: Tensor<'a>, order: SortOrder },
    /// For each row, the I32 indices of its largest elements, in no set order. The result's rows say how many.
    TopK { x: Tensor<'a> },

    /// The patches that a convolution reads, as rows.
    Im2Col(Im2Col<'a>),
    /// As [`Im2Col`] with depth after height. The result is `[patch, across, down, layers * batch]`.
    Im2Col3d(Volumes<'a>),
    /// Patches laid out as by [`Im2Col`], each added back where it would be cut from: IM2COL_BACK and COL2IM_1D.
    Col2Im { patches: Tensor<'a>, across: Window, down: Option<Window> },
    /// A convolution in two dimensions.
    Conv2d(Conv2d<'a>),
    /// A convolution with a kernel `[width, height, depth, channels * output channels]`.
    /// The result is `[across, down, layers, output channels * batch]`.
    Conv3d { kernel: Tensor<'a>, volumes: Volumes<'a> },
    /// A transposed convolution.
    ConvTranspose(ConvTranspose<'a>),

    /// Each window reduced to one value.
    Pool(Pool<'a>),
    /// An image at another size.
    Upscale(Upscale<'a>),
    /// `[channels, width, height]` cut into squares `[channels, size, size, windows]`, row by row, with zeros past
    /// its edges: WIN_PART.
    SplitWindows { x: Tensor<'a>, size: usize },
    /// The inverse of [`SplitWindows`](Self::SplitWindows): WIN_UNPART.
    JoinWindows { x: Tensor<'a>, size: usize },
    /// `out[.., key, query] = table[.., query - key + keys - 1]`: GET_REL_POS.
    RelativePositions { table: Tensor<'a> },
    /// The keys of `x`, `[keys, queries, heads]`, form a square. The one at column `c` of row `r` gains
    /// `across[c] + down[r]`, which are both `[side, width of the queries, their height, heads]`: ADD_REL_POS.
    AddRelativePositions { x: Tensor<'a>, across: Tensor<'a>, down: Tensor<'a> },

    /// The gradient of a function's input, from that of its result: SILU_BACK, SIGMOID_BACK, RMS_NORM_BACK and
    /// SOFT_MAX_BACK.
    Back { op: BackOp, gradient: Tensor<'a>, x: Tensor<'a> },
    /// As [`Rope`](Self::Rope) with every angle negated.
    RopeBack(Rope<'a>),
    /// The sum of the tiles of `gradient`.
    RepeatBack { gradient: Tensor<'a> },
    /// Zeros, with row `i` of `gradient` added to row `indices[i]` for each of the I32 indices.
    GetRowsBack { gradient: Tensor<'a>, indices: Tensor<'a> },
    /// The gradient of `forward.x`. Of equal largest elements in a window, the first gets it: POOL_2D_BACK.
    PoolBack { forward: Pool<'a>, gradient: Tensor<'a> },
    /// The mean over rows of `-Σ labels ln(softmax(logits))`.
    CrossEntropy { logits: Tensor<'a>, labels: Tensor<'a> },
    /// `(softmax(logits) - labels) gradient / rows`, where `gradient` is one value.
    CrossEntropyBack { gradient: Tensor<'a>, logits: Tensor<'a>, labels: Tensor<'a> },
    /// One step of AdamW, which also writes two of its sources.
    AdamW(AdamW<'a>),
    /// `weights (1 - rate decay) - rate gradient`, in place. `settings` holds `rate` and `decay` in F32: OPT_STEP_SGD.
    Sgd { weights: Tensor<'a>, gradient: Tensor<'a>, settings: Tensor<'a> },

    /// A function of the application's.
    Custom(Custom<'a>),
    /// The stream is busy for this long. The result is a view of the source, and nothing is written.
    Sleep { duration: Duration },

    /// A node that this SDK cannot vouch for. Decline it, or hand it to a [`Fallback`](crate::Fallback).
    Unknown(Unknown),
}
