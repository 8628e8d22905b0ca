//! Convolutions and their helpers.

use super::Op;
use super::decoder::{Decode, Decoded, Decoder, require};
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

pub(super) const DECODERS: &[(&str, Decode)] = &[("IM2COL", im2col)];

fn im2col<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    // The kernel gives only its shape.
    let (kernel, image) = (node.source(0)?.shape(), node.source(1)?);
    let mut window = |dim: usize| {
        let (stride, padding, dilation) = (node.count(dim)?, node.count(2 + dim)?, node.count(4 + dim)?);
        Ok(Window { size: kernel[dim], stride, padding, dilation })
    };
    let (across, down) = (window(0)?, window(1)?);
    let down = node.flag(6)?.then_some(down);
    let channel_dim = if down.is_some() { 2 } else { 1 };
    let patch = across.size * down.map_or(1, |down| down.size) * image.shape()[channel_dim];
    let shape = node.output.shape();
    require(shape[0] == patch && shape[channel_dim + 1..] == image.shape()[channel_dim + 1..])?;
    Ok(Op::Im2Col(Im2Col { image, across, down }))
}
