//! Convolutions and their helpers.

use super::Op;
use super::decoder::{Decode, Decoded, Decoder, Unknown, require};
use crate::Tensor;

/// How a kernel slides along one dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// Taps in the kernel.
    pub size: usize,
    /// Elements between two of its positions.
    pub stride: usize,
    /// Zeros before the first element.
    pub padding: usize,
    /// Elements between two taps.
    pub dilation: usize,
}

impl Window {
    /// A dimension that is not convolved.
    pub const POINT: Self = Self { size: 1, stride: 1, padding: 0, dilation: 1 };

    /// The element under one tap at one position, unless that is outside `0..length`.
    pub fn source(&self, position: usize, tap: usize, length: usize) -> Option<usize> {
        (position * self.stride + tap * self.dilation).checked_sub(self.padding).filter(|&index| index < length)
    }

    /// Whether it takes this many positions along `length` elements. ggml's division rounds towards zero.
    fn takes(&self, positions: usize, length: usize) -> bool {
        let room = (length + 2 * self.padding) as isize - self.dilation as isize * (self.size as isize - 1) - 1;
        room.checked_div(self.stride as isize) == Some(positions as isize - 1)
    }

    /// Whether the taps at so many positions reach exactly over `length` elements and the padding.
    fn spans(&self, positions: usize, length: usize) -> bool {
        positions * self.stride + self.size == length + 2 * self.padding + self.stride
    }
}

/// IM2COL. A row of the result holds one patch: taps along the width fastest, then the height, then channels.
///
/// In two dimensions `image` is `[width, height, channels, batch]` and the result `[patch, across, down, batch]`.
/// In one, `image` is `[width, channels, batch]` and the result `[patch, across, batch]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Im2Col<'a> {
    /// What the patches are cut from.
    pub image: Tensor<'a>,
    /// The kernel along the width.
    pub across: Window,
    /// The kernel along the height, in two dimensions.
    pub down: Option<Window>,
}

/// CONV_2D and CONV_2D_DW. The result is `[across, down, output channels, batch]`, in any layout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Conv2d<'a> {
    /// `[width, height, channels, output channels]`. Where `depthwise`, `[width, height, 1, channels]`.
    pub kernel: Tensor<'a>,
    /// `[width, height, channels, batch]`
    pub image: Tensor<'a>,
    /// The kernel along the width and the height.
    pub windows: [Window; 2],
    /// Each channel is convolved alone.
    pub depthwise: bool,
}

/// A batch of volumes, `[width, height, depth, channels * batch]`, and a kernel that slides through them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Volumes<'a> {
    /// The volumes. The channels of one follow each other.
    pub x: Tensor<'a>,
    /// How many channels each has.
    pub channels: usize,
    /// The kernel along the width, the height and the depth.
    pub windows: [Window; 3],
}

/// CONV_TRANSPOSE_1D and CONV_TRANSPOSE_2D: each element of `x` adds its multiple of the kernel to the result.
///
/// In one dimension no tensor has a height.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConvTranspose<'a> {
    /// `[width, height, output channels, channels]`
    pub kernel: Tensor<'a>,
    /// `[across, down, channels, batch]`. The result is `[width, height, output channels, batch]`.
    pub x: Tensor<'a>,
    /// The kernel along the result's width.
    pub across: Window,
    /// The kernel along the result's height, in two dimensions.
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

/// The parameters start with the strides, the paddings and the dilations, each for all `N` dimensions.
fn windows<const N: usize>(node: &mut Decoder<'_>, kernel: Tensor<'_>) -> Result<[Window; N], Unknown> {
    let mut windows = [Window::POINT; N];
    for (dim, window) in windows.iter_mut().enumerate() {
        let (stride, padding, dilation) = (node.count(dim)?, node.count(N + dim)?, node.count(2 * N + dim)?);
        *window = Window { size: kernel.shape()[dim], stride, padding, dilation };
    }
    Ok(windows)
}

fn all_take(windows: &[Window], positions: &[usize], image: Tensor<'_>) -> bool {
    windows.iter().zip(positions).zip(image.shape()).all(|((window, &count), length)| window.takes(count, length))
}

/// The windows that cut `image` into `patches`. The kernel gives only its shape.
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
    require(all_take(&windows, &shape, image) && shape[2..] == [outputs, batch])?;
    Ok(Op::Conv2d(Conv2d { kernel, image, windows, depthwise }))
}

/// The kernel, the volumes and how many of them there are.
fn volumes<'a>(node: &mut Decoder<'a>) -> Result<(Tensor<'a>, Volumes<'a>, usize), Unknown> {
    let ([kernel, x], channels) = (node.sources([0, 1])?, node.positive(9)?);
    Ok((kernel, Volumes { x, channels, windows: windows(node, kernel)? }, x.shape()[3] / channels))
}

fn im2col_3d<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let ((_, volumes, batch), [patch, across, down, layers]) = (volumes(node)?, node.output.shape());
    require(patch == volumes.channels * volumes.windows.iter().map(|window| window.size).product::<usize>())?;
    // Too few channels for one volume give an empty result.
    let fits = |layers| all_take(&volumes.windows, &[across, down, layers], volumes.x);
    require(layers.is_multiple_of(batch) && layers.checked_div(batch).is_none_or(fits))?;
    Ok(Op::Im2Col3d(volumes))
}

fn conv_3d<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let ((kernel, volumes, batch), shape, outputs) = (volumes(node)?, node.output.shape(), node.count(11)?);
    require(node.count(10)? == batch && kernel.shape()[3] == volumes.channels * outputs)?;
    require(all_take(&volumes.windows, &shape, volumes.x) && shape[3] == outputs * batch)?;
    Ok(Op::Conv3d { kernel, volumes })
}

fn conv_transpose_1d<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let ([kernel, x], [width, rest @ ..]) = (node.sources([0, 1])?, node.output.shape());
    let ([size, outputs, channels, last], [positions, ..]) = (kernel.shape(), x.shape());
    // No release defines it with padding or dilation.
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
