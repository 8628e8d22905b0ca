//! Operations that slide a window: SSM_CONV, IM2COL, POOL_1D and POOL_2D.

use super::copy::convert;
use super::transfer::{Axis, Tile, element_size};
use super::{Planner, is_f32};
use crate::isa::Isa;
use crate::kernels::convert::is_float;
use crate::kernels::convolution::{CHANNELS, convolve, scratch_len};
use crate::plan::Plan;
use crate::strided::Strided;
use ggml_plugin_sdk::op::{Im2Col, Pool, PoolOp, Window};
use ggml_plugin_sdk::{Result, Tensor, Type};

/// The most tokens in a tile of SSM_CONV, whose transposed inputs then fit the L1 cache.
const TOKENS: usize = 64;

pub fn accepts_im2col(op: &Im2Col<'_>, out: Tensor<'_>) -> bool {
    is_float(op.image.ty()) && is_float(out.ty())
}

pub fn accepts_pool(op: &Pool<'_>, out: Tensor<'_>) -> bool {
    matches!(op.op, PoolOp::Max | PoolOp::Mean) && op.x.ty() == Type::F32 && is_f32(out)
}

/// The taps of a 2D window at one position that do not fall on padding: each tap's number, and its column and row in an
/// image of `width` by `height`.
fn taps(
    [across, down]: [Window; 2],
    [x, y]: [usize; 2],
    [width, height]: [usize; 2],
) -> impl Iterator<Item = (usize, [usize; 2])> {
    let inside = |window: Window, position, length| {
        (0..window.size).filter_map(move |tap| Some((tap, window.source(position, tap, length)?)))
    };
    inside(down, y, height).flat_map(move |(line, row)| {
        inside(across, x, width).map(move |(tap, column)| (line * across.size + tap, [column, row]))
    })
}

impl<'g, S: Isa> Planner<'_, 'g, S> {
    pub(super) fn ssm_conv(&mut self, x: Tensor<'g>, kernel: Tensor<'g>, out: Tensor<'g>) -> Result<()> {
        let (isa, x, kernel, out) = (self.isa, Strided::of(x)?, Strided::of(kernel)?, Strided::of(out)?);
        let ([channels, tokens, sequences, _], taps) = (out.shape(), kernel.shape()[0]);
        let work = CHANNELS * (tokens.min(TOKENS) + taps);
        let shape = [work, channels.div_ceil(CHANNELS), tokens.div_ceil(TOKENS), sequences];
        self.plan.add_rows(([x.span(), kernel.span()], out.span()), shape, move |[across, down, sequence], worker| {
            let (channel, token) = (across * CHANNELS, down * TOKENS);
            let rows = |tensor: &Strided, first| (tensor.element(first), tensor.strides()[1]);
            let tensors = [
                rows(&x, [token, channel, sequence, 0]),
                rows(&kernel, [0, channel, 0, 0]),
                rows(&out, [channel, token, sequence, 0]),
            ];
            let sizes = [CHANNELS.min(channels - channel), taps, TOKENS.min(tokens - token)];
            // SAFETY: the rows are contiguous F32, the SDK validated their lengths, and the tile ends with the tensors.
            unsafe { convolve(isa, tensors, sizes, worker.scratch(scratch_len(taps, TOKENS))?) };
            Ok(())
        });
        Ok(())
    }

    /// Each task gathers a patch in the image's type, and then converts it to a row of the result.
    pub(super) fn im2col(&mut self, op: &Im2Col<'g>, out: Tensor<'g>) -> Result<()> {
        let (isa, image, out, is_2d) = (self.isa, Strided::of(op.image)?, Strided::of(out)?, op.down.is_some());
        let (windows, channel_dim) = ([op.across, op.down.unwrap_or(Window::POINT)], if is_2d { 2 } else { 1 });
        let (size, patch_len) = (element_size(image.ty()).expect("a float type"), out.shape()[0]);
        let channels = Axis {
            len: image.shape()[channel_dim],
            from: image.strides()[channel_dim] as isize,
            to: (windows[0].size * windows[1].size * size) as isize,
        };
        let extent = [image.shape()[0], if is_2d { image.shape()[1] } else { 1 }];
        let along_patch = Axis { len: patch_len, from: size as isize, to: out.strides()[0] as isize };
        self.plan.add_rows(([image.span()], out.span()), out.shape(), move |row @ [x, j, k], worker| {
            let (y, first) = if is_2d { (j, image.row::<u8>([0, 0, k])) } else { (0, image.row([0, j, k])) };
            // SAFETY: the SDK validated that a patch has an element for each tap and channel, and that the batch sizes
            // agree. `taps` stays within the image. The scratch memory holds a patch and what `convert` needs.
            unsafe {
                let scratch = worker.scratch::<f32>(3 * patch_len)?;
                let patch = scratch.add(2 * patch_len).cast::<u8>();
                patch.write_bytes(0, patch_len * size);
                taps(windows, [x, y], extent).for_each(|(tap, [column, line])| {
                    let source = first.add(column * image.strides()[0] + line * image.strides()[1]);
                    Tile::line(source, patch.add(tap * size), channels).move_elements(size);
                });
                convert(isa, (patch, out.row(row), along_patch), [image.ty(), out.ty()], scratch);
            }
            Ok(())
        });
        Ok(())
    }
}

pub fn pool(plan: &mut Plan, op: &Pool<'_>, out: Tensor<'_>) -> Result<()> {
    let (x, out, Pool { op, across, down, .. }) = (Strided::of(op.x)?, Strided::of(out)?, *op);
    let (windows, [width, rows, planes, volumes]) = ([across, down.unwrap_or(Window::POINT)], out.shape());
    let (area, extent) = (windows[0].size * windows[1].size, [x.shape()[0], x.shape()[1]]);
    plan.add_rows(([x.span()], out.span()), [4 * width * area, rows, planes, volumes], move |row @ [i, j, k], _| {
        for position in 0..width {
            // SAFETY: `taps` stays within a plane of the F32 `x`, and the SDK validated that this plane exists.
            let read = |(_, [column, line]): (usize, [usize; 2])| unsafe { *x.element::<f32>([column, line, j, k]) };
            let covered = taps(windows, [position, i], extent).map(read);
            let value = if op == PoolOp::Max {
                covered.fold(f32::MIN, f32::max)
            } else {
                let (sum, count) = covered.fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
                // Padding counts towards the mean only in two dimensions.
                sum / if down.is_some() { area } else { count.max(1) } as f32
            };
            // SAFETY: the position lies within an F32 row that only this task writes.
            unsafe { *out.at_column(row, position) = value };
        }
        Ok(())
    });
    Ok(())
}
