//! Pooling, scaling, and the windows and relative positions of vision transformers.

use super::decoder::{Decode, Decoded, Decoder, Unknown, require};
use super::{Op, Window};
use crate::Tensor;

/// What a window is reduced to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PoolOp {
    /// Its largest element. The padding does not count, and a window of nothing else gives `f32::MIN`.
    Max,
    /// Its mean. The padding counts as zeros in two dimensions, and does not count in one.
    Mean,
}

impl PoolOp {
    /// Converts to ggml's `enum ggml_op_pool`.
    pub const fn to_raw(self) -> i32 {
        match self {
            Self::Max => 0,
            Self::Mean => 1,
        }
    }
}

/// POOL_1D and POOL_2D. The result's shape says how many positions the window takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pool<'a> {
    /// The reduction.
    pub op: PoolOp,
    /// `[width, height, ..]`
    pub x: Tensor<'a>,
    /// The window along the width.
    pub across: Window,
    /// The window along the height, in two dimensions.
    pub down: Option<Window>,
}

/// How a scaled image is sampled along its first two dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScaleMode {
    /// Element `index / factor`, in F32 and rounded down.
    Nearest,
    /// Linear between the two neighbours. The edges repeat.
    Bilinear,
    /// A triangle that widens as the image shrinks, normalized over the elements that it covers.
    BilinearAntialiased,
    /// Cubic convolution with `a = -0.75` over four neighbours. The edges repeat.
    Bicubic,
}

/// UPSCALE: `x` scaled up or down to the result's shape. Dimensions 2 and 3 always take the nearest element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Upscale<'a> {
    /// `[width, height, ..]`
    pub x: Tensor<'a>,
    /// The filter.
    pub mode: ScaleMode,
    /// The centres of the corner elements coincide. Otherwise the outer edges of the images do.
    pub align_corners: bool,
}

pub(super) const DECODERS: &[(&str, Decode)] = &[
    ("POOL_1D", pool_1d),
    ("POOL_2D", |node| node.source(0).and_then(|x| pool_2d(node, x, node.output)).map(Op::Pool)),
    ("POOL_2D_BACK", pool_2d_back),
    ("UPSCALE", upscale),
    ("WIN_PART", split_windows),
    ("WIN_UNPART", join_windows),
    ("GET_REL_POS", relative_positions),
    ("ADD_REL_POS", add_relative_positions),
];

fn pool_op(node: &mut Decoder<'_>) -> Result<PoolOp, Unknown> {
    node.one_of(0, &[PoolOp::Max, PoolOp::Mean], PoolOp::to_raw)
}

/// Sizes, strides and paddings follow the reduction, each for all `dims` dimensions.
fn pool_window(node: &mut Decoder<'_>, dim: usize, dims: usize) -> Result<Window, Unknown> {
    let (size, stride) = (node.positive(1 + dim)?, node.positive(1 + dims + dim)?);
    Ok(Window { size, stride, padding: node.count(1 + 2 * dims + dim)?, dilation: 1 })
}

fn pool_1d<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let x = node.source(0)?;
    require(x.shape()[1..] == node.output.shape()[1..])?;
    Ok(Op::Pool(Pool { op: pool_op(node)?, x, across: pool_window(node, 0, 1)?, down: None }))
}

/// The builder counts positions with a fractional padding and stores it rounded, so they cannot be checked.
fn pool_2d<'a>(node: &mut Decoder<'a>, x: Tensor<'a>, pooled: Tensor<'a>) -> Result<Pool<'a>, Unknown> {
    require(x.shape()[2..] == pooled.shape()[2..])?;
    Ok(Pool { op: pool_op(node)?, x, across: pool_window(node, 0, 2)?, down: Some(pool_window(node, 1, 2)?) })
}

fn pool_2d_back<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (gradient, x) = (node.source(0)?, node.same_shape(1)?);
    Ok(Op::PoolBack { forward: pool_2d(node, x, gradient)?, gradient })
}

fn upscale<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    const ALIGN_CORNERS: i32 = 1 << 8;
    const ANTIALIASED_BILINEAR: i32 = 1 << 9 | 1;
    let (x, flags) = (node.source(0)?, node.int(0));
    let mode = match flags & !ALIGN_CORNERS {
        0 => ScaleMode::Nearest,
        1 => ScaleMode::Bilinear,
        2 => ScaleMode::Bicubic,
        ANTIALIASED_BILINEAR => ScaleMode::BilinearAntialiased,
        _ => return Err(Unknown::Parameter(0)),
    };
    require(!x.is_empty() || node.output.is_empty())?;
    Ok(Op::Upscale(Upscale { x, mode, align_corners: flags & ALIGN_CORNERS != 0 }))
}

/// How many windows lie across and down an image, if `windows` holds exactly those.
fn window_grid(image: Tensor<'_>, windows: Tensor<'_>, size: usize) -> Result<[usize; 2], Unknown> {
    let [channels, width, height, batch] = image.shape();
    let [across, down] = [width, height].map(|length| length.div_ceil(size));
    require(batch == 1 && windows.shape() == [channels, size, size, across * down])?;
    Ok([across, down])
}

fn split_windows<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (x, size) = (node.source(0)?, node.positive(2)?);
    require(window_grid(x, node.output, size)? == [node.count(0)?, node.count(1)?])?;
    Ok(Op::SplitWindows { x, size })
}

fn join_windows<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (x, size) = (node.source(0)?, node.positive(0)?);
    window_grid(node.output, x, size)?;
    Ok(Op::JoinWindows { x, size })
}

fn relative_positions<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (table, [width, keys, queries, last]) = (node.source(0)?, node.output.shape());
    require(keys == queries && last == 1 && table.shape()[0] == width && table.shape()[1] + 1 == 2 * keys)?;
    Ok(Op::RelativePositions { table })
}

fn add_relative_positions<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (x, across, down) = (node.same_shape(0)?, node.source(1)?, node.source(2)?);
    // In place or not, which the addresses say too.
    node.flag(0)?;
    let [side, width, height, heads] = across.shape();
    require(down.shape() == across.shape() && x.shape() == [side * side, width * height, heads, 1])?;
    Ok(Op::AddRelativePositions { x, across, down })
}
