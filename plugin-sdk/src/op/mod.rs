//! Graph nodes as typed operations.
//!
//! Operations are identified by name, because their numbers differ between releases. The decoder checks the shapes that
//! kernels rely on. Any parameter or source that it does not know makes the node [`Op::Unknown`], so a feature that a
//! later ggml adds is declined and never silently ignored. Each backend must check element types and strides itself.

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

/// What a node computes. Shapes are written innermost dimension first, as in ggml, and a *plane* is the matrix formed
/// by dimensions 0 and 1.
///
/// A variant never gains a field. A new behaviour becomes a new variant, which existing backends decline.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Op<'a> {
    /// A function of each element: UNARY, SQR, SQRT, LOG, SIN, COS, SCALE, CLAMP and LEAKY_RELU.
    Unary { op: UnaryOp, x: Tensor<'a> },
    /// `a op b`, with `b` repeated to the shape of `a`: ADD, ADD1, SUB, MUL and DIV.
    Binary { op: BinaryOp, a: Tensor<'a>, b: Tensor<'a> },
    /// ADD_ID, which adds each expert's bias in MoE: `out[c, i, t] = a[c, i, t] + rows[c, ids[i, t]]`. An id of -1 adds
    /// nothing.
    AddId { a: Tensor<'a>, rows: Tensor<'a>, ids: Tensor<'a> },
    /// GLU: a gated linear unit, such as SwiGLU.
    Glu(Glu<'a>),
    /// Every element becomes `value`.
    Fill { value: f32 },

    /// `out[i] = start + i step`
    Arange { start: f32, step: f32 },
    /// Sinusoidal embeddings. Row `t` holds the cosines and then the sines of `timesteps[t] / max_period^(i / half)`,
    /// for each `i` below `half`, which is half the row's length. A row of odd length ends with 0.
    TimestepEmbedding { timesteps: Tensor<'a>, max_period: usize },
    /// DIAG: each plane of `x` is a single row, which becomes the diagonal of a matrix of zeros.
    Diagonal { x: Tensor<'a> },
    /// Keeps `x` inside a triangle of each plane, and writes `otherwise` outside it: TRI, DIAG_MASK_INF and
    /// DIAG_MASK_ZERO.
    Triangle { x: Tensor<'a>, kept: Triangle, otherwise: f32 },

    /// Each row normalized, with no learned scale: NORM, RMS_NORM and L2_NORM.
    Norm { op: NormOp, x: Tensor<'a>, eps: f32 },
    /// Dimension 2 is cut into `groups` of `ceil(length / groups)` planes, each normalized to mean 0 and variance 1.
    GroupNorm { x: Tensor<'a>, groups: usize, eps: f32 },

    /// MUL_MAT: a matmul.
    MulMat(MulMat<'a>),
    /// MUL_MAT_ID: a matmul with the experts chosen for each token (MoE).
    MulMatId(MulMatId<'a>),
    /// OUT_PROD: `out[m, n, ..] = Σₖ a[m, k, ..] b[n, k, ..]`. The planes of `a` are broadcast as the weights are in
    /// [`MulMat`].
    OuterProduct { a: Tensor<'a>, b: Tensor<'a> },
    /// SOLVE_TRI: solves `Σₖ a[k, i] out[.., k] = b[.., i]` for `out` in each plane. Only the lower triangle of `a` is
    /// read.
    SolveTriangular { a: Tensor<'a>, b: Tensor<'a> },

    /// SOFT_MAX: the softmax of each row.
    SoftMax(SoftMax<'a>),
    /// FLASH_ATTN_EXT: flash attention.
    FlashAttention(FlashAttention<'a>),
    /// Rotary position embedding.
    Rope(Rope<'a>),
    /// The scores by which sparse attention chooses its keys.
    LightningIndexer(LightningIndexer<'a>),
    /// An attention mask that keeps only the chosen keys.
    TopKMask(TopKMask<'a>),

    /// SSM_CONV, Mamba's causal convolution: `out[c, t, s] = Σₖ x[t + k, c, s] kernel[k, c]`.
    SsmConv { x: Tensor<'a>, kernel: Tensor<'a> },
    /// Mamba's selective scan. As with `LinearAttention` and `GatedDeltaNet`, the result is contiguous: it holds the
    /// outputs `[width, heads, tokens, sequences]`, followed by the state of each head of each sequence.
    SsmScan(SsmScan<'a>),
    /// RWKV and gated linear attention.
    LinearAttention(LinearAttention<'a>),
    /// Linear attention with the delta rule.
    GatedDeltaNet(GatedDeltaNet<'a>),

    /// DSV4_HC_COMB: the matrices that mix the residual streams of hyper-connections.
    HyperMix(HyperMix<'a>),
    /// DSV4_HC_PRE: residual streams merged into a layer's input.
    HyperMerge(HyperMerge<'a>),
    /// DSV4_HC_POST: a layer's output added to the residual streams.
    HyperSpread(HyperSpread<'a>),

    /// Copies the elements of `x` in order, converting to the result's type, shape and strides: CPY, CONT and DUP.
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
    /// PAD: `x` with padding around it.
    Pad(Pad<'a>),
    /// PAD_REFLECT_1D: pads each row by mirroring it about its first and last elements, with `before` elements in
    /// front.
    PadReflect { x: Tensor<'a>, before: usize },
    /// ROLL: shifts `x` circularly towards higher indices, by `shifts` along each dimension.
    Roll { x: Tensor<'a>, shifts: [isize; 4] },
    /// SET and ACC: one tensor written or added into part of another.
    Insert(Insert<'a>),

    /// Each row reduced to one value: SUM_ROWS, MEAN and ARGMAX.
    ReduceRows { op: ReduceOp, x: Tensor<'a> },
    /// The sum of all elements.
    Sum { x: Tensor<'a> },
    /// The sum of each element and those before it in its row: CUMSUM.
    CumulativeSum { x: Tensor<'a> },
    /// The number of positions at which `a` and `b` are equal.
    CountEqual { a: Tensor<'a>, b: Tensor<'a> },
    /// For each row, the I32 indices that sort it.
    Argsort { x: Tensor<'a>, order: SortOrder },
    /// For each row, the I32 indices of its `k` largest elements, in any order. `k` is the length of the result's rows.
    TopK { x: Tensor<'a> },

    /// The patches that a convolution reads, as rows.
    Im2Col(Im2Col<'a>),
    /// [`Im2Col`] in three dimensions, with the depth after the height. The result is
    /// `[patch, output width, output height, output depth * batch]`.
    Im2Col3d(Volumes<'a>),
    /// The reverse of [`Im2Col`]: adds each patch back at the position that it would be taken from. IM2COL_BACK and
    /// COL2IM_1D.
    Col2Im { patches: Tensor<'a>, across: Window, down: Option<Window> },
    /// A convolution in two dimensions.
    Conv2d(Conv2d<'a>),
    /// A convolution with a kernel `[width, height, depth, channels * output channels]`. The result is
    /// `[output width, output height, output depth, output channels * batch]`.
    Conv3d { kernel: Tensor<'a>, volumes: Volumes<'a> },
    /// A transposed convolution.
    ConvTranspose(ConvTranspose<'a>),

    /// POOL_1D and POOL_2D: each window reduced to one value.
    Pool(Pool<'a>),
    /// UPSCALE: an image resampled to another size.
    Upscale(Upscale<'a>),
    /// WIN_PART: cuts `[channels, width, height]` into square windows `[channels, size, size, windows]`, in row-major
    /// order. Windows that extend past the image are padded with zeros.
    SplitWindows { x: Tensor<'a>, size: usize },
    /// The inverse of [`SplitWindows`](Self::SplitWindows): WIN_UNPART.
    JoinWindows { x: Tensor<'a>, size: usize },
    /// `out[.., key, query] = table[.., query - key + keys - 1]`: GET_REL_POS.
    RelativePositions { table: Tensor<'a> },
    /// ADD_REL_POS: adds relative position biases to the logits `x`, `[keys, queries, heads]`, whose keys form a square
    /// grid. The key at column `c` of row `r` gains `across[c] + down[r]`. Both of those are
    /// `[side of the grid, query columns, query rows, heads]`.
    AddRelativePositions { x: Tensor<'a>, across: Tensor<'a>, down: Tensor<'a> },

    /// The gradient with respect to a function's input, given the gradient of its result: SILU_BACK, SIGMOID_BACK,
    /// RMS_NORM_BACK and SOFT_MAX_BACK.
    Back { op: BackOp, gradient: Tensor<'a>, x: Tensor<'a> },
    /// ROPE_BACK: [`Rope`](Self::Rope) with every angle negated.
    RopeBack(Rope<'a>),
    /// REPEAT_BACK: sums the tiles of `gradient` that have the result's shape.
    RepeatBack { gradient: Tensor<'a> },
    /// GET_ROWS_BACK: starts from zeros, and adds row `i` of `gradient` to row `indices[i]`. The indices are I32.
    GetRowsBack { gradient: Tensor<'a>, indices: Tensor<'a> },
    /// POOL_2D_BACK: the gradient with respect to `forward.x`. If a window has several equal maxima, the first gets the
    /// gradient.
    PoolBack { forward: Pool<'a>, gradient: Tensor<'a> },
    /// The mean over rows of `-Σ labels ln(softmax(logits))`.
    CrossEntropy { logits: Tensor<'a>, labels: Tensor<'a> },
    /// `(softmax(logits) - labels) gradient / rows`, where `gradient` is a scalar.
    CrossEntropyBack { gradient: Tensor<'a>, logits: Tensor<'a>, labels: Tensor<'a> },
    /// One step of the AdamW optimizer, which also updates two of its sources.
    AdamW(AdamW<'a>),
    /// `weights (1 - rate decay) - rate gradient`, in place. `settings` holds `rate` and `decay` in F32: OPT_STEP_SGD.
    Sgd { weights: Tensor<'a>, gradient: Tensor<'a>, settings: Tensor<'a> },

    /// A function that the application supplies.
    Custom(Custom<'a>),
    /// SLEEP: keeps the stream busy for `duration`. The result is a view of the source, and nothing is written.
    Sleep { duration: Duration },

    /// A node that this SDK could not decode completely. Decline it, or hand it to a [`Fallback`](crate::Fallback).
    Unknown(Unknown),
}
