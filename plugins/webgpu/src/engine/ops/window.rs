//! Pooling and depthwise convolutions.

use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::op::{Conv2d, Pool, PoolOp, Window};

/// Adds the sliding window's size, stride, padding and dilation along the width and the height as parameters.
pub fn with_windows(kernel: Kernel, [x, y]: [Window; 2]) -> Kernel {
    kernel
        .words(["size_x", "stride_x", "padding_x", "dilation_x"], [x.size, x.stride, x.padding, x.dilation])
        .words(["size_y", "stride_y", "padding_y", "dilation_y"], [y.size, y.stride, y.padding, y.dilation])
}

fn sliding(mode: &'static str, image: Operand, windows: [Window; 2], out: Operand) -> Option<Kernel> {
    let kernel = with_windows(Kernel::for_each("window", out.len()), windows).set("mode", mode);
    let kernel = kernel.multiply_adds([windows[0].size, windows[1].size, out.len()]);
    Some(kernel.read("a", image.floats()?).write("out", out.floats()?))
}

pub fn pool<'g>(lowering: &mut Lowering<'_, 'g>, pool: Pool<'g>, out: Operand) -> Option<()> {
    let mode = match (pool.op, pool.down) {
        (PoolOp::Max, _) => "max",
        (PoolOp::Mean, Some(_)) => "mean",
        (PoolOp::Mean, None) => "mean_inside",
        _ => return None,
    };
    let kernel = sliding(mode, lowering.operand(pool.x)?, [pool.across, pool.down.unwrap_or(Window::POINT)], out)?;
    lowering.run(kernel)
}

pub fn conv_2d<'g>(lowering: &mut Lowering<'_, 'g>, convolution: Conv2d<'g>, out: Operand) -> Option<()> {
    let image = lowering.operand(convolution.image).filter(|_| convolution.depthwise)?;
    let taps = lowering.operand(convolution.kernel)?;
    depthwise(lowering, image, taps, convolution.windows, out)
}

/// A depthwise convolution. `taps` is the convolution kernel, of shape `[width, height, 1, channels]`.
pub fn depthwise(
    lowering: &mut Lowering<'_, '_>,
    image: Operand,
    taps: Operand,
    windows: [Window; 2],
    out: Operand,
) -> Option<()> {
    lowering.run(sliding("sum", image, windows, out)?.read("taps", taps.floats()?))
}
