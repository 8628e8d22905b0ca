//! Pooling, depthwise convolutions and COL2IM.

use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::Tensor;
use ggml_plugin_sdk::op::{Pool, PoolOp, Window};

/// Adds the sliding window's size, stride, padding and dilation along the width, the height and perhaps the depth as
/// parameters.
pub fn with_windows(kernel: Kernel, windows: &[Window]) -> Kernel {
    const NAMES: [[&str; 4]; 3] = [
        ["size_x", "stride_x", "padding_x", "dilation_x"],
        ["size_y", "stride_y", "padding_y", "dilation_y"],
        ["size_z", "stride_z", "padding_z", "dilation_z"],
    ];
    windows.iter().zip(NAMES).fold(kernel, |kernel, (window, names)| {
        kernel.words(names, [window.size, window.stride, window.padding, window.dilation])
    })
}

/// Views an operand of a 1D operation, which has at most three dimensions, as an operand of its 2D form.
pub fn with_height_of_one(operand: Operand) -> Operand {
    operand.permuted([0, 3, 1, 2])
}

fn sliding(mode: &'static str, image: Operand, windows: [Window; 2], out: Operand) -> Option<Kernel> {
    let kernel = with_windows(Kernel::for_each("window", out.len()), &windows).set("mode", mode);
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

pub fn col2im<'g>(
    lowering: &mut Lowering<'_, 'g>,
    patches: Tensor<'g>,
    across: Window,
    down: Option<Window>,
    mut out: Operand,
) -> Option<()> {
    let windows = [across, down.unwrap_or(Window::POINT)];
    let mut patches = lowering.floats(patches).filter(|_| windows.iter().all(|window| window.stride > 0))?;
    if down.is_none() {
        (patches, out) = (patches.permuted([0, 1, 3, 2]), with_height_of_one(out));
    }
    let kernel = with_windows(Kernel::for_each("col2im", out.len()), &windows);
    lowering.run(kernel.read("a", patches).write("out", out.floats()?))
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
