//! Convolution, pooling and image resampling.

use super::{F32, F32_OR_F16, build, require_packed, require_type, small};
use crate::error::require;
use crate::{Context, Result, Tensor};
use ggml_plugin_abi::Type;
use ggml_plugin_sdk::op::PoolOp;

/// The stride and padding of a convolution or pooling window, each as `[width, height]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The step between consecutive window positions.
    pub stride: [usize; 2],
    /// The padding added on each side of the image.
    pub padding: [usize; 2],
}

/// The reduction that [`Context::pool_2d`] applies to each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pool {
    /// The largest element.
    Max,
    /// The mean.
    Average,
}

/// The interpolation mode of [`Context::interpolate`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resample {
    /// Nearest-neighbour interpolation.
    Nearest,
    /// Bilinear interpolation.
    Bilinear,
}

impl Pool {
    fn to_raw(self) -> i32 {
        match self {
            Self::Max => PoolOp::Max.to_raw(),
            Self::Average => PoolOp::Mean.to_raw(),
        }
    }
}

impl Window {
    /// Validates a window of `size` over `image`. Returns the output's width and height, and ggml's arguments
    /// `[s0, s1, p0, p1]`.
    fn over(self, operation: &'static str, image: &Tensor, size: [usize; 2]) -> Result<([usize; 2], [i32; 4])> {
        let [s0, s1] = self.stride.map(|stride| small(operation, stride));
        let [p0, p1] = self.padding.map(|padding| small(operation, padding));
        let raw = [s0?, s1?, p0?, p1?];
        let mut places = [0; 2];
        for axis in 0..2 {
            // ggml computes the output size of pooling in F32, which is exact only up to 2^24.
            let padded = image.shape()[axis] + 2 * self.padding[axis];
            let fits = self.stride[axis] > 0 && (1..=padded).contains(&size[axis]) && padded < 1 << 24;
            require!(operation, fits, "a window of {size:?} cannot slide over {image} with {self:?}");
            places[axis] = (padded - size[axis]) / self.stride[axis] + 1;
        }
        Ok((places, raw))
    }
}

impl Context {
    /// Unfolds each window of `image` into a row, so that a convolution with `kernel` becomes a matmul.
    ///
    /// `image` is `[width, height, channels, images]` and `kernel` is `[width, height, channels, outputs]`. The result
    /// has the kernel's type.
    pub fn im2col(&self, kernel: &Tensor, image: &Tensor, window: Window) -> Result<Tensor> {
        require_type("im2col", kernel, F32_OR_F16)?;
        require_packed("im2col", image, F32)?;
        let [width, height, channels, _] = kernel.shape();
        require!("im2col", image.shape()[2] == channels, "{kernel} and {image} differ in their channels");
        let ([across, down], [s0, s1, p0, p1]) = window.over("im2col", image, [width, height])?;
        self.checked_shape("im2col", kernel.ty(), &[width * height * channels, across, down, image.shape()[3]])?;
        build!(self, "ggml_im2col", kernel, image, s0, s1, p0, p1, 1_i32, 1_i32, true, kernel.ty().0)
    }

    /// 2D max or average pooling over windows of `size`, which is `[width, height]`.
    pub fn pool_2d(&self, image: &Tensor, pool: Pool, size: [usize; 2], window: Window) -> Result<Tensor> {
        require_packed("pool_2d", image, F32)?;
        let ([across, down], [s0, s1, p0, p1]) = window.over("pool_2d", image, size)?;
        self.checked_shape("pool_2d", Type::F32, &[across, down, image.shape()[2], image.shape()[3]])?;
        let [k0, k1] = size.map(|extent| extent as i32);
        build!(self, "ggml_pool_2d", image, pool.to_raw(), k0, k1, s0, s1, p0 as f32, p1 as f32)
    }

    /// Resizes an image to `size`, which is `[width, height]`.
    pub fn interpolate(&self, image: &Tensor, size: [usize; 2], resample: Resample) -> Result<Tensor> {
        require_packed("interpolate", image, F32)?;
        require!("interpolate", image.elements() > 0, "{image} is empty");
        let shape = [size[0], size[1], image.shape()[2], image.shape()[3]];
        let [n0, n1, n2, n3] = self.checked_shape("interpolate", Type::F32, &shape)?.map(|extent| extent as i64);
        build!(self, "ggml_interpolate", image, n0, n1, n2, n3, resample as u32)
    }

    /// The 1D depthwise convolution of state-space models such as Mamba.
    ///
    /// `input` is `[taps - 1 + tokens, channels, sequences]` and `kernel` is `[taps, channels]`.
    pub fn ssm_conv(&self, input: &Tensor, kernel: &Tensor) -> Result<Tensor> {
        require_packed("ssm_conv", input, F32)?;
        require_packed("ssm_conv", kernel, F32)?;
        let (x, k) = (input.shape(), kernel.shape());
        let fits = x[3] == 1 && k[1..] == [x[1], 1, 1] && (1..=x[0]).contains(&k[0]);
        require!("ssm_conv", fits, "{kernel} is not a kernel for {input}");
        build!(self, "ggml_ssm_conv", input, kernel)
    }
}
