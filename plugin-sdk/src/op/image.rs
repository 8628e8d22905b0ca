//! Pooling, upscaling, and the window and relative-position operations of vision transformers.

use super::decoder::{Decode, Decoded, Decoder, Unknown, require};
use super::{Op, Window};
use crate::Tensor;

/// How pooling reduces a window to one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PoolOp {
    /// The largest element. Padding is ignored, and a window that holds only padding gives `f32::MIN`.
    Max,
    /// The mean. Padding counts as zeros in POOL_2D, and is ignored in POOL_1D.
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

/// POOL_1D and POOL_2D. The result's shape gives the number of window positions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pool<'a> {
    /// The reduction.
    pub op: PoolOp,
    /// `[width, height, ..]`
    pub x: Tensor<'a>,
    /// The window along the width.
    pub across: Window,
    /// The window along the height, or `None` in one dimension.
    pub down: Option<Window>,
}

/// How UPSCALE interpolates along the first two dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScaleMode {
    /// The element at `index / factor`, computed in F32 and rounded down.
    Nearest,
    /// Linear interpolation between the two neighbours. The edge elements repeat beyond the border.
    Bilinear,
    /// A triangle filter that widens as the image shrinks, normalized over the elements that it covers.
    BilinearAntialiased,
    /// Cubic convolution with `a = -0.75` over four neighbours. The edge elements repeat beyond the border.
    Bicubic,
}

/// UPSCALE: `x` scaled up or down to the result's shape. Dimensions 2 and 3 always take the nearest element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Upscale<'a> {
    /// `[width, height, ..]`
    pub x: Tensor<'a>,
    /// The filter.
    pub mode: ScaleMode,
    /// If true, the centres of the two images' corner elements are aligned. Otherwise their outer edges are.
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

/// Reads the window along `dim`. After the pooling function, the parameters are `dims` sizes, `dims` strides and `dims`
/// paddings.
fn pool_window(node: &mut Decoder<'_>, dim: usize, dims: usize) -> Result<Window, Unknown> {
    let (size, stride) = (node.positive(1 + dim)?, node.positive(1 + dims + dim)?);
    Ok(Window { size, stride, padding: node.count(1 + 2 * dims + dim)?, dilation: 1 })
}

fn pool_1d<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let x = node.source(0)?;
    require(x.shape()[1..] == node.output.shape()[1..])?;
    Ok(Op::Pool(Pool { op: pool_op(node)?, x, across: pool_window(node, 0, 1)?, down: None }))
}

/// The result's width and height cannot be checked: ggml computes them from a fractional padding, but stores that
/// padding rounded.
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

/// Returns how many windows tile the image's width and height, after checking that `windows` holds exactly that many.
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
    // The in-place flag needs no field, because the tensors' addresses tell the same.
    node.flag(0)?;
    let [side, width, height, heads] = across.shape();
    require(down.shape() == across.shape() && x.shape() == [side * side, width * height, heads, 1])?;
    Ok(Op::AddRelativePositions { x, across, down })
}
