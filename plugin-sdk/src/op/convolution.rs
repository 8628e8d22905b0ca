//! Convolutions, IM2COL and its inverse.

use super::Op;
use super::decoder::{Decode, Decoded, Decoder, Unknown, require};
use crate::Tensor;

/// How a kernel slides along one dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// The kernel's size, in taps.
    pub size: usize,
    /// The distance between two positions of the kernel, in elements.
    pub stride: usize,
    /// The number of zeros before the first element.
    pub padding: usize,
    /// The distance between two taps, in elements.
    pub dilation: usize,
}

impl Window {
    /// The window of a dimension that is not convolved: one tap, with stride 1.
    pub const POINT: Self = Self { size: 1, stride: 1, padding: 0, dilation: 1 };

    /// The index of the input element under `tap` when the kernel is at `position`, or `None` if that is padding,
    /// outside `0..length`.
    pub fn source(&self, position: usize, tap: usize, length: usize) -> Option<usize> {
        (position * self.stride + tap * self.dilation).checked_sub(self.padding).filter(|&index| index < length)
    }

    /// Whether sliding over `length` elements gives exactly `positions` outputs. As in ggml, the division rounds
    /// towards zero.
    fn has_positions(&self, positions: usize, length: usize) -> bool {
        let room = (length + 2 * self.padding) as isize - self.dilation as isize * (self.size as isize - 1) - 1;
        room.checked_div(self.stride as isize) == Some(positions as isize - 1)
    }

    /// Whether the kernel at `positions` positions covers exactly `length` elements plus the padding, as in a
    /// transposed convolution.
    fn spans(&self, positions: usize, length: usize) -> bool {
        positions * self.stride + self.size == length + 2 * self.padding + self.stride
    }
}

/// IM2COL: each patch of an image as one row of the result, so that a convolution becomes a matmul. Within a row the
/// tap along the width varies fastest, then the tap along the height, then the channel.
///
/// In two dimensions `image` is `[width, height, channels, batch]` and the result is `[patch, across, down, batch]`,
/// where `across` and `down` count the kernel's positions. In one dimension `image` is `[width, channels, batch]` and
/// the result is `[patch, across, batch]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Im2Col<'a> {
    /// The input from which the patches are taken.
    pub image: Tensor<'a>,
    /// How the kernel slides along the width.
    pub across: Window,
    /// How the kernel slides along the height, or `None` in one dimension.
    pub down: Option<Window>,
}

/// CONV_2D and CONV_2D_DW. The result is `[output width, output height, output channels, batch]`, with any strides.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Conv2d<'a> {
    /// `[width, height, channels, output channels]`, or `[width, height, 1, channels]` if `depthwise`.
    pub kernel: Tensor<'a>,
    /// `[width, height, channels, batch]`
    pub image: Tensor<'a>,
    /// How the kernel slides along the width and the height.
    pub windows: [Window; 2],
    /// Whether each channel is convolved separately.
    pub depthwise: bool,
}

/// A batch of volumes, `[width, height, depth, channels * batch]`, and a kernel that slides through them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Volumes<'a> {
    /// The volumes. The channels of each volume are consecutive along dimension 3.
    pub x: Tensor<'a>,
    /// The number of channels in each volume.
    pub channels: usize,
    /// How the kernel slides along the width, the height and the depth.
    pub windows: [Window; 3],
}

/// CONV_TRANSPOSE_1D and CONV_TRANSPOSE_2D: each element of `x` adds the kernel, scaled by that element, to the result.
///
/// In one dimension, leave the height out of every shape below.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConvTranspose<'a> {
    /// `[width, height, output channels, channels]`
    pub kernel: Tensor<'a>,
    /// `[input width, input height, channels, batch]`. The result is `[width, height, output channels, batch]`.
    pub x: Tensor<'a>,
    /// How the kernel slides along the result's width.
    pub across: Window,
    /// How the kernel slides along the result's height, or `None` in one dimension.
    pub down: Option<Window>,
}

pub(super) const DECODERS: &[(&str, Decode)] = &[
    ("IM2COL", im2col),
    ("IM2COL_BACK", im2col_back),
    ("IM2COL_3D", im2col_3d),
    ("COL2IM_1D", col2im_1d),
    ("CONV_2D", |node| conv_2d(node, false)),
    ("CONV_2D_DW", |node| conv_2d(node, true)),
    ("CONV_3D", conv_3d),
    ("CONV_TRANSPOSE_1D", conv_transpose_1d),
    ("CONV_TRANSPOSE_2D", conv_transpose_2d),
];

/// Reads the windows of an `N`-dimensional convolution, whose parameters start with `N` strides, `N` paddings and `N`
/// dilations.
fn windows<const N: usize>(node: &mut Decoder<'_>, kernel: Tensor<'_>) -> Result<[Window; N], Unknown> {
    let mut windows = [Window::POINT; N];
    for (dim, window) in windows.iter_mut().enumerate() {
        let (stride, padding, dilation) = (node.count(dim)?, node.count(N + dim)?, node.count(2 * N + dim)?);
        *window = Window { size: kernel.shape()[dim], stride, padding, dilation };
    }
    Ok(windows)
}

fn all_have_positions(windows: &[Window], positions: &[usize], image: Tensor<'_>) -> bool {
    windows
        .iter()
        .zip(positions)
        .zip(image.shape())
        .all(|((window, &count), length)| window.has_positions(count, length))
}

/// Reads the windows that cut `image` into `patches`, and checks the shapes. Only the shape of `kernel` matters.
fn patch_windows(
    node: &mut Decoder<'_>,
    [kernel, image, patches]: [Tensor<'_>; 3],
) -> Result<(Window, Option<Window>), Unknown> {
    let [across, down] = windows(node, kernel)?;
    let down = node.flag(6)?.then_some(down);
    let channel_dim = if down.is_some() { 2 } else { 1 };
    let patch = across.size * down.map_or(1, |down| down.size) * image.shape()[channel_dim];
    let shape = patches.shape();
    require(shape[0] == patch && shape[channel_dim + 1..] == image.shape()[channel_dim + 1..])?;
    Ok((across, down))
}

fn im2col<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let [kernel, image] = node.sources([0, 1])?;
    let (across, down) = patch_windows(node, [kernel, image, node.output])?;
    Ok(Op::Im2Col(Im2Col { image, across, down }))
}

fn im2col_back<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let [patches, kernel] = node.sources([0, 1])?;
    let (across, down) = patch_windows(node, [kernel, node.output, patches])?;
    Ok(Op::Col2Im { patches, across, down })
}

fn col2im_1d<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (patches, channels, [width, ..]) = (node.source(0)?, node.positive(1)?, node.output.shape());
    let [patch, positions, ..] = patches.shape();
    let across = Window { size: patch / channels, stride: node.positive(0)?, padding: node.count(2)?, dilation: 1 };
    require(patches.shape() == [across.size * channels, positions, 1, 1])?;
    require(node.output.shape() == [width, channels, 1, 1] && across.spans(positions, width))?;
    Ok(Op::Col2Im { patches, across, down: None })
}

fn conv_2d<'a>(node: &mut Decoder<'a>, depthwise: bool) -> Decoded<'a> {
    let ([kernel, image], shape) = (node.sources([0, 1])?, node.output.shape());
    let ([.., inputs, outputs], [.., channels, batch]) = (kernel.shape(), image.shape());
    require(if depthwise { (inputs, outputs) == (1, channels) } else { inputs == channels })?;
    let windows = windows(node, kernel)?;
    require(all_have_positions(&windows, &shape, image) && shape[2..] == [outputs, batch])?;
    Ok(Op::Conv2d(Conv2d { kernel, image, windows, depthwise }))
}

/// Decodes the operands of a 3D convolution: the kernel, the volumes and the batch size.
fn volumes<'a>(node: &mut Decoder<'a>) -> Result<(Tensor<'a>, Volumes<'a>, usize), Unknown> {
    let ([kernel, x], channels) = (node.sources([0, 1])?, node.positive(9)?);
    Ok((kernel, Volumes { x, channels, windows: windows(node, kernel)? }, x.shape()[3] / channels))
}

fn im2col_3d<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let ((_, volumes, batch), [patch, across, down, layers]) = (volumes(node)?, node.output.shape());
    require(patch == volumes.channels * volumes.windows.iter().map(|window| window.size).product::<usize>())?;
    // If there are too few channels for one volume, the batch size is 0 and the result is empty.
    let fits = |layers| all_have_positions(&volumes.windows, &[across, down, layers], volumes.x);
    require(layers.is_multiple_of(batch) && layers.checked_div(batch).is_none_or(fits))?;
    Ok(Op::Im2Col3d(volumes))
}

fn conv_3d<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let ((kernel, volumes, batch), shape, outputs) = (volumes(node)?, node.output.shape(), node.count(11)?);
    require(node.count(10)? == batch && kernel.shape()[3] == volumes.channels * outputs)?;
    require(all_have_positions(&volumes.windows, &shape, volumes.x) && shape[3] == outputs * batch)?;
    Ok(Op::Conv3d { kernel, volumes })
}

fn conv_transpose_1d<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let ([kernel, x], [width, rest @ ..]) = (node.sources([0, 1])?, node.output.shape());
    let ([size, outputs, channels, last], [positions, ..]) = (kernel.shape(), x.shape());
    // No release implements this operation with padding or dilation.
    let across = Window { size, stride: node.positive(0)?, padding: 0, dilation: node.choice(2, &[(1, 1)])? };
    require(last == 1 && x.shape() == [positions, channels, 1, 1])?;
    require(across.spans(positions, width) && rest == [outputs, 1, 1])?;
    Ok(Op::ConvTranspose(ConvTranspose { kernel, x, across, down: None }))
}

fn conv_transpose_2d<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let ([kernel, x], stride, shape) = (node.sources([0, 1])?, node.positive(0)?, node.output.shape());
    let [across, down] = [0, 1].map(|dim| Window { size: kernel.shape()[dim], stride, ..Window::POINT });
    require(kernel.shape()[3] == x.shape()[2] && shape[2..] == [kernel.shape()[2], x.shape()[3]])?;
    require(across.spans(x.shape()[0], shape[0]) && down.spans(x.shape()[1], shape[1]))?;
    Ok(Op::ConvTranspose(ConvTranspose { kernel, x, across, down: Some(down) }))
}
